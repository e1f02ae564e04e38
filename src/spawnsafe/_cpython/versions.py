"""Tells which of many dicts have changed, without looking into them.

Up to Python 3.13, a dict holds a number that grows whenever it changes.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any

COVER_INSTANCES = sys.version_info < (3, 13)  # Later, attributes can be stored past a `__dict__`.
_SIZE = 8
_OFFSET = object.__basicsize__ + _SIZE  # It follows the count of items.


def slot_of(mapping: dict[Any, Any]) -> int:
    """Return where a dict keeps its number. The caller must keep the dict alive."""
    return (id(mapping) + _OFFSET) // _SIZE - 1  # A view cannot begin at address 0.


def read(slots: Iterable[int]) -> list[int]:
    """Return the numbers in some slots. Needs `are_kept()`."""
    return list(map(_memory().__getitem__, slots))


@functools.cache
def _memory() -> memoryview:
    from . import peek  # Late, since a program without workers never gets here.

    return peek.memory_at(_SIZE, sys.maxsize // _SIZE * _SIZE).cast("Q")


@functools.cache
def are_kept() -> bool:
    """Whether this interpreter's dicts have such a number, for each way in which they change."""
    if sys.maxsize < 2**32 or sys.version_info >= (3, 14) or "t" in getattr(sys, "abiflags", ""):
        return False
    probe: dict[str, object] = {}
    ways = ("a = 1", "a = 2", "global a; a = 3", "globals().update(a=4)", "del a")
    seen = []
    for way in (*ways, "globals().setdefault('a')", "globals().popitem()", "globals().clear()"):
        exec(way, probe)
        seen += read([slot_of(probe)])
    return seen == sorted(set(seen))
