"""Patches that programs commonly make: to Pool, print, open, datetime, and warnings."""

import builtins
import datetime
import functools
import multiprocessing.pool
import os
import pathlib
import random
import time
import warnings
from multiprocessing import Pool
from unittest import mock


class Frozen(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2001, 2, 3)


def work(_):
    with open("nowhere.txt") as file:
        text = file.read()
    warnings.warn("shown by the patch", stacklevel=1)
    print("a", "b")
    real = isinstance(datetime.datetime.now(), original)
    day = datetime.datetime.now().day
    return (
        text,
        day,
        real,
        pathlib.Path("x").shout(),
        os.cpu_count(),
        time.sleep(99),
        random.random(),
    )


if __name__ == "__main__":
    original, datetime.datetime = datetime.datetime, Frozen
    builtins.print = functools.partial(print, sep="-", flush=True)
    multiprocessing.pool.Pool.first = lambda self, function: self.map(function, [0])[0]
    pathlib.PurePath.shout = lambda self: self.name.upper()
    warnings.showwarning = lambda message, *_: print("warning", message)
    setattr(os, "cpu_" + "count", lambda: 64)
    random.random = random.Random(1).random
    with (
        mock.patch("builtins.open", mock.mock_open(read_data="mocked")),
        mock.patch("time.sleep", abs),
    ):
        pool = Pool(1)
    with pool:
        print(pool.first(work))
