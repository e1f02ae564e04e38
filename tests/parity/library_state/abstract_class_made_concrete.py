"""A library's abstract class is relieved of its abstract methods, as tests often do."""

import multiprocessing
import numbers


def work():
    print(type(numbers.Real()).__name__)


if __name__ == "__main__":
    numbers.Real.__abstractmethods__ = frozenset()
    worker = multiprocessing.Process(target=work)
    worker.start()
    worker.join()
