"""Decides, in the parent, when to start processes ahead of need, so that their imports are done.

Such a process imports libraries and waits (see `prestarted_worker`). It has none of the program's
state, which comes with the snapshot at the real start. So a wrong guess here only costs time.
There are four occasions:

- the first start is about to compare the libraries with a fresh import (`for_first_start`);
- the program makes a DataLoader that has workers (`for_loader`);
- a worker ends, in a program that has been seen to start others after it (`Demand`);
- a DataLoader's batch has raised, so that a kept traceback may keep that epoch's workers.

`for_first_start` and `for_loader` are called inside `signals.deferred()`.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from .. import _state
from .._compat import memory_usage, mp, pools, signals
from .._libraries.import_replay import Import
from .._pickling import failed_calls
from .._snapshot import capture
from . import bootstrap, idle_workers, process_resources
from .idle_workers import IdleWorker, Key
from .start_messages import ImportsAhead
from .starting import Start

# A platform's function that starts one process, which makes the imports and then waits for a job.
StartIdle = Callable[[Key, bootstrap.Installation, ImportsAhead], IdleWorker]

_SHORTEST_PAUSE = 0.1  # Seconds. In less, an interpreter would not be up before it is wanted.
_MOST_BYTES_EACH = 2 << 30  # A worker's libraries take no more than this, or the parent's peak.

# By the type of worker, and whether it may have children.
_demands: dict[tuple[str | None, bool], Demand] = _state.container({}, _state.AFTER_FORK)
_lock = _state.Lock()


class Demand:
    """Counts the spawned workers of one type. A `Popen` calls `join` and `leave`."""

    def __init__(self, worker_type: str | None, start_idle: StartIdle) -> None:
        self._worker_type, self._start_idle = worker_type, start_idle
        self._running = self._peak = 0  # The peak is that since none was running.
        self._last_end: float | None = None  # None once a start has followed it.
        self._pause: float | None = None  # Seconds from an end to the next start, the last time.
        self._has_failed = False
        self._key: Key  # These three are those of the last start.
        self._installation: bootstrap.Installation
        self._imports: list[Import]

    @classmethod
    def join(
        cls, start: Start, key: Key, installation: bootstrap.Installation, start_idle: StartIdle
    ) -> Demand:
        with _lock:
            new = cls(start.worker_type, start_idle)
            self = _demands.setdefault((start.worker_type, key.has_children), new)
            self._key, self._installation = key, installation
            self._imports = start.snapshot.header.imports
            if self._last_end is not None:  # The snapshot counts: imports can run beside it.
                self._pause, self._last_end = monotonic() - self._last_end, None
                idle_workers.longest_pause.value = max(
                    idle_workers.longest_pause.value, self._pause
                )
            self._peak = max(self._peak, self._running + 1) if self._running else 1
            self._running += 1
            self._has_failed = False
        return self

    def leave(self) -> None:
        with _lock:
            self._running -= 1
            self._last_end = monotonic()
            wanted = self._peak - self._running
        if self._has_failed and not self._running:
            idle_workers.dismiss_surplus(self._key, wanted)
        if self._pause is not None and self._pause >= _SHORTEST_PAUSE:
            self._start_successors(wanted)
        elif self._pause is not None and self._peak < process_resources.count_cores():
            # With no pause, only a spare core can be used: for the start after the next.
            self._start_successors(wanted + (not self._key.is_reusable))

    def _start_successors(self, count: int) -> None:
        if idle_workers.count(self._key) < count:
            with signals.deferred(), contextlib.suppress(Exception):  # The real start reports it.
                if _may_prestart():
                    startup = process_resources.startup_key()
                    key = Key.of(self._worker_type, self._installation, startup)
                    ahead = ImportsAhead.of(self._imports)
                    _top_up(key, count, self._installation, ahead, self._start_idle)
                    # A pool's workers are reaped by two threads, which may both have got here.
                    idle_workers.dismiss_surplus(key, max(count, self._peak))


@_state.on(failed_calls.BATCH_FAILED)
def _replace_failed_loaders() -> None:
    demand = _demands.get((pools.LOADER, False))
    if demand is not None and not demand._has_failed:
        demand._has_failed = True
        demand._start_successors(demand._running)


def for_first_start(
    process: Any, method: str, installation: bootstrap.Installation, start_idle: StartIdle
) -> None:
    """Start the fork server, or the processes of a pool, for as many as there are cores."""
    worker_type = pools.worker_type_of(process)
    roots = [process, *(value for _, value in pools.target_and_arguments(process))]
    is_loader = worker_type == pools.LOADER
    if method == "forkserver":
        fork_server(installation, roots, fixed_code=is_loader)
    elif _may_prestart():
        owner = pools.starting_owner() if worker_type and not is_loader else None
        is_alone = owner is None or (worker_type == pools.EXECUTOR and pools.STARTS_ON_DEMAND)
        count = 1 if is_alone else min(pools.size_of(owner), process_resources.count_cores())
        key = Key.of(worker_type, installation, process_resources.startup_key())
        ahead = ImportsAhead.of(capture.likely_imports(roots, fixed_code=is_loader))
        _top_up(key, count, installation, ahead, start_idle)


def for_loader(
    loader: Any,
    parts: list[object],
    method: str,
    installation: bootstrap.Installation,
    start_idle: StartIdle,
) -> bool:
    """Start the processes, or the fork server, that a new DataLoader will need. Say if any was."""
    if not _may_prestart():
        return False
    if method == "forkserver":
        if not fork_server(installation, parts, fixed_code=True):
            return False
    else:
        key = Key.of(pools.LOADER, installation, process_resources.startup_key())
        # The workers of another loader will be idle by the time this one starts.
        demand = _demands.get((pools.LOADER, False))
        wanted = loader.num_workers - (demand._running if demand and demand._key == key else 0)
        if idle_workers.count(key) >= wanted:
            return False
        ahead = ImportsAhead.of(capture.likely_imports(parts, fixed_code=True))
        _top_up(key, wanted, installation, ahead, start_idle)
    mp.tracker_descriptors(mp.PACKAGES[0])  # The resource tracker is an interpreter too.
    return True


def fork_server(
    installation: bootstrap.Installation, roots: list[object], *, fixed_code: bool
) -> bool:
    """Start the fork server, with the imports that `roots` suggest. Say if it has been started."""
    if sys.platform == "win32":
        return False
    else:
        from . import forkserver_client

        if forkserver_client.is_running() or not (_may_prestart() and _affordable(1)):
            return False
        ahead = ImportsAhead.of(capture.likely_imports(roots, fixed_code=fixed_code))
        forkserver_client.prestart(installation, ahead, idle_workers.idle_limit())
        return True


def _may_prestart() -> bool:
    if mp.is_exiting() or sys.is_finalizing() or not mp.may_start_processes():
        return False
    # Windows cannot delete a process's current folder, which may be a temporary one.
    has_moved = sys.platform == "win32" and os.getcwd() != mp.first_folder()
    return not has_moved and idle_workers.is_allowed()


def _affordable(count: int) -> int:
    """Return how many of `count` processes the memory that is available has room for."""
    each = min(memory_usage.handles_and_memory()[1], _MOST_BYTES_EACH)
    spare = memory_usage.available_bytes() - 2 * idle_workers.LEAST_FREE_BYTES
    return max(0, min(count, spare // max(each, 1)))


def _top_up(
    key: Key,
    count: int,
    installation: bootstrap.Installation,
    ahead: ImportsAhead,
    start_idle: StartIdle,
) -> None:
    for _ in range(_affordable(count - idle_workers.count(key))):
        idle_workers.keep(start_idle(key, installation, ahead))
