import multiprocessing as mp
numbers = (n for n in range(9))
def work():
    return next(numbers)
if __name__ == "__main__":
    next(numbers)
    with mp.Pool(1) as pool:
        print(pool.apply(work))
