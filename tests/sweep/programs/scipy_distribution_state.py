"""A random state assigned to a shared distribution continues in a worker."""
# needs: scipy, numpy

import multiprocessing as mp

import numpy as np
from scipy import stats


def arrivals(rate):
    return stats.poisson.rvs(rate, size=5).tolist()


def main():
    stats.poisson.random_state = np.random.default_rng(77)
    print("warm-up", arrivals(4))
    with mp.Pool(1) as pool:
        for rate in (4, 30):
            print(rate, pool.apply(arrivals, (rate,)))


if __name__ == "__main__":
    main()
