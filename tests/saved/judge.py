"""Loads each file that `maker.py` has saved, and fails unless all of it behaves as it did."""

import copy
import dataclasses
import inspect
import pickle
import sys

import spawnsafe.pickle

SCALE = calls = Config = "the loader's own"


def raises(kind, function):
    try:
        function()
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")


def judge_functions(sample):
    plus, times, nested = sample["one line"]
    assert (plus(2), times(2), nested(2)()) == (5, 6, -2)
    assert [function() for function in sample["in a comprehension"]] == [1, 1]
    count, read = sample["globals"]
    count(), count()
    assert read() == 2
    fibonacci, decorated, managed, shown = sample["decorated"]
    assert (shown([1, [2]]), shown.__name__) == (["other", ["other"]], "shown")
    assert (fibonacci(60), fibonacci.cache_info().currsize) == (1548008755920, 61)
    assert (fibonacci.__doc__[:8], fibonacci.__wrapped__.__annotations__["n"]) == ("Recurses", int)
    assert (decorated(1), decorated.__name__, decorated.__wrapped__(1)) == (28, "decorated", 14)
    assert "x + y + z()" in inspect.getsource(decorated)
    with managed(log := []):
        log.append("body")
    assert log == ["in", "body", "out"]
    deposit, balance, factorial, adders = sample["cells"]
    deposit(5)
    assert (balance(), factorial(5), [add(1) for add in adders()]) == (15, 120, [16, 17])
    again = spawnsafe.pickle.dumps(next(adders()))
    assert b"bytecode" not in again and pickle.loads(again)(1) == 16
    assert raises(StopIteration, lambda: sample["coroutine"]([4]).send(None)).value == 4


def judge_classes(sample):
    base, child = sample["classes"]
    assert (child.size(), child.clone().size(), child.hidden, child.root) == (220, 220, 5, 4)
    assert (child.name(), child.tag()) == ("make_classes.<locals>.Child", "é")
    assert isinstance(child, base) and type(child.clone()) is type(child)
    assert base.known == ["Child"] and base[str].__args__ == (str,)
    raises(TypeError, base)
    point, span, config, planet, access, failure = sample["records"]
    assert repr(point._replace(x=2)) == "Coordinates(x=2, y=7)" and type(point)(0) == (0, 7)
    assert (span.length(), span._asdict()) == (7, {"start": 2, "stop": 9})
    assert repr(config.tuned()) == "Tuned(rate=0.5, tags=[], depth=4, fixed=9)"
    assert config < dataclasses.replace(config, rate=1) and hash(config) == hash(type(config)())
    assert [field.type for field in dataclasses.fields(config)] == [float | None, list]
    assert config.version == 2 and copy.copy(config.tuned()) == config.tuned()
    raises(dataclasses.FrozenInstanceError, lambda: setattr(config, "rate", 1))
    assert planet.describe() == "EARTH 2.0" and type(planet)((6, 3)) is type(planet).HOME is planet
    assert access & type(access).WRITE == 2 and type(access).READ in access
    assert isinstance(failure, ValueError) and failure.args == ("no",) and failure.is_severe()
    node, sized, row, folder = sample["others"]
    assert (node.label, node.root().label, type(node)("b").made) == ("aaa", "rrr", 3)
    assert type("Box", (sized,), {"size": lambda _: 1})().size() == 1
    assert row(name="a") == {"name": "a"} and row.__optional_keys__ == {"name"}
    assert folder().parts == ("data", "train")


for path in sys.argv[1:]:
    with open(path, "rb") as file:
        first = pickle.load(file)
    saved_again = spawnsafe.pickle.dumps(first, 2)
    assert b"bytecode" not in saved_again
    for sample in (first, spawnsafe.load(path)):
        judge_functions(sample)
        judge_classes(sample)
    assert SCALE == calls == Config == "the loader's own"
    print("ok", flush=True)
