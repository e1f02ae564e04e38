import multiprocessing as mp, sys
sys.path.append("site-packages")
import ids
with mp.Pool(1) as pool:
    print(pool.apply(lambda: ids.source.random()) == ids.source.random())
