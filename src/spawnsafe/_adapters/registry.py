"""The table in which each adapter registers how to carry its library's settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat.records import NamedTuple

# Notes how things are, and returns the function that makes them so again.
Mark = Callable[[], Callable[[], object]]


class Adapter(NamedTuple):
    """Captures in the parent, and restores in a worker, state that a library keeps behind calls."""

    library: str
    capture: Callable[[], Any]
    restore: Callable[[Any], object]
    mark: Mark | None  # Needed where restoring an earlier state does not undo a later one.


built_in: list[Adapter] = _state.own([])


def register(
    library: str,
    capture: Callable[[], Any],
    restore: Callable[[Any], object],
    mark: Mark | None = None,
) -> None:
    """Add one of our own adapters."""
    built_in.append(Adapter(library, capture, restore, mark))
