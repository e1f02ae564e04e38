"""Objects that cannot be copied, which each worker makes when it first uses them."""

import hashlib
import os

import spawnsafe

SALT = b"salt"


def salted(extra, *, name):
    with open("made", "a") as log:
        print(name, os.getpid(), file=log)
    return hashlib.sha256(SALT + extra)


class Counter:
    def __init__(self, start):
        self.numbers = (n for n in range(start, 99))
        self.first = next(self.numbers)


def work(results):
    results.put((type(digest.copy()).__name__, digest.hexdigest()[:8], next(counter.numbers), counter.note))


def main():
    global digest, counter, unused
    digest = spawnsafe.remade(salted, b"x", name="digest")
    unused = spawnsafe.remade(salted, b"y", name="unused")
    counter = spawnsafe.remade(Counter, 5)
    counter.note = "added"
    results = context.Queue()
    process = context.Process(target=work, args=(results,))
    process.start()
    print(results.get(timeout=60))
    process.join()


if __name__ == "__main__":
    main()
