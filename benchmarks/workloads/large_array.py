"""Four processes each read the whole of a 1 GB array."""

import time

import numpy
import peer


def largest(samples, results, finish):
    results.put(float(samples.max()))
    finish.wait()


if __name__ == "__main__":
    samples = numpy.full(int(2**28 * peer.SCALE), 0.5, "float32")
    context = peer.context("numpy")
    results, finish = context.Queue(), context.Event()
    start = time.perf_counter()
    readers = [context.Process(target=largest, args=(samples, results, finish)) for _ in "1234"]
    for reader in readers:
        reader.start()
    assert {results.get() for _ in readers} == {0.5}
    peer.report(all_have_read=time.perf_counter() - start)
    peer.linger()
    finish.set()
    for reader in readers:
        reader.join()
