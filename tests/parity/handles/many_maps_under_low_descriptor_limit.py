"""200 arrays are mapped under a limit of 256 descriptors, which is macOS's default."""

# needs: posix, numpy
import multiprocessing
import resource

import numpy as np


def second(n):
    return int(shards[n][1])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for n in range(200):
        np.save(f"{n}.npy", np.arange(n, n + 4))
    shards = [np.load(f"{n}.npy", mmap_mode="r") for n in range(200)]
    with multiprocessing.Pool(2) as pool:
        print(sum(pool.map(second, range(200))))
