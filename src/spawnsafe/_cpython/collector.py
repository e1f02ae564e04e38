"""Pauses the garbage collector, and searches its list of objects."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

_is_paused = False


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Pause the collector, which would walk a growing pile of new objects many times."""
    global _is_paused
    was_on = gc.isenabled()
    gc.disable()
    _is_paused |= was_on
    try:
        yield
    finally:
        if was_on:
            _is_paused = False
            gc.enable()


def is_enabled() -> bool:
    """Whether the program has the collector on, whatever `paused` has done."""
    return _is_paused or gc.isenabled()


def of_types(objects: list[Any], kinds: Iterable[object]) -> list[Any]:
    """Return the objects of exactly these types. C code does it all, so millions are no trouble."""
    wanted = set(map(id, kinds))
    return list(itertools.compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))
