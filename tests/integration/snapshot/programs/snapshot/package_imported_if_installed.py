import multiprocessing as mp, os, sys
sys.path.append(os.path.abspath(__FOLDER__))
import shelf
shelf.LEVEL = 2
with mp.Pool(1) as pool:
    print(pool.apply(lambda: (shelf.IMPORTED_IN == [os.getpid() << 40], shelf.LEVEL)))
