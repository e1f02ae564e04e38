"""What lasts as long as a worker's snapshot does. Only a worker that is used again sees it end."""

from __future__ import annotations

import os
from collections.abc import Callable

# Objects that must not be finalised or freed until then.
kept: list[object] = []
# Descriptors that belong to an object which never closes its own.
descriptors: list[int] = []
_endings: list[Callable[[], object]] = [kept.clear]


def at_end(callback: Callable[[], object]) -> Callable[[], object]:
    """Have a function called each time that a worker drops a snapshot."""
    _endings.append(callback)
    return callback


def end() -> None:
    """Let go of all that spawnsafe itself holds of the snapshot."""
    for callback in _endings:
        callback()
    while descriptors:
        os.close(descriptors.pop())
