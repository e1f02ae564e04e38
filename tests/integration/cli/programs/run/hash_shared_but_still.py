import multiprocessing as mp
if __name__ == "__main__":
    with mp.Pool(1) as pool, mp.get_context("spawn").Pool(1) as stock:
        print(len({hash("a"), pool.apply(hash, ("a",)), stock.apply(hash, ("a",))}))
    print(hash("a"))
