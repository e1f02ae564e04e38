"""A function compiled in the parent keeps its signatures in a worker."""
# needs: numba, numpy

from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np


@numba.njit
def total(values):
    result = 0
    for value in values:
        result += value * value
    return result


def run(dtype):
    return total(np.arange(10, dtype=dtype)), [str(s[0].dtype) for s in total.signatures]


def main():
    print(run("int64"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(run, "float64").result())


if __name__ == "__main__":
    main()
