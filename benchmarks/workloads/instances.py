"""The same with instances of a class."""

import dataclasses

import peer
import records


@dataclasses.dataclass
class Sample:
    image: str
    title: str
    label: int


def total(samples, results):
    results.put(sum(sample.label for sample in samples))


if __name__ == "__main__":
    numbers = range(int(500_000 * peer.SCALE))
    records.measure([Sample(f"train/{n}.jpg", f"no. {n}", n % 2) for n in numbers], total)
