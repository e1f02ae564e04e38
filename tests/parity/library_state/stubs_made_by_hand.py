"""Modules that the program makes, to stand in for missing ones, are there under any name."""

import importlib
import multiprocessing
import sys
import types
import wsgiref

NAMES = ("winsound", "_missing_accelerator", "wsgiref.gone")


def show():
    print([importlib.import_module(name).settings for name in NAMES], wsgiref.__name__)


if __name__ == "__main__":
    for name in NAMES:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].settings = [name]
    worker = multiprocessing.Process(target=show)
    worker.start()
    worker.join()
