"""Names, parents, exit codes and nested workers are what they are under fork."""

import multiprocessing as mp
import os
import sys
from concurrent.futures import ProcessPoolExecutor

level = "top"


def report(_):
    return level, mp.current_process().name.rstrip("0123456789:"), __name__


def middle(parent):
    global level
    level = "middle"
    print(os.getppid() == parent, mp.parent_process().pid == parent, mp.get_start_method())
    print(mp.current_process().name, repr(sys.stdin.read()), sys.argv[1:], flush=True)
    with mp.Pool(1) as pool:
        print(pool.map(report, [0]), flush=True)
    sys.exit(3)


if __name__ == "__main__":
    sys.argv.append("--added")
    process = mp.Process(target=middle, args=(os.getpid(),))
    process.start()
    process.join()
    print(process.exitcode, "fork" in mp.get_all_start_methods(), flush=True)
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(report, 0).result())
    with mp.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(set(pool.map(report, range(3), chunksize=1)))
