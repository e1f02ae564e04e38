"""A DataLoader worker that outlives its epoch: it drops the snapshot, and waits for the next."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from .._cpython import imports, reentry
from .._guards import lifeline
from .._libraries import importing
from .._pickling.arrival import Arrival
from .._snapshot import observers, restore
from .._snapshot.eviction import Eviction, new_main
from .._snapshot.rollback import Baseline
from . import loader_exit
from .footprint import Footprint
from .orders import Orders
from .pid_use import PidUse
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
            self._pid_use = PidUse()
            imports.watch(importing.observe_setters)
            orders, handles = self._first
            while True:
                code = 1
                life = _Life(orders, handles, self._note_libraries, self._baseline)
                with reentry.repeatable_bootstrap() as is_repeatable:
                    code = contextvars.copy_context().run(life.live, parent_sentinel)
                if code != 0 or not is_repeatable():
                    break
                if (reason := self._move_out(life)) is not None:
                    observers.tell(f"worker {os.getpid()} is not used again: {reason}")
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

    def _move_out(self, life: _Life) -> str | None:
        """Drop a snapshot. Return why this process is not as good as new, if it is not."""
        lifeline.untie()
        if len(sys._current_frames()) > 1:
            return "a thread is still running in it"
        if self._pid_use.user is not None:
            return f"{self._pid_use.user} has used its pid"
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
        eviction = Eviction()
        if (reason := self._baseline.obstacle()) is not None:
            return reason
        with eviction.under_way():
            loader_exit.forget_worker()
            reentry.forget_process()
            self._baseline.roll_back()
            life.let_go()
        if not eviction.is_complete():
            return "a library still holds some of the program's objects"
        return "it has gained a file, a thread or memory" if self._footprint.has_grown() else None


class _Life(Worker):
    def __init__(
        self,
        orders: Orders,
        handles: list[Any],
        note_libraries: Callable[[list[Any]], None],
        baseline: Baseline,
    ) -> None:
        super().__init__(orders, handles)
        self._note_libraries = note_libraries
        self._baseline = baseline

    def _restore(self, snapshot: Arrival) -> restore.Restoration:
        self._frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        self._note_libraries(self._handles)
        return restore.Restoration(snapshot, self._orders.surroundings.apply)

    def _before_run(self, process: Any) -> None:
        self._baseline.note_inherited_calls()
        loader_exit.wind_down_at_exit(process)
        super()._before_run(process)

    def let_go(self) -> None:
        """Drop all, even from the frames that an exception in some import has kept alive."""
        for frame in self._frames:
            with contextlib.suppress(RuntimeError):  # It is still running.
                frame.clear()
        for holder in (*self._arrivals, self):  # These may be frozen, and so hide a cycle.
            vars(holder).clear()
