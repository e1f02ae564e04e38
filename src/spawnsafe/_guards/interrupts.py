"""Ends an executor's workers after Ctrl-C. They survive it, and the way out would wait for them."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .._cpython import executors

_POLLS, _PAUSE, _DEEPEST = 100, 0.05, 8
# Whether workers are left to hear an interrupt themselves. In a notebook they may not.
waits_for_tasks = True


class Interrupts:
    """Watches for one executor."""

    def __init__(self, executor: Callable[[], Any], processes: dict[int, Any]) -> None:
        self._executor = executor
        self._processes = processes
        self._is_watching = False
        self._earlier = id(_in_main_thread())  # The executor may be a part of answering that one.

    def note_interrupted_task(self) -> None:
        """The main thread may take a moment to get to the executor's shutdown."""
        if not self.end_workers_if_leaving() and not self._is_watching:
            with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
                _thread.start_new_thread(self._watch, ())
                self._is_watching = True

    def _watch(self) -> None:
        for _ in range(_POLLS):
            time.sleep(_PAUSE)
            if self.end_workers_if_leaving():
                break
        self._is_watching = False

    def end_workers_if_leaving(self) -> bool:
        """Do so if the executor is being shut down on account of an interrupt, and say whether."""
        error = _in_main_thread() if executors.is_shutting_down(self._executor()) else None
        if error is None or id(error) == self._earlier:
            return False
        for process in list(self._processes.values()):
            process.terminate()
        return True


def _in_main_thread() -> KeyboardInterrupt | None:
    """Return the interrupt that the main thread is handling, or with which the program ends."""
    error: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = error[1] if type(error) is tuple else error
    for _ in range(_DEEPEST):  # On its way out, the thread may be handling another error just now.
        if error is not None and not isinstance(error, KeyboardInterrupt):
            error = error.__context__ or error
    if error is None and executors.is_exiting() and not hasattr(sys, "ps1"):
        error = getattr(sys, "last_value", None)
    return error if isinstance(error, KeyboardInterrupt) else None
