"""Windows before Python 3.13 waits for at most 63 handles. Here the limit is 3."""
import multiprocessing.connection
import multiprocessing.pool
import os
import threading

from spawnsafe._compat import pools

pools.MOST_WAITED = 3
stock = multiprocessing.connection.wait


def wait(handles, timeout=None):
    if len(handles) > 3:
        raise ValueError(f"need at most 3 handles, got a sequence of length {len(handles)}")
    return stock(handles, timeout)


if __name__ == "__main__":
    threading.excepthook = lambda info: (print(info.exc_value, flush=True), os._exit(1))
    multiprocessing.connection.wait = multiprocessing.pool.wait = wait
    pool = multiprocessing.Pool(3, maxtasksperchild=1)
    print(pool.map(abs, range(-4, 0), chunksize=1))  # The last task needs a replacement worker.
    pool.close()
    pool.join()
