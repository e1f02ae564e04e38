"""Waits until descriptors can be read, on POSIX, even once eventlet has removed `select.poll`."""

from __future__ import annotations

import select
import sys
from typing import Any


def poller_for(*descriptors: Any) -> Any:
    """Return a `select.poll` object, or one like it, that watches some descriptors."""
    if sys.platform == "win32" or not hasattr(select, "poll"):
        return _Selector(descriptors)
    else:
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLIN)
        return poller


class _Selector:
    def __init__(self, descriptors: tuple[Any, ...]) -> None:
        self._descriptors = descriptors

    def poll(self, milliseconds: float | None = None) -> list[tuple[Any, int]]:
        seconds = None if milliseconds is None else milliseconds / 1000
        return [(ready, 1) for ready in select.select(self._descriptors, (), (), seconds)[0]]
