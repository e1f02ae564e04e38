"""A pool of four, in a program that holds 1 GB and half a million dicts that no worker needs."""

import time

import numpy
import peer


def negate(number):
    return -number


if __name__ == "__main__":
    embeddings = numpy.full(int(2**28 * peer.SCALE), 0.5, "float32")
    log = [{"epoch": n, "score": n / 7} for n in range(int(500_000 * peer.SCALE))]
    start = time.perf_counter()
    with peer.pool(4, "numpy") as each:
        assert sum(each(negate, range(20))) == -190
        peer.report(first_results=time.perf_counter() - start)
        peer.linger()
