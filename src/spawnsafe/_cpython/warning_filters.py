"""Hides warnings for a while, and leaves no trace."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """Hide warnings about calls that we make, and the program does not.

    `catch_warnings` would also make every warning that the program has shown once show again.
    """
    filters: Any = warnings.filters
    entry = ("ignore", None, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters[:] = [other for other in filters if other is not entry]
