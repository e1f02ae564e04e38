"""Generators that have not begun, or have ended, are the child's own to run."""

from multiprocessing import Process

TABLE = list(range(100_000))


class Reader:
    def __init__(self):
        self.size = 2
        self.rows = self.read(1, "extra", last=-1, flag=True)

    def read(self, first, *rest, last, **options):
        yield from (first, rest, options, TABLE[last], lambda: first)
        yield self.size


def work(reader, squares, ended, grow):
    reader.size = 3
    grow()
    print([row() if callable(row) else row for row in reader.rows])
    print(list(squares), list(ended), flush=True)


def main():
    power = 1

    def grow():
        nonlocal power
        power += 1

    squares, ended = (n**power for n in [2, 3]), (n for n in "a")
    list(ended)
    process = Process(target=work, args=(Reader(), squares, ended, grow))
    process.start()
    process.join()
    print(list(squares))


if __name__ == "__main__":
    main()
