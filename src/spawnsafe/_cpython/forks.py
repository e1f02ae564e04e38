"""Keeps a real fork apart from what our threads do that a child could not finish."""

from __future__ import annotations

import _thread
import os
import sys


class Lock:
    """A reentrant lock that a forked child finds free."""

    def __init__(self) -> None:
        self._renew()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = _thread.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        if self._lock._is_owned():  # type: ignore[attr-defined]  # In a child, it is a new one.
            self._lock.release()


forking = Lock()  # Held while multiprocessing forks.
