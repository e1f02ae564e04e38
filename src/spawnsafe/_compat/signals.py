"""Reads the program's signal handlers, and puts off their calls while the parent starts a worker.

A fork is one step, so a handler runs before it or after it. A start takes much longer. A handler
that ran in the middle could change what is being copied, and its exception, such as a timeout's,
could be taken for the failure of whatever was being pickled.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from time import monotonic
from types import FrameType
from typing import Any

_signal: Any = importlib.import_module("_signal")  # `signal` without its slow conversions to enums.
_SIGNALS = _signal.valid_signals()
_LONGEST_DELAY = 5  # Seconds. A signal that comes so long after another is no longer put off.
_SIGACTION_BYTES = 256  # Room for a `struct sigaction` on any system.
Handler = Callable[[int, FrameType | None], object]


def handlers() -> dict[int, Any]:
    """Return each signal's handler: a callable, None, or the number of SIG_DFL or SIG_IGN."""
    present = ((number, _signal.getsignal(number)) for number in _SIGNALS)
    return {number: h.handler if type(h) is _DeferringHandler else h for number, h in present}


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Call the handlers of the signals that arrive in a block only once that block has ended.

    Ctrl-C still acts at once, unless the program handles it: no `except Exception` can catch it.
    """
    with contextlib.ExitStack() as calls, contextlib.ExitStack() as restores:
        deferral = _Deferral(calls)
        restores.callback(setattr, deferral, "is_over", True)
        for number in _SIGNALS:
            handler = _signal.getsignal(number)
            is_deferred = type(handler) is _DeferringHandler and not handler.deferral.is_over
            if callable(handler) and handler is not _signal.default_int_handler and not is_deferred:
                deferring = _DeferringHandler(handler, deferral)
                for _ in range(2):  # A handler that is back already may interrupt the first call.
                    restores.callback(_replace, number, deferring, handler)
                _replace(number, handler, deferring)
        yield


class _Deferral:
    """The signals that have arrived in one `deferred` block."""

    def __init__(self, at_end: contextlib.ExitStack) -> None:
        self.is_over = False
        self._pending: list[tuple[Handler, int]] = []
        self._deadline = float("inf")
        self._at_end = at_end
        at_end.callback(self._call_pending)

    def add(self, handler: Handler, number: int) -> None:
        self._pending.append((handler, number))
        self._deadline = min(self._deadline, monotonic() + _LONGEST_DELAY)
        if monotonic() > self._deadline:  # The start may be stuck, and must not ignore SIGTERM.
            try:
                self._call_pending()
            except Exception as error:
                self._at_end.callback(_raise, error)  # In case the interrupted code catches it.
                raise

    def _call_pending(self) -> None:
        pending, self._pending = self._pending, []
        with contextlib.ExitStack() as stack:  # Each is called, even if an earlier one raises.
            for handler, number in reversed(pending):
                stack.callback(handler, number, sys._getframe())


def _raise(error: Exception) -> None:
    raise error


class _DeferringHandler:
    def __init__(self, handler: Handler, deferral: _Deferral) -> None:
        self.handler = handler
        self.deferral = deferral

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.deferral.is_over:  # A handler that was set in the block may pass its signals on.
            self.handler(number, frame)
        else:
            self.deferral.add(self.handler, number)


def _replace(number: int, old: object, new: object) -> None:
    """Put one Python handler for another, and leave the system's action for the signal as it is.

    `signal.signal` alone would drop asyncio's SA_RESTART, and a handler that C code has set.
    """
    import ctypes

    if _signal.getsignal(number) is not old:
        return
    sigaction, action = _sigaction(), ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(number, None, action)
    may_have_changed = True
    try:
        _signal.signal(number, new)
    except ValueError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next:  # It is from a handler.
            raise
        may_have_changed = False  # This is not the main thread, so it runs no handlers.
    finally:
        if may_have_changed:
            sigaction(number, action, None)


@functools.cache
def _sigaction() -> Any:
    if sys.platform == "win32":
        return lambda *_: None
    else:
        import ctypes

        return ctypes.PyDLL(None).sigaction
