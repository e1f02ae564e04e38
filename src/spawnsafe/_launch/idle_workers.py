"""The parent's list of *idle workers*: processes that have their libraries, and wait for a start.

There are two kinds. `prestarting` makes those that have run nothing yet. `reusable_worker` resets a
DataLoader's worker after its epoch. A `Popen` calls `keep` for either, and `wake` for the next
start, which is that worker's *job*.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import Protocol, TypeVar, cast

from .. import _state
from .._compat import memory_usage, pools
from .._compat.records import NamedTuple
from . import bootstrap
from .starting import Start

REUSE_VARIABLE, IDLE_VARIABLE = "SPAWNSAFE_REUSE", "SPAWNSAFE_IDLE_SECONDS"
EXIT_SECONDS = 2  # The longest wait for a dismissed worker.
_SHORTEST_LIMIT, _LONGEST_LIMIT = 60.0, 3600.0  # Seconds for which a worker may be idle.
LEAST_FREE_BYTES = 256 << 20  # With less memory available, no worker is kept.
_WorkerT = TypeVar("_WorkerT", bound="IdleWorker")

# Each idle worker, oldest first, with the time at which it is to be dismissed.
_idle: dict[IdleWorker, float] = _state.container({}, _state.AFTER_FORK)
_exiting: list[IdleWorker] = _state.container([], _state.AFTER_FORK)  # Dismissed, not yet reaped.
_lock = _state.Lock()
# The variables at the last start of a loader's worker.
_environment: _state.Value[dict[str, str] | None] = _state.Value(None)
# The longest time, in seconds, from the end of a pool's or loader's workers to the next start.
longest_pause = _state.Value(0.0, _state.AFTER_FORK)


class Key(NamedTuple):
    """What a start and an idle worker must have in common."""

    is_reusable: bool
    is_bare: bool  # Whether it is for a `Process` that belongs to no pool or DataLoader.
    has_children: bool
    environment: object  # The start method given to `install()`, and the `startup_key`.

    @classmethod
    def of(
        cls, worker_type: str | None, installation: bootstrap.Installation, startup: object
    ) -> Key:
        is_reusable = worker_type == pools.LOADER and not installation.has_children
        environment = (installation.method, startup)
        return cls(is_reusable, worker_type is None, installation.has_children, environment)


class IdleWorker(Protocol):
    """The parent's handle on a process that waits for a job."""

    key: Key
    has_run: bool

    def dismiss(self) -> None:
        """Make the worker exit. One that has run nothing is killed, as it may be importing."""

    def is_gone(self, *, wait: bool = False) -> bool:
        """Whether the process has ended. If so, it has been reaped."""


def is_allowed() -> bool:
    """Whether the settings let any process be idle. Raises ValueError for a bad one."""
    setting = os.environ.get(REUSE_VARIABLE) or "1"
    if setting not in ("0", "1"):
        raise ValueError(
            f"{REUSE_VARIABLE} is {setting!r}: set it to 0 for new workers each epoch, or 1"
        )
    return idle_limit() > 0 and setting == "1"


def idle_limit() -> float:
    """Return the seconds for which a process may be idle. The limit grows with the pauses seen."""
    setting = os.environ.get(IDLE_VARIABLE)
    if not setting:
        return min(max(_SHORTEST_LIMIT, 2 * longest_pause.value), _LONGEST_LIMIT)
    if not setting.replace(".", "", 1).isdecimal():
        raise ValueError(f"{IDLE_VARIABLE} is {setting!r}: set it to a number of seconds, like 300")
    return float(setting)


def key_for(start: Start, installation: bootstrap.Installation) -> Key | None:
    """Return the key of the idle workers that suit a start, or None if it needs a new process."""
    if _why_none_suits(start) is not None:
        return None
    key = Key.of(start.worker_type, installation, start.shared.startup_key)
    if key.is_reusable:
        _dismiss_used_unless(start.process_environment.environment)
    return key


def _dismiss_used_unless(environment: dict[str, str]) -> None:
    """A library that a worker has imported by itself keeps the variables that it read then."""
    environment = {name: value for name, value in environment.items() if name != IDLE_VARIABLE}
    with _lock:
        if _environment.value != environment:
            for worker in [worker for worker in _idle if worker.has_run]:
                dismiss(worker)
        _environment.value = environment


def _why_none_suits(start: Start) -> str | None:
    if not is_allowed():
        _dismiss_all()
        return f"{REUSE_VARIABLE if idle_limit() else IDLE_VARIABLE} is 0"
    if start.bare and sys.platform == "win32":
        return "the program knows descriptors by their numbers"
    return None


def why_new(start: Start) -> str:
    """Return the `Popen.how_started` of a worker that is a new interpreter."""
    reason = _why_none_suits(start) or "no idle worker has this environment"
    return f"as a new interpreter, since {reason}"


def how_woken(worker: IdleWorker) -> str:
    """Return the `Popen.how_started` of a worker that was idle."""
    return bootstrap.USED_AGAIN if worker.has_run else bootstrap.STARTED_AHEAD


def count(key: Key) -> int:
    """Return how many idle workers have a key. Dismiss those whose environment is outdated."""
    with _lock:
        for worker in [worker for worker in _idle if worker.key.environment != key.environment]:
            dismiss(worker)
        return sum(worker.key == key for worker in _idle)


def dismiss_surplus(key: Key, wanted: int) -> None:
    """Dismiss workers that have run nothing, until no more than `wanted` have this key."""
    with _lock:
        surplus = max(0, count(key) - wanted)
        for worker in [each for each in _idle if each.key == key and not each.has_run][:surplus]:
            dismiss(worker)


def wake(key: Key, send_job: Callable[[_WorkerT], None]) -> _WorkerT | None:
    """Return an idle worker with this key for which `send_job` has succeeded, or None."""
    while True:
        with _lock:
            if not count(key):
                return None
            suitable = (worker for worker in _idle if worker.key == key)
            worker = cast("_WorkerT", max(suitable, key=lambda each: each.has_run))  # It is ready.
            del _idle[worker]
        try:
            send_job(worker)
            return worker
        except (OSError, EOFError):  # The worker was killed.
            dismiss(worker)
        except BaseException:
            dismiss(worker)
            raise


def keep(worker: IdleWorker) -> None:
    try:
        limit = idle_limit()
    except ValueError:  # The next start reports that.
        limit = 0
    with _lock:
        _idle[worker] = monotonic() + limit
    _state.repeat_periodically(_expire)


def dismiss(worker: IdleWorker) -> None:
    """Make a worker exit, whether it is listed as idle or not, and have it reaped later."""
    with _lock:
        _idle.pop(worker, None)
        worker.dismiss()
        _exiting.append(worker)
    _state.repeat_periodically(_expire)


@_state.on(_state.AT_EXIT)
@_state.on(_state.ON_CELL_INTERRUPT)
def _dismiss_all() -> None:
    with _lock:
        workers = [*_exiting, *_idle]
        for worker in _idle:
            worker.dismiss()
        _idle.clear()
        _exiting.clear()
    for worker in workers:
        worker.is_gone(wait=True)


def _expire() -> bool:
    """Dismiss workers that have idled too long, or all if memory is short. Say if any is left."""
    is_short = bool(_idle) and memory_usage.available_bytes() < LEAST_FREE_BYTES
    with _lock:
        for worker in [w for w, deadline in _idle.items() if is_short or deadline <= monotonic()]:
            dismiss(worker)
        _exiting[:] = [worker for worker in _exiting if not worker.is_gone()]
        return bool(_idle or _exiting)
