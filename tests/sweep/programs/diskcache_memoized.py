"""A module-level disk cache is shared between parent and worker."""
# needs: diskcache

from concurrent.futures import ProcessPoolExecutor

from diskcache import Cache

cache = Cache("results", statistics=True)


@cache.memoize(name="square", tag="math")
def square(n):
    cache.incr("computed")
    return n * n


def total(limit):
    return sum(square(n) for n in range(limit)), cache["computed"]


def main():
    print(total(3))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(total, 5).result())
    print(cache["computed"])


if __name__ == "__main__":
    main()
