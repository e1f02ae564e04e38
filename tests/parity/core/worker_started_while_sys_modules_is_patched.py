"""A test starts its first worker inside `patch.dict(sys.modules)`, and another one afterwards."""

import multiprocessing
import sys
from unittest import mock


def run(label):
    worker = multiprocessing.Process(target=lambda: print(label, "stub" in sys.modules))
    worker.start()
    worker.join()


if __name__ == "__main__":
    with mock.patch.dict(sys.modules, stub=mock.Mock()):
        run("inside")
    run("afterwards")
