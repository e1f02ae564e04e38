"""Registered size and token rules and a global callback apply to a worker's graph."""
# needs: dask

from multiprocessing import Process

import dask
from dask.base import normalize_token, tokenize
from dask.callbacks import Callback
from dask.sizeof import sizeof


class Shard:
    def __init__(self, name, rows):
        self.name = name
        self.rows = rows


@sizeof.register(Shard)
def sizeof_shard(shard):
    return shard.rows * 16


@normalize_token.register(Shard)
def normalize_shard(shard):
    return "shard", shard.name


class Announce(Callback):
    def _finish(self, dsk, state, errored):
        print("graph finished, errored:", errored)


Announce().register()


def plan():
    old, new = Shard("east", 10), Shard("east", 25)
    print("same token:", tokenize(old) == tokenize(new))
    total = dask.delayed(sum)([dask.delayed(sizeof)(new), 1])
    print(total.compute(scheduler="synchronous"))


if __name__ == "__main__":
    process = Process(target=plan)
    process.start()
    process.join()
