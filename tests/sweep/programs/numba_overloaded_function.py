"""An overload teaches compiled code a function from the standard library."""
# needs: numba, numpy

import multiprocessing
import statistics

import numpy as np
from numba import njit, types
from numba.extending import overload


@overload(statistics.fmean)
def fmean_overload(data):
    if isinstance(data, types.Array):

        def implementation(data):
            total = 0.0
            for value in data:
                total += value
            return total / len(data)

        return implementation


@njit
def last_deviation(samples):
    return samples[-1] - statistics.fmean(samples)


def work(values):
    return last_deviation(np.array(values))


if __name__ == "__main__":
    with multiprocessing.Pool(processes=1) as pool:
        print(pool.map(work, [[1.0, 2.0, 6.0], [4.0, 0.5]]))
