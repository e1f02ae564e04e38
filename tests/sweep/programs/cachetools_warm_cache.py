"""A cache warmed by the parent gives hits in the worker."""
# needs: cachetools

import multiprocessing
import threading

from cachetools import LRUCache, cached


@cached(LRUCache(maxsize=32), lock=threading.Lock(), info=True)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def compute(n):
    return fibonacci(n), fibonacci.cache_info()


def main():
    print(compute(20))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(compute, (25,)))


if __name__ == "__main__":
    main()
