import multiprocessing

def in_pool():
    return 1

def in_process():
    return 2

def never():
    return 3

if __name__ == "__main__":
    pool = multiprocessing.Pool(1)
    pool.apply(in_pool)
    pool.close(); pool.join()
    process = multiprocessing.Process(target=in_process)
    process.start(); process.join()
