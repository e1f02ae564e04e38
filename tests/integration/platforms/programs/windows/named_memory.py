import mmap
import multiprocessing
import os

tags = [f"{start}{os.getpid()}" for start in ("plain", "\u4e16\u754c", "\u0100")]
blocks = [mmap.mmap(-1, 1, tag) for tag in tags]


def write():
    for block in blocks:
        block[0] = 7


worker = multiprocessing.Process(target=write)
worker.start()
worker.join()
print([block[0] for block in blocks])
