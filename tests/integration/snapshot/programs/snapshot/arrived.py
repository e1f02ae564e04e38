import multiprocessing as mp, spawnsafe
import probe
def arrived(names):
    with mp.Pool(1) as pool:
        print(pool.apply(probe.arrived, (names.split(","),)))
