import multiprocessing
def in_worker(function):
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function)
