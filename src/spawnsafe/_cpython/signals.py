"""Reads all signal handlers at once, without the `signal` module's slow conversions to enums."""

from __future__ import annotations

import importlib
from typing import Any

_signal: Any = importlib.import_module("_signal")
_NUMBERS = _signal.valid_signals()


def handlers() -> dict[int, Any]:
    """Return each signal's handler: a callable, None, or the number of SIG_DFL or SIG_IGN."""
    return {number: _signal.getsignal(number) for number in _NUMBERS}
