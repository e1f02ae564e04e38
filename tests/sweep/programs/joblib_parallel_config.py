"""An open parallel_config block picks the backend used inside a worker."""
# needs: joblib

import multiprocessing

from joblib import Parallel, delayed, effective_n_jobs, parallel_config


def cubes(count):
    return effective_n_jobs(None), Parallel()(delayed(pow)(n, 3) for n in range(count))


def main():
    print(cubes(2))
    with parallel_config(backend="threading", n_jobs=3):
        print(cubes(3))
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(cubes, (5,)))


if __name__ == "__main__":
    main()
