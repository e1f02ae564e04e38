# needs: posix
"""Ctrl-C reaches the main thread while a pool's supervisor takes a snapshot for a new worker."""

import os
import subprocess
import time
from multiprocessing import Pool


class Record:
    def __init__(self):
        self.me = self


DATA = [Record() for _ in range(50_000)]


def task(_):
    return len(DATA)


if __name__ == "__main__":
    script = f"read go; sleep 0.3; kill -INT {os.getpid()}"
    keyboard = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, bufsize=0)
    with Pool(1, maxtasksperchild=1) as pool:
        pool.apply(task, (0,))  # The worker exits, and the supervisor starts another.
        try:
            keyboard.stdin.write(b"\n")
            for _ in range(1000):
                time.sleep(0.01)
            print("Ctrl-C was lost")
        except KeyboardInterrupt:
            print("interrupted")
