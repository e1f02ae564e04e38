import os, helper
from multiprocessing import Pool
os.chdir(os.path.dirname(__file__))
helper.VALUE = 2
with Pool(1) as pool:
    print(pool.apply(lambda: (helper.VALUE, os.listdir().count("tr äin.py"))))
