import multiprocessing
def rank():
    with multiprocessing.Pool(1) as pool: pool.apply(int)
child = multiprocessing.Process(target=rank)
child.start(), child.join()
