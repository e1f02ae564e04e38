"""Keeps `id(obj)` true of the copy, for the tables that signals and event registries key by it."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Container
from typing import Any

from .._cpython import collector, layout, peek
from .._libraries.paths import is_address
from .recipes import Call

_HOLDERS = (dict, list, set, collections.deque)


def step_for(pickled: list[Any], elsewhere: Container[int]) -> Call | None:
    """Return the last step of a pickle in which some numbers are the ids of objects.

    `pickled` has all that went into it, and `elsewhere` the ids of the living objects that a worker
    has in another way.
    """
    numbers = set(collector.of_types(pickled, [int]))
    if not numbers or max(numbers) < 1 << 32:
        return None
    numbers = set(filter(is_address, numbers))
    found = itertools.compress(pickled, map(numbers.__contains__, map(id, pickled)))
    targets = {id(obj): obj for obj in found if not isinstance(obj, int | float)}
    targets.update((at, peek.object_at(at)) for at in numbers if at in elsewhere)
    if not targets:
        return None
    holders = {id(obj): obj for obj in pickled if issubclass(type(obj), _HOLDERS)}
    holders = {key: obj for key, obj in holders.items() if key not in elsewhere}
    affected = [obj for obj in holders.values() if _has_any(_contents(obj), targets)]
    return Call(_translate, affected, list(map(str, targets)), list(targets.values()))


def _base_of(holder: object) -> Any:
    return layout.native_base(type(holder))


def _contents(holder: Any) -> tuple[Any, ...]:
    base = _base_of(holder)
    return tuple(base.items(holder) if issubclass(base, dict) else base.__iter__(holder))


def _has_any(value: Any, numbers: Container[int]) -> bool:
    if type(value) is tuple:
        return any(_has_any(part, numbers) for part in value)
    return type(value) is int and value in numbers


def _translate(holders: list[Any], old: list[str], targets: list[object]) -> None:
    new = dict(zip(map(int, old), map(id, targets), strict=True))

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
