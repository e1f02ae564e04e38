"""A thread that can be killed keeps its trace function while another thread starts a worker."""

import multiprocessing as mp
import sys
import threading
import time

killed, ready = threading.Event(), threading.Event()


def trace(frame, event, arg):
    if killed.is_set():
        raise SystemExit
    return trace


def loop():
    ready.set()
    while True:
        time.sleep(0.01)


def run():
    sys.settrace(trace)
    loop()


if __name__ == "__main__":
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    ready.wait()
    process = mp.Process(target=int)
    process.start()
    process.join()
    killed.set()
    thread.join(2)
    print("thread has ended:", not thread.is_alive())
