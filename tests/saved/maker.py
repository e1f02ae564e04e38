"""Saves a sample of each kind of thing: python maker.py FILE. `judge.py` says if it still works."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import math
import pathlib
import sys
import typing
import xml.dom.minidom

import spawnsafe

T = typing.TypeVar("T")
SCALE, calls, FOLDER = 3, 0, pathlib.Path("data", "train")
UNUSED = (n for n in "nothing names this, and it could not be saved")
Point = collections.namedtuple("Coordinates", "x y", defaults=[7])


def count():
    global calls
    calls += 1


@functools.cache
def fibonacci(n: int) -> int:
    """Recurses through its own cache."""
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@twice
def decorated(x, y=SCALE, *, z=lambda: 10):
    return x + y + z()


@contextlib.contextmanager
def managed(log):
    log.append("in")
    yield
    log.append("out")


def account(balance):
    def deposit(amount):
        nonlocal balance
        balance += amount

    def factorial(n):
        return n * factorial(n - 1) if n else 1

    def adders():
        yield from (lambda x, n=n: x + n + balance for n in range(2))

    return deposit, lambda: balance, factorial, adders


def make_classes(offset):
    class Base(abc.ABC, typing.Generic[T]):
        known: typing.ClassVar[list] = []

        def __init_subclass__(cls, **keywords):
            super().__init_subclass__(**keywords)
            cls.known.append(cls.__name__)

        @abc.abstractmethod
        def size(self):
            return offset

        def clone(self):
            return Child()

    class Child(Base[int]):
        __slots__ = ("__hidden",)

        def __init__(self):
            self.__hidden = 5
            self.size = twice(self.size)

        def size(self):
            text = """a
  b"""
            return super().size() + self.__hidden + len(text)

        @property
        def hidden(self):
            return max([self.__hidden for _ in range(1)])

        @functools.cached_property
        def root(self):
            return math.sqrt(16)

        @classmethod
        def name(cls):
            return cls.__qualname__

        @staticmethod
        def tag():
            return xml.dom.minidom.parseString("<é/>").firstChild.tagName

    return Base, Child()


class Planet(enum.Enum):
    EARTH = (6, 3)
    HOME = EARTH

    def __init__(self, mass, radius):
        self.density = mass / radius

    def describe(self):
        return f"{self.name} {self.density}"


class Access(enum.IntFlag):
    READ, WRITE = 1, 2


@dataclasses.dataclass(frozen=True, order=True)
class Config:
    rate: float | None = 0.5
    tags: list = dataclasses.field(default_factory=list, compare=False)
    version: "typing.ClassVar[int]" = 2

    def tuned(self):
        return Tuned(self.rate, depth=4)


@dataclasses.dataclass(frozen=True, slots=True)
class Tuned(Config):
    depth: int = dataclasses.field(default=1, kw_only=True)
    fixed: int = dataclasses.field(default=9, init=False)


class Span(typing.NamedTuple):
    start: int
    stop: "int" = 9

    def length(self):
        return self.stop - self.start


class Failure(ValueError):
    def __init__(self, what, code):
        super().__init__(what)
        self.code = code

    is_severe = functools.partialmethod(lambda self, least: self.code >= least, least=5)


class Counted(type):
    def __call__(cls, *args):
        cls.made += 1
        return super().__call__(*args)


class Node(metaclass=Counted):
    """Its methods name an instance, whose loading needs those methods."""

    made = 0

    def __init__(self, label):
        self.label = label

    def root(self):
        return ROOT

    def __getstate__(self):
        return [self.label]

    def __setstate__(self, state):
        self.label = state[0] * SCALE


ROOT = Node("r")


class Sized(typing.Protocol):
    def size(self) -> int: ...


class Row(typing.TypedDict, total=False):
    name: str


@functools.singledispatch
def shown(value):
    return "other"


@shown.register(list)
def _(values):
    return [shown(value) for value in values]


async def later(x):
    match x:
        case [first, *_]:
            return first


if __name__ == "__main__":
    sample = {
        "one line": (lambda x: x + SCALE, lambda x: x * SCALE, lambda x: lambda: -x),
        "in a comprehension": [lambda: n for n in range(2)],  # noqa: B023
        "globals": (count, lambda: calls),
        "decorated": (fibonacci, decorated, managed, shown),
        "cells": account(10),
        "classes": make_classes(100),
        "records": (Point(1), Span(2), Config(), Planet.HOME, Access(3), Failure("no", 7)),
        "coroutine": later,
        "others": (Node("a"), Sized, Row, lambda: FOLDER),
    }
    spawnsafe.save(sample, sys.argv[1])
