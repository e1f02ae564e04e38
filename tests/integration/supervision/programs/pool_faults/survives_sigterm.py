import multiprocessing, signal
def survive():
    signal.signal(signal.SIGTERM, lambda *_: touch("signalled"))
    touch(str(os.getpid()))
def work():
    touch("working")
    wait_for("signalled")
