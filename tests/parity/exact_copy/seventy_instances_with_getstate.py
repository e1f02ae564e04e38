"""Only the last of many instances holds a generator, and so needs its `__getstate__`."""

import multiprocessing as mp


class Shard:
    def __init__(self):
        self.open = {}

    def first(self):
        if "rows" not in self.open:
            self.open["rows"] = (n for n in range(9))
        return next(self.open["rows"]) >= 0

    def __getstate__(self):
        return {"open": {}}


def use(shards):
    print(len(shards), "shards:", shards[-1].first())


def main():
    for count in (60, 70):
        shards = [Shard() for _ in range(count)]
        shards[-1].first()
        process = mp.Process(target=use, args=(shards,))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
