import ctypes, multiprocessing as mp
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
def look():
    import ctypes
    print(ctypes.windll.user32.IsWindowVisible(ctypes.windll.kernel32.GetConsoleWindow()))
process = mp.Process(target=look)
process.start()
process.join()
