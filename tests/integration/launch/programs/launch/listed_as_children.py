"""A supervisor finds its workers, and checks that none is left, by listing its child processes."""

import multiprocessing

import psutil

if __name__ == "__main__":
    stop = multiprocessing.Event()
    before = set(psutil.Process().children())
    worker = multiprocessing.Process(target=stop.wait)
    worker.start()
    print("listed:", worker.pid in {child.pid for child in psutil.Process().children()})
    stop.set()
    worker.join()
    print("left over:", len(set(psutil.Process().children()) - before))
