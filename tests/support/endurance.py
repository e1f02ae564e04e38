"""Runs many pools or DataLoader epochs, and exits with 1 if descriptors, processes or memory grow.

Usage: spawnsafe run --start-method METHOD endurance.py (pools | epochs) COUNT
"""

import gc
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import psutil

SPARE_DESCRIPTORS, SPARE_MEGABYTES = 4, 10


def use_pool(number):
    """Every fifth is an executor, and in every tenth a worker dies."""
    payload = os.urandom(100_000)
    if number % 5 == 0:
        with ProcessPoolExecutor(2) as executor:
            assert list(executor.map(lambda n: len(payload) + n, [0, 1])) == [100_000, 100_001]
        return
    with multiprocessing.Pool(2, len, [payload]) as pool:
        if number % 10 == 1:
            pool.apply_async(os._exit, [1], error_callback=id).wait()
        assert pool.map(lambda n: n + number, [0, 1]) == [number, number + 1]


def use_loader(number):
    import torch

    data = torch.full((64, 4096), float(number))
    loader = torch.utils.data.DataLoader(data, 8, num_workers=2, collate_fn=lambda rows: sum(rows))
    for place, batch in enumerate(loader):
        assert batch[0] == 8 * number
        if number % 7 == place == 3:
            break


def usage():
    """Return the processes, descriptors and megabytes of this process and those below it."""
    time.sleep(2.5)  # What a snapshot has left is kept for two seconds.
    gc.collect()  # An ended pool may be in a cycle, and keeps its pipes until that is collected.
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    descriptors = (p.num_handles() if os.name == "nt" else p.num_fds() for p in family)
    return len(family), sum(descriptors), round(sum(p.memory_info().rss for p in family) / 1e6)


def main(kind, count):
    use, warm_up = {"pools": use_pool, "epochs": use_loader}[kind], max(10, count // 10)
    for number in range(warm_up):
        use(number)
    before = usage()
    for number in range(warm_up, count):
        use(number)
    spare = (0, SPARE_DESCRIPTORS, SPARE_MEGABYTES * before[0])
    for _ in range(4):  # A busy machine lets go later. A leak stays.
        after = usage()
        has_grown = any(a > b + more for a, b, more in zip(after, before, spare, strict=True))
        if not has_grown:
            break
    print(f"processes, descriptors, MB: {before} after {warm_up} {kind}, {after} after {count}")
    return has_grown


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
