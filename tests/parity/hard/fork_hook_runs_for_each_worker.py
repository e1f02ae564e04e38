# needs: posix
"""A hook that runs before a fork does so once for each of a pool's workers."""

import multiprocessing
import os

forks = 0


def count():
    global forks
    forks += 1


def report(queue):
    queue.put(forks)


if __name__ == "__main__":
    os.register_at_fork(before=count)
    queue = multiprocessing.Queue()
    with multiprocessing.Pool(3, report, (queue,)):
        print(sorted(queue.get() for _ in range(3)), forks)
