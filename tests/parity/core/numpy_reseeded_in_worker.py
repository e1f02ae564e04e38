# needs: numpy
"""`np.random.normal` is a method of the very generator that `np.random.seed` seeds."""

from multiprocessing import Pool

import numpy as np


def draw(seed):
    np.random.seed(seed)
    return np.random.normal(), np.random.randint(1000)


if __name__ == "__main__":
    np.random.seed(0)
    with Pool(1) as pool:
        print(pool.map(draw, [1, 2]) == [draw(1), draw(2)])
