"""Decides, in the parent, when to start processes ahead of need, so that their imports are done.

Such a process imports libraries and waits (see `prestarted_worker`). It has none of the program's
state, which comes with the snapshot at the real start. So a wrong guess here only costs time.
There are two occasions:

- the program makes a DataLoader that has workers (`for_loader`);
- a *round*, the workers that share one snapshot, has ended, and the program had paused between
  that round and the one before. It is then likely to pause, and start another (`Round`).
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from .. import _state
from .._compat import memory_usage, mp, pools, signals
from .._libraries import module_code
from .._libraries.import_replay import Import
from .._pickling.recipes import Handle
from .._snapshot import capture
from . import bootstrap, idle_workers, process_resources
from .idle_workers import IdleWorker, Key
from .start_messages import ImportsAhead
from .starting import SharedSnapshot, Start

# A platform's function that starts one process, which makes the imports and then waits for a job.
StartIdle = Callable[[Key, bootstrap.Installation, ImportsAhead], IdleWorker]

_SHORTEST_PAUSE = 0.1  # Seconds. In less, an interpreter would not be up before it is wanted.
_MOST_BYTES_EACH = 2 << 30  # A worker's libraries take no more than this, or the parent's peak.

_rounds: weakref.WeakKeyDictionary[SharedSnapshot, Round]
_rounds = _state.container(weakref.WeakKeyDictionary(), _state.AFTER_FORK)
_last_end: dict[str, float] = _state.container({}, _state.AFTER_FORK)  # By the type of worker.
_lock = _state.Lock()


class Round:
    """Counts the spawned workers that share a snapshot. A `Popen` calls `join` and `leave`."""

    def __init__(
        self, start: Start, key: Key, installation: bootstrap.Installation, start_idle: StartIdle
    ) -> None:
        self._worker_type = str(start.worker_type)
        self._key, self._installation, self._start_idle = key, installation, start_idle
        self._imports = start.snapshot.header.imports
        now = monotonic()  # The snapshot counts as part of the pause: imports can run beside it.
        self._pause = now - _last_end.get(self._worker_type, now)
        self._size = self._running = 0
        idle_workers.longest_pause.value = max(idle_workers.longest_pause.value, self._pause)

    @classmethod
    def join(
        cls, start: Start, key: Key, installation: bootstrap.Installation, start_idle: StartIdle
    ) -> Round:
        with _lock:
            if start.shared not in _rounds:
                _rounds[start.shared] = cls(start, key, installation, start_idle)
            joined = _rounds[start.shared]
            joined._size += 1
            joined._running += 1
        return joined

    def leave(self) -> None:
        with _lock:
            self._running -= 1
            if self._running:
                return
            _last_end[self._worker_type] = monotonic()
        is_short = idle_workers.count(self._key) < self._size
        if self._pause >= _SHORTEST_PAUSE and is_short:
            with signals.deferred(), contextlib.suppress(Exception):  # The real start reports it.
                if _may_prestart():
                    startup = process_resources.startup_key()
                    key = Key.of(self._worker_type, self._installation, startup)
                    ahead = ImportsAhead.of(self._imports)
                    _top_up(key, self._size, self._installation, ahead, self._start_idle)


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
        with _lock:  # The workers of another loader will be idle by the time this one starts.
            busy = sum(each._running for each in _rounds.values() if each._key == key)
        wanted = loader.num_workers - busy
        if idle_workers.count(key) >= wanted:
            return False
        with (
            signals.deferred(),
            _with_code(capture.likely_imports(parts, fixed_code=True)) as ahead,
        ):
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
        with signals.deferred():
            ahead = ImportsAhead.of(capture.likely_imports(roots, fixed_code=fixed_code))
            forkserver_client.prestart(installation, ahead, idle_workers.idle_limit())
        return True


@contextlib.contextmanager
def _with_code(imports: list[Import]) -> Iterator[ImportsAhead]:
    """Yield some imports along with their modules' code, where that has been recorded."""
    file = module_code.write(name for item in imports for name in (item.name, *item.brought))
    with file or contextlib.nullcontext():
        yield ImportsAhead.of(imports)._replace(code=Handle("fd", file.fileno()) if file else None)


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
