"""Finds the libraries' own dicts, lists and sets that the user's data holds, such as `sys.path`.

They must go by reference, but pickle never asks about a plain container. So they are seeded in
its memo. One that was not shows afterwards, by the reference that the memo then holds to it.
"""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable

from .._libraries import index, ledger
from .._libraries.places import Place
from .program import Program

# By id. What one snapshot has found serves the later ones.
known: dict[int, Place] = {}
atexit.register(known.clear)


class Watch:
    """Watches the libraries' containers over one snapshot."""

    def __init__(self, program: Program) -> None:
        plain = (place for place in ledger.places if type(place.live) in (dict, list, set))
        self._places = {id(place.live): place for place in plain if _is_in_every_import(place)}
        for namespace in program.globals.values():
            direct = self._places.keys() & set(map(id, namespace.values()))
            known.update({key: self._places[key] for key in direct})

    def any_copied(self, release_memo: Callable[[], None]) -> bool:
        """Whether the pickle has a copy of one. If so it is now known, for the next attempt."""
        places = [place for key, place in self._places.items() if key not in known]
        containers = [place.live for place in places]
        before = list(map(sys.getrefcount, containers))
        release_memo()
        after = list(map(sys.getrefcount, containers))
        copied = [p for p, was, now in zip(places, before, after, strict=True) if was > now]
        known.update({id(place.live): place for place in copied})
        return bool(copied)


def _is_in_every_import(place: Place) -> bool:
    if place.holds_attributes:
        return len(place.path) == 1
    return place.exact or not index.may_be_replaced(place.path)
