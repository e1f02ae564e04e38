"""Pauses the garbage collector, and searches its list of objects."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Iterable, Iterator
from typing import Any


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Pause the collector, which would walk a growing pile of new objects many times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def of_types(objects: list[Any], kinds: Iterable[object]) -> list[Any]:
    """Return the objects of exactly these types. C code does it all, so millions are no trouble."""
    wanted = set(map(id, kinds))
    return list(itertools.compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))
