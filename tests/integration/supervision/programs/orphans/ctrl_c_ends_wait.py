__HEAD__
import ctypes, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
ctypes.windll.kernel32.FreeConsole()
def press():
    while not os.path.exists("go"):
        time.sleep(0.02)
    ctypes.windll.kernel32.CtrlRoutine(0)
threading.Thread(target=press, daemon=True).start()
__WAIT__
