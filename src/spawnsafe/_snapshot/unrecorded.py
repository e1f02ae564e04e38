"""Finds library state that the ledger cannot record, and for which the user's code is the sign."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from types import FunctionType
from typing import Any

from .._adapters.threads import restore_libraries_values, values_of
from .._cpython import bytecode, layout
from .._libraries import index
from .._libraries.frameworks import FRAMEWORKS
from .._libraries.places import Place
from .._pickling import graph
from .patching import restore_generators, restore_slots
from .program import Vocabulary
from .signs import is_machinery
from .source import SEEDING

_MOST_PARTS = 12


def find(vocabulary: Vocabulary) -> list[tuple[str, Any, Any]]:
    """Return it as an adapter's: the library, how to restore it, and the state."""
    found = (
        (restore_libraries_values, _current_objects(vocabulary.named)),
        (restore_generators, _seeded_generators(vocabulary.named)),
        (restore_slots, _assigned_slots(vocabulary.assigned)),
    )
    return [("sys", restore, state) for restore, state in found if state]


def _is_in_package(place: Place) -> bool:
    top = place.path[0].partition(".")[0]
    return top not in FRAMEWORKS and top not in sys.stdlib_module_names and not is_machinery(place)


def _seeded_generators(named: frozenset[str]) -> list[tuple[Any, object]]:
    """Return the states of those, such as Faker's, that the code may have seeded.

    Any other may make ids, and be seeded anew by its library after a fork.
    """
    generators: list[Any] = index.generators if any(map(SEEDING.search, named)) else []
    paths = ((index.path_of(generator, lambda _: False), generator) for generator in generators)
    return [(p, one.getstate()) for p, one in paths if p and p[0].partition(".")[0] in named]


def _assigned_slots(assigned: frozenset[str]) -> list[tuple[Any, str, object]]:
    """Return the plain settings, such as those of `networkx.config`, that the code assigns."""
    found = []
    for holder in index.slotted:
        place = index.entries[id(holder)]
        for slot in layout.own_slots(type(holder)):
            if slot.__name__ in assigned and slot.__name__[0] != "_" and _is_in_package(place):
                with contextlib.suppress(AttributeError):  # It is empty.
                    key, value = index.key_in(place, holder), slot.__get__(holder)
                    if key and graph.is_plain(value):
                        found.append(((*place.path, key), slot.__name__, value))
    return found


def _current_objects(named: frozenset[str]) -> list[tuple[str, Any, Any]]:
    """Return what libraries hold for this thread, such as click's or Flask's context.

    That can lead to the whole program, so it travels only if the code names something by which
    the library hands it out. Plain values always do, through an adapter.
    """
    held: list[tuple[Any, Any]] = [(one, values_of(one).copy()) for one in index.thread_locals]
    held += (item for item in contextvars.copy_context().items() if id(item[0]) in index.entries)
    found = []
    for holder, value in held:
        place = index.entries[id(holder)]
        key = _is_in_package(place) and index.key_in(place, holder)
        if key and not graph.is_plain(value) and _is_handed_out(place, key, holder, named):
            found.append((place.path[0], (*place.path, key), value))
    return found


def _is_handed_out(place: Place, key: str, holder: object, named: frozenset[str]) -> bool:
    for name in named.intersection(place.live):
        value = place.live[name]
        if type(value) is FunctionType:
            if key in bytecode.names(value.__code__):
                return True
        elif not index.is_definition(value):
            parts = graph.nearby([value], lambda part: issubclass(type(part), type), _MOST_PARTS)
            if any(part is holder for _, part in parts):
                return True
    return False
