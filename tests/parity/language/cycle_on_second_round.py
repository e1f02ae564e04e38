"""A program hands out devices in turn with itertools.cycle, and a worker takes the next one."""

import itertools
import multiprocessing as mp

devices = itertools.cycle("abc")

if __name__ == "__main__":
    print([next(devices) for _ in range(4)], flush=True)
    worker = mp.get_context("fork").Process(target=lambda: print(next(devices)))
    worker.start()
    worker.join()
