"""Keeps `id(obj)` true of the copy, and a thread's ident of the worker's thread.

Signals and event registries key their tables by the first. Django's connections check the second.
"""

from __future__ import annotations

import _thread
import collections
import gc
import itertools
import operator
from collections.abc import Container, Iterator
from typing import Any

from .._cpython import collector, layout, peek
from .._cpython.layout import is_address
from .recipes import Call

_HOLDERS = (dict, list, set, collections.deque)


def portable(value: object, name: object = None) -> object:
    """Return a stand-in for this thread's ident, for a place that `step_for` cannot change."""
    return Call(_thread.get_ident) if _is_ident(value, name) else value


def _is_ident(value: object, name: object) -> bool:
    """On Windows an ident is a small number, which only its name tells from any other."""
    if type(value) is not int or value != _thread.get_ident():
        return False
    return is_address(value) or (type(name) is str and "thread" in name.lower())


def step_for(pickled: list[Any], elsewhere: Container[int]) -> Call | None:
    """Return the last step of a pickle in which some numbers are the ids of objects.

    `pickled` has all that went into it, and `elsewhere` the ids of the living objects that a worker
    has in another way.
    """
    numbers = set(collector.of_types(pickled, [int]))
    thread = _thread.get_ident()
    has_thread = thread in numbers
    numbers = set(filter(is_address, numbers)) if max(numbers, default=0) >> 32 else set()
    if not numbers and not has_thread:
        return None
    found = itertools.compress(pickled, map(numbers.__contains__, map(id, pickled)))
    targets = {id(obj): obj for obj in found if not issubclass(type(obj), int | float)}
    targets.update((at, peek.object_at(at)) for at in numbers if at in elsewhere)
    if not targets and not has_thread:
        return None
    kinds = dict(zip(map(id, map(type, pickled)), map(type, pickled), strict=True)).values()
    holders = collector.of_types(pickled, [kind for kind in kinds if issubclass(kind, _HOLDERS)])
    own = list(dict(zip(map(id, holders), holders, strict=True)).values())
    wanted = {*targets, *[thread] * (thread in numbers)}
    marked = {id(number) for number in collector.of_types(pickled, [int]) if number in wanted}
    tuples = collector.of_types(pickled, [tuple])
    while not marked.issuperset(found_in := set(map(id, _holding(tuples, marked)))):
        marked |= found_in
    affected = [obj for obj in _holding(own, marked) if id(obj) not in elsewhere]
    owners = [
        (obj, key)
        for obj in (own if has_thread and thread not in numbers else ())
        if type(obj) is dict and id(obj) not in elsewhere
        for key, value in obj.items()
        if _is_ident(value, key)
    ]
    old = [*map(str, targets), str(thread if thread in numbers else -1 << 64)]
    return Call(_translate, affected, old, list(targets.values()), owners)


def _holding(holders: list[Any], ids: set[int]) -> Iterator[Any]:
    """Yield those that directly hold one of some objects. C code does it all."""
    held = map(map, itertools.repeat(id), map(gc.get_referents, holders))
    return itertools.compress(holders, map(operator.not_, map(ids.isdisjoint, held)))


def _base_of(holder: object) -> Any:
    return layout.native_base(type(holder))


def _contents(holder: Any) -> tuple[Any, ...]:
    base = _base_of(holder)
    return tuple(base.items(holder) if issubclass(base, dict) else base.__iter__(holder))


def _has_any(value: Any, numbers: Container[int]) -> bool:
    if type(value) is tuple:
        return any(_has_any(part, numbers) for part in value)
    return type(value) is int and value in numbers


def _translate(
    holders: list[Any], old: list[str], targets: list[object], owners: list[tuple[Any, str]]
) -> None:
    """`old` has the parent's ids of the targets, and last its thread's ident."""
    new = dict(zip(map(int, old), [*map(id, targets), _thread.get_ident()], strict=True))
    for attributes, name in owners:
        attributes[name] = _thread.get_ident()

    def translated(value: Any) -> Any:
        if type(value) is tuple and _has_any(value, new):
            return tuple(map(translated, value))
        return new.get(value, value) if type(value) is int else value

    for holder in (holder for holder in holders if issubclass(type(holder), _HOLDERS)):
        base, contents = _base_of(holder), translated(_contents(holder))
        base.clear(holder)
        if issubclass(base, dict):
            for key, value in contents:
                base.__setitem__(holder, key, value)
        else:
            (set.update if base is set else base.extend)(holder, contents)
