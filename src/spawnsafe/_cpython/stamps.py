"""Tells quickly that none of many objects has changed, from words of their memory.

A stamp that is equal to an earlier one proves that. One that differs proves nothing, and the
caller then compares the objects themselves.
"""

from __future__ import annotations

import functools
import operator
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import peek
from .layout import WORD

Stamper = Callable[[], object]

# From 3.13, an attribute can be stored without the instance's `__dict__` noticing.
VERSIONS_COVER_INSTANCES = sys.version_info < (3, 13)
VERSION_OFFSET = object.__basicsize__ + WORD  # In a dict, it follows the count of items.
_ITEMS_OFFSET = object.__basicsize__ + WORD  # In a list, so does the address of the items.
_FEW = 16


@functools.cache
def _memory() -> memoryview:
    """Return all memory as words. A view cannot begin at address 0, so it begins one word later."""
    return peek.memory_at(WORD, sys.maxsize // WORD * WORD).cast("P")


def of_words(objects: Iterable[object], offsets: Iterable[int]) -> Stamper:
    """Return what reads the words at some offsets in objects, which the caller must keep alive."""
    starts = [id(obj) // WORD - 1 for obj in objects]
    places = [start + offset // WORD for offset in offsets for start in starts]
    # numpy reads scattered words several times faster. A program with many objects often has it.
    array = getattr(sys.modules.get("numpy._core._multiarray_umath"), "ndarray", None)
    if len(places) > _FEW and type(array) is type:
        memory = array(len(_memory()), "P", _memory())
        indexes = array(len(places), "p", struct.pack(f"{len(places)}n", *places))
        return lambda: memory[indexes].tobytes()
    return functools.partial(operator.itemgetter(*places), _memory()) if places else tuple


def addresses_in(objects: list[Any]) -> bytes:
    """Return the addresses of a list's items. Unlike the list, they keep nothing alive."""
    start = _memory()[(id(objects) + _ITEMS_OFFSET) // WORD - 1] // WORD - 1
    return _memory()[start : start + len(objects)].tobytes() if objects else b""


def offset_of(holder: object, part: object) -> int:
    """Return where an object keeps its pointer to a part."""
    offsets = range(object.__basicsize__, type(holder).__basicsize__, WORD)
    return next(at for at in offsets if of_words([holder], [at])() == id(part))


@functools.cache
def dicts_have_versions() -> bool:
    """Whether a dict holds a number that grows with each change, as it does up to Python 3.13."""
    if WORD < 8 or sys.version_info >= (3, 14) or "t" in getattr(sys, "abiflags", ""):
        return False
    probe: dict[str, object] = {}
    read: Any = of_words([probe], [VERSION_OFFSET])
    ways = ("a = 1", "a = 2", "global a; a = 3", "globals().update(a=4)", "del a")
    seen = []
    for way in (*ways, "globals().setdefault('a')", "globals().popitem()", "globals().clear()"):
        exec(way, probe)
        seen.append(read())
    return seen == sorted(set(seen))
