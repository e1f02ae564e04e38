"""The usual recipe for a pool whose workers have pools, and workers that outlive their start."""

import multiprocessing
import multiprocessing.pool
from multiprocessing.managers import BaseManager, SyncManager

scale = 1


class Parent(multiprocessing.Process):
    daemon = property(lambda self: False, lambda self, value: None)


class NestingContext(type(multiprocessing.get_context())):
    Process = Parent


class Tally:
    def __init__(self):
        self.total = scale

    def add(self, n):
        self.total += n
        return self.total


class Server(BaseManager):
    pass


def inner(n):
    return n * scale


def outer(n):
    global scale
    scale += n
    with multiprocessing.Pool(1) as pool:
        return pool.map(inner, [1, 2]), tally.add(n), manager.list([n])[0], space.name


if __name__ == "__main__":
    scale = 10
    Server.register("Tally", Tally)
    with Server() as server, SyncManager() as manager:
        tally, space = server.Tally(), manager.Namespace(name="space")
        with multiprocessing.pool.Pool(1, context=NestingContext()) as pool:
            print(pool.map(outer, [1, 2], chunksize=1))
            pool.close()
            pool.join()
        print(tally.add(0))
