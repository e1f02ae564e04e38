"""Finds what a library holds as "current" for this thread, such as click's or Flask's context.

Such an object can lead to the whole program, so it travels only if the user's code names something
by which the library hands it out. Plain values always do, through an adapter.
"""

from __future__ import annotations

import contextvars
import sys
from types import FunctionType
from typing import Any

from .._adapters.threads import values_of
from .._cpython import bytecode
from .._libraries import index
from .._libraries.frameworks import FRAMEWORKS
from .._libraries.places import Place
from .._pickling import graph
from .changes import is_machinery

_MOST_PARTS = 12


def find(named: frozenset[str]) -> list[tuple[str, Any, Any]]:
    """Return each one's library, the path to its holder, and what that holds."""
    held: list[tuple[Any, Any]] = [(one, values_of(one).copy()) for one in index.thread_locals]
    held += (item for item in contextvars.copy_context().items() if id(item[0]) in index.entries)
    found = []
    for holder, value in held:
        place = index.entries[id(holder)]
        key, top = index.key_in(place, holder), place.path[0].partition(".")[0]
        if top in FRAMEWORKS or top in sys.stdlib_module_names or is_machinery(place):
            continue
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
