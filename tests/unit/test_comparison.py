"""What `--verify` reports, for two values that stand for the parent's and a worker's."""

import array
import functools
import sys
import types

import pytest

from spawnsafe._pickling.placeholder import Obstacle, Placeholder
from spawnsafe._verify import comparison

SHARED = [1]


def adder(amount, default=0):
    return lambda value=default: value + amount


# The parent's value, the worker's, and the path of the difference.
DIFFERING = {
    "item": ({"a": [1, 2]}, {"a": [1, 3]}, "x['a'][1]"),
    "lost_key": ({"a": 1}, {}, "x['a']"),
    "new_key": ({}, {"a": 1}, "x['a']"),
    "type": ([1], [1.0], "x[0]"),
    "attribute": (types.SimpleNamespace(a=1), types.SimpleNamespace(a=2), "x.a"),
    "closure": (adder(1), adder(2), "x.<closure amount>"),
    "default": (adder(1), adder(1, 2), "x.__defaults__[0]"),
    "code": (adder(1), lambda value=0: value, "x.__code__"),
    "partial": (functools.partial(len), functools.partial(abs), "x.<part"),
    "buffer": (array.array("b", [1]), array.array("b", [2]), "x"),
    "end_of_a_long_text": (["a" * 999], ["a" * 998 + "b"], "x[0]"),
    "order_of_a_set": (set([0, 8]), set([8, 0]), "x.<order>"),  # noqa: C405
    "one_list_as_two": ([SHARED, SHARED], [[1], [1]], "x[1]"),
}


def compare(parents, workers):
    """Compare two values, and none of the modules."""
    exemptions = comparison.Exemptions({*sys.modules})
    roots, nodes = comparison.record_graph({"": {"x": parents}}, exemptions)
    found = comparison.differences({"": roots[""]}, nodes, {"": {"x": workers}}, exemptions)
    return [each._replace(path="x" + each.path.removeprefix("['x']")) for each in found]


@pytest.mark.parametrize(("parents", "workers", "path"), DIFFERING.values(), ids=list(DIFFERING))
def test_a_difference_is_found_at_its_path(parents, workers, path):
    assert compare(parents, workers)[0].path.startswith(path)
    assert compare(parents, parents) == []


def test_equal_cycles_do_not_differ():
    first, second = [], []
    first.append(first)
    second.append(second)
    assert compare(first, second) == []


def test_a_placeholder_is_told_from_a_silent_difference():
    (found,) = compare([[1]], [Placeholder(Obstacle("It is a test's.", "Nothing."))])
    assert (found.path, found.in_worker) == ("x[0]", comparison.NOT_CARRIED)
