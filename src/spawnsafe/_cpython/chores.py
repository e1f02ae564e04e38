"""Runs chores about once a second, in a thread that exists only while there are some.

It is a bare thread, so the program's `threading.enumerate()` and its exit are not affected.
"""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Callable

_chores: set[Callable[[], bool]] = set()
_lock = _thread.RLock()
_running = False


def repeat(chore: Callable[[], bool]) -> None:
    """Call `chore()` from now on, until it answers that nothing is left to do."""
    global _running
    with _lock:
        _chores.add(chore)
        if not _running:
            try:
                _thread.start_new_thread(_work, ())
            except RuntimeError:  # The interpreter is ending, or is out of threads.
                return
            _running = True


def _work() -> None:
    global _running
    pause = _thread.allocate_lock()  # The program may have mocked time.sleep.
    pause.acquire()
    while True:
        pause.acquire(timeout=1)
        with _lock:
            due = list(_chores)
            _chores.clear()
        unfinished = [chore for chore in due if chore()]
        with _lock:
            _chores.update(unfinished)
            if not _chores:
                _running = False
                return


def _forget() -> None:
    global _lock, _running
    _chores.clear()
    _lock, _running = _thread.RLock(), False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)
