import multiprocessing as mp, pickle, spawnsafe
if __name__ == "__main__":
    spawnsafe.install("spawn")
    with mp.Pool(1) as pool:
        print(pool.apply(lambda: 1))
    spawnsafe.uninstall()
    with mp.Pool(1) as pool:
        try:
            pool.apply(lambda: 1)
        except (pickle.PicklingError, AttributeError):
            print("refused")
