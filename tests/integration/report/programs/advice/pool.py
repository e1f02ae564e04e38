import multiprocessing, time

DATA = [bytes(30_000_000), bytes(30_000_001)]

def size_at(index):
    return len(DATA[index])

def sending(follows):
    with multiprocessing.Pool(1) as pool:
        pool.map(size_at, [0, 1] * 4, 1) if follows else pool.map(len, DATA * 4, 1)

def tiny_tasks(chunksize):
    with multiprocessing.Pool(1) as pool:
        pool.map(abs, range(40_000), chunksize or 1)

def few_workers(processes):
    with multiprocessing.Pool(processes or 1) as pool:
        pool.map(time.sleep, [0.2] * 12, 1)

def many_pools(follows):
    for _ in range(1 if follows else 8):
        with multiprocessing.Pool(1) as pool:
            pool.map(abs, range(8 if follows else 1), 1)

__CALL__
