"""A bare `Process` that does nothing, in a script that imports nothing: stock spawn at its best."""

import statistics
import time

import peer


def nothing():
    pass


def one_process(context):
    start = time.perf_counter()
    process = context.Process(target=nothing)
    process.start()
    process.join()
    assert process.exitcode == 0
    return time.perf_counter() - start


if __name__ == "__main__":
    context = peer.context()
    first, *later = (one_process(context) for _ in range(10))
    peer.report(first_start=first, later_start=statistics.median(later))
