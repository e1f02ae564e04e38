"""A pool of four that is started, used once and ended; and 20,000 tasks that do next to nothing."""

import statistics
import time

import peer

NAMES = [f"class {number}" for number in range(2000)]


def length(number):
    return len(NAMES[number % len(NAMES)])


def timed(each, count):
    start = time.perf_counter()
    assert sum(each(length, range(count))) == sum(map(length, range(count)))
    return time.perf_counter() - start


def one_pool():
    time.sleep(0.2)
    start = time.perf_counter()
    with peer.pool(4) as each:
        timed(each, 20)
    return time.perf_counter() - start


if __name__ == "__main__":
    short = statistics.median(one_pool() for _ in range(9))
    with peer.pool(2) as each:
        timed(each, 200)
        peer.linger()
        peer.report(short_pool=short, tiny_tasks=timed(each, 20_000))
