"""Caches keep their entries, dispatchers their tables, and functions their attributes."""

import contextlib
import functools
import inspect
import itertools
import operator
import traceback
from multiprocessing import Process

calls = []


@functools.lru_cache(maxsize=2)
def load(name, *, scale=1):
    calls.append(name)
    return [name] * scale


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.lru_cache(maxsize=None, typed=True)
def kind(value, **options):
    calls.append("kind")
    return type(value).__name__


@functools.singledispatch
def show(value):
    return "anything"


@show.register
def _(value: int):
    return "int"


class Printer:
    @functools.singledispatchmethod
    def show(self, value):
        return "anything"

    @show.register
    def _(self, value: list):
        return "list"

    @functools.lru_cache
    def slow(self):
        calls.append("slow")
        return 1

    twice = functools.partialmethod(lambda self, a, b: a * b, 2)


@contextlib.contextmanager
def tagged(name):
    yield f"<{name}>"


def remember(item, seen=[], *, limit: int = 3) -> list:
    """Keeps what it is given."""
    seen.append(item)
    remember.count += 1
    return seen


def fail():
    raise ValueError("here")


namespace = {"base": 1}
exec("def bump():\n    global base\n    base += 1\n    return base", namespace)
counter, wheel, chained = (
    itertools.count(5, 2),
    itertools.cycle("abc"),
    itertools.chain([1], [2, 3]),
)
repeated, getter = itertools.repeat("x", 3), operator.attrgetter("real")


def work(printer, first_load):
    print(load.cache_info(), fibonacci.cache_info(), load("b", scale=2) is first_load)
    print(load("c"), load("a"), kind(1.0, x=1), kind(2), printer.slow(), calls)
    print(show(1), show("a"), printer.show([]), printer.twice(4), load.__wrapped__.__name__)
    with tagged("b") as tag:
        print(tag, remember("child"), remember.count, inspect.signature(remember), remember.__doc__)
    print(namespace["bump"](), namespace["base"], getter(2))
    print(next(counter), list(itertools.islice(wheel, 4)), list(chained), list(repeated))
    try:
        fail()
    except ValueError:
        print(traceback.format_exc().splitlines()[-2].strip(), flush=True)


if __name__ == "__main__":
    printer = Printer()
    remember.count = 0
    load("a"), load("b", scale=2), load("c"), fibonacci(20), kind(1.0, x=1), kind(2)
    printer.slow(), remember("parent"), namespace["bump"]()
    next(counter), next(chained), next(repeated), list(itertools.islice(wheel, 4))
    process = Process(target=work, args=(printer, load("b", scale=2)))
    process.start()
    process.join()
