import sys
from multiprocessing import Pool
with Pool(1) as pool:
    print(__debug__, pool.apply(lambda: (sys.flags.optimize, sys._xoptions)))
