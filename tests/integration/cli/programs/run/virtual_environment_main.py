import os, sys
from multiprocessing import Pool
with Pool(1) as pool:
    pid, prefix = pool.apply(lambda: (os.getpid(), sys.prefix))
    print(pid == pool._pool[0].pid, os.path.basename(prefix))
