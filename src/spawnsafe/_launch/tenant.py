"""A DataLoader worker that outlives its epoch: it drops the snapshot, and waits for the next."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from .._cpython import reentry
from .._guards import lifeline
from .._pickling.arrival import Arrival
from .._snapshot import restore
from .._snapshot.eviction import Eviction, new_main
from .._snapshot.rollback import Baseline
from . import loader_exit
from .footprint import Footprint
from .orders import Orders
from .worker import Worker, leave


class Door(Protocol):
    """The way by which orders come."""

    def next_orders(self, parent_sentinel: int) -> tuple[Orders, list[Any], int]:
        """Report a clean end; return the next orders, their handles, and the parent's sentinel."""


class Tenant:
    """Stands where stock `spawn_main` expects a process object."""

    def __init__(self, door: Door, orders: Orders, handles: list[Any]) -> None:
        self._door = door
        self._first = (orders, handles)
        self._baseline = Baseline()
        self._footprint = Footprint()

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        code = 1
        try:
            orders, handles = self._first
            while True:
                code = 1
                life = _Life(orders, handles, self._note_libraries)
                with reentry.repeatable_bootstrap() as is_repeatable:
                    code = contextvars.copy_context().run(life.live, parent_sentinel)
                if code != 0 or not is_repeatable() or not self._move_out(life):
                    break
                interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
                orders, handles, parent_sentinel = self._door.next_orders(parent_sentinel)
                signal.signal(signal.SIGINT, interrupt)
        finally:
            leave(code)

    def _note_libraries(self, handles: list[Any]) -> None:
        """Record the state to come back to. None of the user's code is loaded just now."""
        self._footprint.accept_files(handles)
        if self._baseline.update():
            gc.freeze()
        new_main()  # What is frozen is never collected.

    def _move_out(self, life: _Life) -> bool:
        """Drop a snapshot; say whether this process is now as good as new."""
        lifeline.untie()
        if len(sys._current_frames()) > 1:  # The user's code may be running in that thread.
            return False
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
        eviction = Eviction()
        with eviction.under_way():
            loader_exit.forget_worker()
            reentry.forget_process()
            is_consistent = self._baseline.roll_back(life.preface)
            life.let_go()
        return is_consistent and eviction.is_complete() and not self._footprint.has_grown()


class _Life(Worker):
    def __init__(
        self, orders: Orders, handles: list[Any], note_libraries: Callable[[list[Any]], None]
    ) -> None:
        super().__init__(orders, handles)
        self._note_libraries = note_libraries

    def _restore(self, snapshot: Arrival) -> restore.Restoration:
        self.preface = snapshot.preface
        self._frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        self._note_libraries(self._handles)
        return restore.Restoration(snapshot, self._orders.surroundings.apply)

    def _before_run(self, process: Any) -> None:
        loader_exit.wind_down_at_exit(process)
        super()._before_run(process)

    def let_go(self) -> None:
        """Drop all, even from the frames that an exception in some import has kept alive."""
        for frame in self._frames:
            with contextlib.suppress(RuntimeError):  # It is still running.
                frame.clear()
        for holder in (*self._arrivals, self):  # These may be frozen, and so hide a cycle.
            vars(holder).clear()
