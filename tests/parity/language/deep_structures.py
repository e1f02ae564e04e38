"""Nested lists, a doubly linked list and a chain of closures, each deeper than any stack."""

from multiprocessing import Process

DEPTH = 30_000


class Node:
    __slots__ = ("after", "before")


def work(nested, node, function):
    depths = [0, 0, 0]
    while nested:
        nested, depths[0] = nested[0]["next"], depths[0] + 1
    while node.after is not None and node.after.before is node:
        node, depths[1] = node.after, depths[1] + 1
    while function is not None:
        function, depths[2] = function(), depths[2] + 1
    print(depths, flush=True)


def returning(value):
    return lambda: value


def main():
    nested, function = [], None
    first = last = Node()
    for _ in range(DEPTH):
        nested = ({"next": nested},)
        last.after = Node()
        last.after.before, last = last, last.after
    last.after = None
    for _ in range(DEPTH // 10):
        function = returning(function)
    process = Process(target=work, args=(nested, first, function))
    process.start()
    process.join()


if __name__ == "__main__":
    main()
