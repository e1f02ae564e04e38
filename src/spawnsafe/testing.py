"""An assertion for test suites, which needs no plugin and patches nothing."""

from __future__ import annotations

import sys as _sys
from typing import TypeVar as _TypeVar

__all__ = ["assert_spawn_safe"]

_T = _TypeVar("_T")


def assert_spawn_safe(obj: _T, *, timeout: float = 120.0) -> _T:
    """Send an object to a real child of stock spawn and back, and return the copy.

    Raises AssertionError, with each obstacle and its rewrite, if stock spawn could not do that
    within `timeout` seconds. The object is not changed.
    """
    __tracebackhide__ = True
    from ._api import variable_for
    from ._check.round_trip import round_trip

    copy, problem = round_trip(obj, variable_for(obj, _sys._getframe(1)), timeout)
    if problem is not None:
        raise AssertionError(problem)
    return copy  # type: ignore[no-any-return]
