"""Prints, for each seed, whether a worker has long random collections just as the parent has."""

import collections
import dataclasses
import datetime
import decimal
import fractions
import multiprocessing
import pathlib
import random
import sys
import types
import uuid

Pair = collections.namedtuple("Pair", "left right")
VALUES = (datetime.date, decimal.Decimal, fractions.Fraction, pathlib.PurePath, uuid.UUID)


class Node:
    pass


class Slotted:
    __slots__ = ("left", "right")


class Row(list):
    pass


@dataclasses.dataclass(frozen=True)
class Key:
    name: str


class Hooked:
    def __getstate__(self):
        raise AssertionError("fork calls no hook")


class Leaf:
    """Its finaliser keeps it out of any column."""

    def __del__(self):
        pass


def filled(obj, **attributes):
    for name, value in attributes.items():
        setattr(obj, name, value)
    return obj


def build(chance):
    made, mutable = [], []

    def scalar():
        number = chance.randrange(10**6)
        words = ("put", "getitem", "loads", "last")  # These are names in the pickle too.
        return chance.choice(
            [number, number / 7, f"no. {number}", b"%d" % number, None, float("nan"), *words]
        )

    def members():
        numbers = [chance.randrange(64) for _ in range(chance.randrange(7))]
        return chance.choice([numbers, [f"no. {n}" for n in numbers], list(zip(numbers))])

    makers = [
        lambda part: scalar(),
        lambda part: [part() for _ in range(chance.randrange(3))],
        lambda part: (part(), part()),
        lambda part: {"left": part(), "right": part()},
        lambda part: {Key(str(chance.random())): part(), chance.random(): 1},
        lambda part: collections.OrderedDict(b=part(), a=1),
        lambda part: collections.defaultdict(list, a=part()),
        lambda part: collections.Counter(members()),
        lambda part: chance.choice([set, frozenset])(members()),
        lambda part: filled(Node(), left=part(), right=part()),
        lambda part: filled(Node(), **{chance.choice("abc"): part()}),
        lambda part: filled(Slotted(), left=part(), right=part()),
        lambda part: filled(Row([part()]), name=part()),
        lambda part: filled(Hooked(), left=part()),
        lambda part: filled(Leaf(), left=part()),
        lambda part: types.SimpleNamespace(left=part()),
        lambda part: Pair(part(), scalar()),
        lambda part: datetime.datetime.fromtimestamp(
            chance.randrange(10**9), datetime.timezone.utc
        ),
        lambda part: decimal.Decimal(chance.randrange(999)) / 8,
        lambda part: fractions.Fraction(chance.randrange(99), 7),
        lambda part: pathlib.Path("data", str(chance.random())),
        lambda part: uuid.UUID(int=chance.getrandbits(128)),
    ]
    chosen, sharing = chance.sample(makers, chance.randrange(2, 7)), chance.choice([0, 0.1, 0.5])

    def part(depth=0):
        if made and chance.random() < sharing:
            return chance.choice(made)
        made.append(chance.choice(chosen)(lambda: part(depth + 1)) if depth < 3 else scalar())
        mutable.extend(obj for obj in made[-1:] if type(obj) in (Node, Slotted, list))
        return made[-1]

    holders = [list, tuple, lambda parts: dict(enumerate(parts))]
    holders.append(lambda parts: collections.defaultdict(list, enumerate(parts)))
    roots = [chance.choice(holders)([part() for _ in range(150)]) for _ in range(3)]
    for obj in chance.sample(mutable, min(len(mutable), chance.choice([0, 2, 200]))):
        target = chance.choice(chance.choice([made, made, roots]))  # This makes cycles.
        obj.append(target) if type(obj) is list else filled(obj, right=target)
    roots += chance.sample(made, 3)
    chance.shuffle(roots)
    return roots


def describe(root):
    """Yield each object's type and value, and the number of one that has been seen already."""
    numbers, pending = {}, [root]
    for obj in pending:
        kind = type(obj)
        if kind in (int, type(None), type) or (kind is float and obj == obj):
            yield repr(obj)
        elif id(obj) in numbers:
            yield numbers[id(obj)]
        else:
            numbers[id(obj)] = len(numbers)
            if isinstance(obj, (str, bytes, float, *VALUES)):
                yield repr(obj)
                continue
            slots = [name for name in ("left", "right", "default_factory") if hasattr(obj, name)]
            attributes = getattr(obj, "__dict__", {})
            pending += (*attributes.values(), *(getattr(obj, name) for name in slots))
            pending += obj if isinstance(obj, (list, tuple, dict, set, frozenset)) else ()
            pending += obj.values() if isinstance(obj, dict) else ()
            yield kind.__name__, list(attributes), len(pending)


def compare(seed, roots, expected):
    pairs = zip(describe(roots), eval(expected), strict=True)
    print(seed, next((f"differs: {a} {b}" for a, b in pairs if a != b), "same"), flush=True)


def with_running_generators():
    """A class's hooks are used after all if an instance holds what a copy would miss."""

    class Holder:
        def __init__(self):
            self.rows = (n for n in range(2))
            next(self.rows)

        def __getstate__(self):
            return {"rows": "dropped"}

    holders = [Holder() for _ in range(200)]
    return lambda: print("hooks", holders[-1].rows)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        roots = build(random.Random(seed))
        worker = multiprocessing.Process(
            target=compare, args=(seed, roots, repr(list(describe(roots))))
        )
        del roots
        worker.start()
        worker.join()
    worker = multiprocessing.Process(target=with_running_generators())
    worker.start()
    worker.join()
