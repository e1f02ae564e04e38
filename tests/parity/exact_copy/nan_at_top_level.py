# needs: numpy
"""A table at the top level has np.nan as a key, and a worker looks that up."""

import multiprocessing as mp

import numpy as np

NAMES = {np.nan: "missing", 1.0: "one"}
MISSING = (None, "", np.nan)


def name(_):
    return NAMES.get(np.nan), np.nan in MISSING


if __name__ == "__main__":
    with mp.Pool(1) as pool:
        print(pool.map(name, [0]))
