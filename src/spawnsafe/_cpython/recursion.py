"""Keeps the C pickler from overflowing the stack, where the program has raised the limit."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

_SAFE_DEPTH = 2000 if sys.platform != "linux" else 10_000


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """From Python 3.12 C code has a limit of its own, and this does nothing."""
    limit = sys.getrecursionlimit()
    if sys.version_info >= (3, 12) or limit <= _SAFE_DEPTH:
        yield
        return
    sys.setrecursionlimit(min(limit, _deepest_thread() + _SAFE_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _deepest_thread() -> int:
    import traceback

    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return 2 * max(sum(1 for _ in stack) for stack in stacks)  # Calls through C count too.
