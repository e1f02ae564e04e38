"""A library's defaults give way to objects of the same classes, which hold much the same."""

import array
import collections
import itertools
import multiprocessing
import sys

sys.path.append("site-packages")
from kit import Defaults


def work():
    print(next(Defaults.ids), next(Defaults.ids))
    print(Defaults.weights["any"])
    print(Defaults.error)
    print(Defaults.samples)
    print([step(" A") for step in Defaults.steps])
    print([operator(3, 1) for operator in Defaults.operators.values()])


if __name__ == "__main__":
    Defaults.ids = itertools.count(100, 10)
    Defaults.weights = collections.defaultdict(lambda: 5)
    Defaults.error = ValueError("new")
    Defaults.samples = array.array("f", [0])
    del Defaults.steps[0]
    Defaults.operators["default"] = Defaults.operators["minus"]
    worker = multiprocessing.Process(target=work)
    worker.start()
    worker.join()
