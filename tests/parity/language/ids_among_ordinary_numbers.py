"""An id finds its object in a worker. A number that equals an id by chance stays as it is."""

import multiprocessing


class Plugin:
    pass


def start(target):
    process = multiprocessing.Process(target=target)
    process.start()
    process.join()


if __name__ == "__main__":
    table = {id(Plugin): "found"}
    start(lambda: print(table.get(id(Plugin))))
    del table
    offsets = {"shard": [id(Plugin) + step for step in range(-9, 10)], "kind": Plugin}
    start(lambda: print({b - a for a, b in zip(offsets["shard"], offsets["shard"][1:])}))
