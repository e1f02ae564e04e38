"""`_inspect.graph` finds what an object holds, names the route, and runs none of its code."""

import functools
import types

import pytest

from spawnsafe._inspect import graph

TARGET = bytearray(b"target")


class Slotted:
    __slots__ = ("part",)

    def __init__(self, part):
        self.part = part


class Hostile(list):
    def __iter__(self):
        raise AssertionError("the walk ran the object's code")

    __getattr__ = __len__ = __getitem__ = __iter__


def closure_over(rows):
    return lambda: rows


def route_to_target(root, **options):
    route = graph.routes([((graph.ROOT, "root"), root)], {id(TARGET)}, **options).get(id(TARGET))
    return route and graph.format_route(route)


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ({"key": [0, TARGET]}, "root['key'][1]"),
        (types.SimpleNamespace(inner=Slotted(TARGET)), "root.inner.part"),
        (closure_over(TARGET), "root.<closure rows>"),
        (functools.partial(print, TARGET), "root.args[0]"),
        ([[[TARGET]], TARGET], "root[1]"),
    ],
    ids=["items", "attributes", "closure", "partial", "the shorter of two"],
)
def test_route_is_written_as_the_user_would(root, expected):
    assert route_to_target(root) == expected


def test_subclass_of_a_container_is_read_beneath_its_own_methods():
    assert route_to_target(Hostile([TARGET])) == "root[0]"


def test_walk_does_not_enter_what_it_is_told_to_stop_at():
    assert route_to_target([Slotted(TARGET)], stop=lambda obj: type(obj) is Slotted) is None


def test_cycle_is_walked_once_and_a_budget_ends_a_walk():
    cycle = [[1], [2]]
    cycle.append(cycle)
    parts = [part for _, part in graph.breadth_first(cycle, lambda _: False, 100)]
    assert parts == [[1], [2], 1, 2]
    chain = functools.reduce(lambda inner, _: [inner], range(50), [])
    assert len(list(graph.breadth_first(chain, lambda _: False, 10))) == 10


def test_plain_data_is_finite_and_holds_no_instance():
    cycle = []
    cycle.append(cycle)
    assert graph.is_plain({"a": [1, (2.0, None)], "b": {b"c"}})
    assert not any(map(graph.is_plain, (cycle, [Slotted(1)], list(range(5000)))))
