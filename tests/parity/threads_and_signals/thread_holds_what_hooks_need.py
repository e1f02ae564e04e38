"""A busy thread mostly holds a lock that an object's `__getstate__` takes, and logs under it."""

import hashlib
import logging
import multiprocessing
import threading

lock, done = threading.Lock(), threading.Event()


class Index:
    def __init__(self):
        self.size, self.digest = 3, hashlib.sha256()

    def __getstate__(self):
        with lock:
            return {"size": self.size}


def churn():
    while not done.wait(0.001):
        with lock:
            for number in range(300):
                logging.warning("%d", number)


if __name__ == "__main__":
    logging.basicConfig(filename="log")
    index = Index()
    thread = threading.Thread(target=churn)
    thread.start()
    for _ in range(3):
        process = multiprocessing.Process(target=lambda: print(index.size, flush=True))
        process.start()
        process.join()
    done.set()
    thread.join()
