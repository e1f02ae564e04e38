"""Tells a DataLoader of the death of a worker that the template has forked.

torch learns of it from SIGCHLD, which only a true parent gets. It would otherwise name no signal,
and wait for ever for a batch that was half written.
"""

from __future__ import annotations

import weakref
from time import monotonic
from typing import Any

from .._cpython import pools
from .._errors import WorkerLostError
from . import endings
from .inlet import Inlet

_TICK = 0.25


class Lookout:
    """Reads one loader's queue of batches."""

    def __init__(self, batches: Any) -> None:
        self.workers: weakref.WeakSet[Any] = weakref.WeakSet()  # Their `Popen`s.
        self._reader = pools.ends_of(batches).reader
        self._inlet = Inlet(self._reader, read_ahead=False)
        pools.take_over_reading(batches, self._poll, self._receive)

    def _raise_for_the_dead(self) -> bool:
        for popen in list(self.workers):
            if code := popen.poll():
                raise WorkerLostError(endings.death(popen.pid, code, ""))
        return False

    def _poll(self, timeout: float = 0.0) -> bool:
        deadline = monotonic() + timeout
        while not self._reader.poll(max(0, min(_TICK, deadline - monotonic()))):
            if monotonic() >= deadline:
                return False
            self._raise_for_the_dead()
        return True

    def _receive(self) -> Any:
        while (message := self._inlet.receive(self._raise_for_the_dead)) is None:
            self._poll(_TICK)
        return message
