"""A worker reads a file from a folder of the program's that has no `__init__.py`."""

import importlib.resources
import multiprocessing

import assets


def work():
    print((importlib.resources.files(assets) / "greeting.txt").read_text().strip())


if __name__ == "__main__":
    worker = multiprocessing.Process(target=work)
    worker.start()
    worker.join()
