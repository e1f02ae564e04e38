"""A pool's four workers each walk half a million small dicts."""

import time

import peer


def total(rows, results):
    results.put(sum(row["label"] for row in rows))


def measure(rows, walk):
    results = peer.context().Queue()
    start = time.perf_counter()
    with peer.pool(4, initializer=walk, initargs=(rows, results)) as each:
        list(each(abs, range(4)))
        assert {results.get() for _ in range(4)} == {len(rows) // 2}
        peer.report(all_have_walked=time.perf_counter() - start)
        peer.linger()


if __name__ == "__main__":
    numbers = range(int(500_000 * peer.SCALE))
    measure(
        [{"image": f"train/{n}.jpg", "title": f"no. {n}", "label": n % 2} for n in numbers], total
    )
