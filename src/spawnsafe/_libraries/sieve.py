"""Narrows the ledger's thousands of places down to those that may have changed."""

from __future__ import annotations

import itertools
import operator
from types import MappingProxyType

from .._cpython import layout, versions
from .places import Place


class Sieve:
    """Remembers the version of each place's dict from when it was last found unchanged."""

    def __init__(self) -> None:
        self._places: list[Place] = []
        self._versioned: list[int] = []  # Indexes, as are the two sets.
        self._slots: list[int] = []
        self._versions: list[int] = []
        self._unversioned: set[int] = set()
        self._suspects: set[int] = set()

    def suspects(self, places: list[Place]) -> list[Place]:
        """Return, in order, those of the places that must be compared with their record."""
        if not versions.are_kept():
            return places[:]
        for at, place in enumerate(places[len(self._places) :], len(self._places)):
            self._places.append(place)
            self._suspects.add(at)
            live, is_instance = place.live, place.holds_attributes and len(place.path) > 1
            if type(live) is MappingProxyType:
                self._watch(at, versions.slot_of(layout.proxied_mapping(live)))
            elif issubclass(type(live), dict) and (versions.COVER_INSTANCES or not is_instance):
                self._watch(at, versions.slot_of(live))
            else:
                self._unversioned.add(at)
        now = versions.read(self._slots)
        differences = map(operator.ne, self._versions, now)
        self._suspects.update(itertools.compress(self._versioned, differences))
        self._versions = now
        return [places[at] for at in sorted(self._suspects | self._unversioned)]

    def _watch(self, at: int, slot: int) -> None:
        self._versioned.append(at)
        self._slots.append(slot)

    def still_suspect(self, changed: list[Place]) -> None:
        """Clear the other suspects, until their versions change."""
        kept = set(map(id, changed))
        self._suspects = {at for at in self._suspects if id(self._places[at]) in kept}
