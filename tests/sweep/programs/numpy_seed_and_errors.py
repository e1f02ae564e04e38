"""The seed, print options and error handling carry into a worker."""
# needs: numpy

import multiprocessing

import numpy as np


def sample(size):
    values = np.random.normal(size=size)
    try:
        values / np.zeros(size)
    except FloatingPointError as error:
        return f"{values} {error}"
    return str(values)


def main():
    np.random.seed(11)
    np.set_printoptions(precision=2, sign="+")
    np.seterr(divide="raise")
    print(sample(2))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(sample, [4]))


if __name__ == "__main__":
    main()
