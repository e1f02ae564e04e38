"""A limit on BLAS threads holds in a worker started inside the block."""
# needs: threadpoolctl, numpy

from multiprocessing import Pool

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits


def solve(rhs):
    answer = np.linalg.solve([[2.0, 1.0], [1.0, 3.0]], rhs)
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return answer.round(3).tolist(), all(pool["num_threads"] == 1 for pool in pools)


def main():
    with threadpool_limits(limits=1, user_api="blas"), Pool(1) as pool:
        answer, single_threaded = pool.apply(solve, ([3.0, 5.0],))
    print(answer, "single-threaded:", single_threaded)


if __name__ == "__main__":
    main()
