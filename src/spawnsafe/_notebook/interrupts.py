"""Stops the workers when a notebook's cell is interrupted.

An interrupted script ends, and takes its workers along. A kernel lives on, so its workers would go
on with their tasks. `_supervision.attach` calls `stop_on_interrupt` in the kernel at each start.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
import traceback
from typing import Any
from weakref import WeakSet

from .. import _state
from .._compat import mp, pools
from .._errors import WorkerLostError
from .._supervision import executor_guard

_GRACE = 0.5  # Seconds for a process that got the interrupt itself to clean up.
_pools_and_executors: WeakSet[Any] = _state.container(WeakSet())
_cell_processes: WeakSet[Any] = _state.container(WeakSet())  # Started by this cell, in no pool.


def stop_on_interrupt(shell: Any, process: Any) -> None:
    """Arrange for an interrupt to stop a process that is about to start, or its pool."""
    if not mp.has_stock_launcher(process) or pools.is_manager_server(process):
        return
    if _after_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _after_cell)
    executor_guard.waits_for_tasks.value = False
    if sys.platform == "win32":
        _patch_windows_poller()
    pools.tie_to_parent(process)
    if pools.worker_type_of(process) in (pools.POOL, pools.EXECUTOR):
        owner = pools.owner_of(mp.call_of(process)[1][0])
        if owner is not None:
            _pools_and_executors.add(owner)
    elif threading.current_thread() is threading.main_thread():
        _cell_processes.add(process)


def _after_cell(result: Any) -> None:
    error, seen = getattr(result, "error_in_exec", None), set()
    # Lightning, for one, answers an interrupt with another exception.
    while error is not None and not isinstance(error, KeyboardInterrupt) and id(error) not in seen:
        seen.add(id(error))
        error = error.__context__
    if isinstance(error, KeyboardInterrupt):
        _stop_workers()
    _cell_processes.clear()


def _stop_workers() -> None:
    for owner in list(_pools_and_executors):
        if pools.is_pool(owner):
            pools.abort_pool(owner, WorkerLostError("The pool was terminated by an interrupt."))
        else:
            pools.abort_executor(owner)
    deadline = time.monotonic() + (0 if sys.platform == "win32" else _GRACE)
    for process in list(_cell_processes):
        mp.stop_process(process, max(0, deadline - time.monotonic()))
    _state.ON_CELL_INTERRUPT.fire()


@functools.cache
def _patch_windows_poller() -> None:
    """On Windows, ipykernel calls `interrupt_main`, which cannot break a wait for a worker."""
    poller = sys.modules.get("ipykernel.parentpoller")
    if poller is not None:
        poller.interrupt_main = _interrupt_on_windows  # type: ignore[attr-defined]


def _interrupt_on_windows() -> None:
    """Interrupt the main thread. If it stays in a wait for a worker, end the workers from here."""
    if sys.platform == "win32":
        from .._compat import windows

        stuck_frame = windows.interrupt_and_wait(_GRACE)
        if stuck_frame is not None:
            try:
                mp.end_joined_process(stuck_frame)
                _stop_workers()
            except Exception:  # ipykernel's poller thread must live to handle the next interrupt.
                traceback.print_exc()
