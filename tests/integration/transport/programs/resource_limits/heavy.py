import numpy as np
from concurrent.futures import ProcessPoolExecutor
data = np.ones(5_000_000)
def work(_=None):
    return data.sum()
