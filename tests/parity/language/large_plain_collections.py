"""Large collections of plain data keep every identity, within them and with the rest."""

import argparse
import collections
import multiprocessing
import sys

COUNT = 6000
MISSING = "no such value!"
TAGS = ["shared"]
records = [
    {"id": n, "name": f"r{n}", "tags": TAGS, "own": [n], "note": MISSING} for n in range(COUNT)
]
chosen = records[17]
inner = records[18]["own"]
by_name = {record["name"]: record for record in records}
ring = [[n] for n in range(COUNT)]
ring[3].append(ring)
ring[4].append(ring[5])
mixed = [(n, n / 2, 1j, None, True, b"x", frozenset({n}), {n}, 10**30) for n in range(COUNT)]
Point = collections.namedtuple("Point", "x")
impure = [*range(COUNT), Point(1), bytearray(b"b"), collections.OrderedDict(a=1)]
with_libraries = [*range(COUNT), sys.path, argparse.SUPPRESS]
with_constant = [*range(COUNT), argparse.SUPPRESS]
deep = [[] for _ in range(COUNT)]
for _ in range(300):
    deep[0] = [deep[0]]


class Holder:
    def __init__(self):
        self.rows = [(str(n), n) for n in range(COUNT)]
        self.alias = self.rows
        self.first = self.rows[0]
        self.keys = set(range(COUNT))
        self.pair = self.rows, {row[0]: row for row in self.rows[:5]}


def work(holder):
    print(chosen is records[17], inner is records[18]["own"], by_name["r9"] is records[9])
    print(records[0]["tags"] is records[-1]["tags"] is TAGS, records[5]["note"] is MISSING)
    print(
        ring[3][1] is ring,
        ring[4][1] is ring[5],
        mixed[-1],
        [type(v).__name__ for v in impure[-3:]],
    )
    print(
        with_libraries[-2] is sys.path, with_libraries[-1] is with_constant[-1] is argparse.SUPPRESS
    )
    print(holder.alias is holder.rows is holder.pair[0], holder.first is holder.pair[1]["0"])
    print(holder.first is holder.rows[0], len(holder.keys), len(repr(deep[0])), list(records[1]))
    records.clear()


if __name__ == "__main__":
    holder = Holder()
    for _ in range(2):
        process = multiprocessing.Process(target=work, args=(holder,))
        process.start()
        process.join()
        records[1]["added"] = True
