"""The same with instances that each hold a small array."""

import dataclasses

import numpy as np
import peer
import records


@dataclasses.dataclass
class Sample:
    box: np.ndarray
    label: int


def total(samples, results):
    results.put(sum(sample.label for sample in samples))


if __name__ == "__main__":
    numbers = range(int(200_000 * peer.SCALE))
    records.measure([Sample(np.full(4, n), n % 2) for n in numbers], total)
