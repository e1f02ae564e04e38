"""Finds the libraries' own dicts, lists and sets that the user's data holds, such as `sys.path`.

They must go by reference, but pickle never asks about a plain container. So they are seeded in
its memo. One that was not shows afterwards, by the reference that the memo then holds to it.
"""

from __future__ import annotations

import atexit
import itertools
import operator
import sys
from collections.abc import Callable, Iterable

from .._libraries import index, ledger
from .._libraries.places import Place
from .program import Program

# By id. What one snapshot has found serves the later ones.
known: dict[int, Place] = {}
_unknown: dict[int, Place] = {}
_taken_in = 0
atexit.register(known.clear)
atexit.register(_unknown.clear)


class Watch:
    """Watches the libraries' containers over one snapshot."""

    def __init__(self, program: Program) -> None:
        global _taken_in
        fresh = ledger.places[_taken_in:]
        _taken_in += len(fresh)
        plain = (place for place in fresh if type(place.live) in (dict, list, set))
        _unknown.update({id(place.live): place for place in plain if _is_in_every_import(place)})
        for namespace in program.globals.values():
            _learn(filter(_unknown.__contains__, map(id, namespace.values())))

    def any_copied(self, release_memo: Callable[[], None]) -> bool:
        """Whether the pickle has a copy of one. If so it is now known, for the next attempt."""
        containers = list(map(operator.attrgetter("live"), _unknown.values()))
        before = list(map(sys.getrefcount, containers))
        release_memo()
        released = map(operator.gt, before, map(sys.getrefcount, containers))
        copied = list(itertools.compress(_unknown, released))
        _learn(copied)
        return bool(copied)


def _learn(keys: Iterable[int]) -> None:
    for key in keys:
        known[key] = _unknown.pop(key)


def _is_in_every_import(place: Place) -> bool:
    if place.holds_attributes:
        return len(place.path) == 1
    return place.exact or not index.may_be_replaced(place.path)
