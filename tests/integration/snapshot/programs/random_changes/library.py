"""A library with many globals, each a random tree of containers and instances."""

import collections
import random


class Plain:
    pass


class Slotted:
    __slots__ = ("a", "b", "c")


def scalar(rng):
    return rng.choice([None, True, rng.randrange(50), rng.random(), rng.choice("abcdefg") * 2])


def value(rng, depth):
    kind = rng.randrange(10) if depth else 0
    parts = [value(rng, depth - 1) for _ in range(rng.randrange(4) if kind > 1 else 0)]
    if kind < 2:
        return scalar(rng)
    if kind < 5:
        return (list, tuple, collections.deque)[kind - 2](parts)
    if kind == 5:
        return {scalar(rng) for _ in parts}
    if kind < 8:
        return (dict, collections.OrderedDict)[kind - 6]((scalar(rng), part) for part in parts)
    instance = (Plain, Slotted)[kind - 8]()
    for name, part in zip("abc", parts, strict=False):
        setattr(instance, name, part)
    return instance


_rng = random.Random(0)
NAMES = [f"tree{number}" for number in range(600)]
globals().update({name: [value(_rng, 3), value(_rng, 2)] for name in NAMES})
del _rng
