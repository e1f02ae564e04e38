"""The parent's list of idle DataLoader workers, which `reusable_worker` has reset for reuse.

A `Popen` calls `keep` when such a worker reports a clean end, and `wake` for the next start. Such a
worker's *job* is one start: an epoch of one loader.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import Protocol, TypeVar, cast

from .. import _state
from .._compat import pools
from . import bootstrap
from .starting import Start

_SETTING = "SPAWNSAFE_REUSE"
REUSED = "in a process that is used again"
EXIT_SECONDS = 2  # The longest wait for a dismissed worker.
_IDLE_SECONDS = 60.0
_WorkerT = TypeVar("_WorkerT", bound="IdleWorker")

# Each idle worker, oldest first, with the time at which it is to be dismissed.
_idle: dict[IdleWorker, float] = _state.container({}, _state.AFTER_FORK)
_exiting: list[IdleWorker] = _state.container([], _state.AFTER_FORK)  # Dismissed, not yet reaped.
_lock = _state.Lock()


class IdleWorker(Protocol):
    """The parent's handle on a process that runs a `ReusableWorker`."""

    key: object  # From `key_for`.

    def dismiss(self) -> None:
        """Close the worker's job channel, which makes it exit."""

    def is_gone(self, *, wait: bool = False) -> bool:
        """Whether the process has ended. If so, it has been reaped."""


def key_for(start: Start, installation: bootstrap.Installation) -> object | None:
    """Return the key of the idle workers that suit a start, or None if reuse is ruled out."""
    if _why_not_reusable(start, installation) is not None:
        return None
    return installation.method, start.shared.startup_key


def _why_not_reusable(start: Start, installation: bootstrap.Installation) -> str | None:
    if start.worker_type != pools.LOADER:
        return "only a DataLoader's workers are used again"
    setting = os.environ.get(_SETTING) or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"{_SETTING} is {setting!r}: set it to 0 for new workers each epoch, or 1")
    if setting == "0":
        _dismiss_all()
        return f"{_SETTING} is 0"
    if start.bare and sys.platform == "win32":
        return "the program knows descriptors by their numbers"
    return "it may have workers of its own" if installation.has_children else None


def why_new(start: Start, installation: bootstrap.Installation) -> str:
    """Return the `Popen.how_started` of a worker that is a new interpreter."""
    reason = _why_not_reusable(start, installation) or "no idle worker has this environment"
    return f"as a new interpreter, since {reason}"


def wake(key: object, send_job: Callable[[_WorkerT], None]) -> _WorkerT | None:
    """Return an idle worker with this key for which `send_job` has succeeded, or None."""
    while True:
        with _lock:
            if not _idle:
                return None
            worker = cast("_WorkerT", next(iter(_idle)))
            del _idle[worker]
        try:
            if worker.key == key:  # If not, dismiss it: its key is unlikely to come back.
                send_job(worker)
                return worker
        except (OSError, EOFError):  # The worker was killed.
            pass
        except BaseException:
            dismiss(worker)
            raise
        dismiss(worker)


def keep(worker: IdleWorker) -> None:
    with _lock:
        _idle[worker] = monotonic() + _IDLE_SECONDS
    _state.repeat_periodically(_expire)


def dismiss(worker: IdleWorker) -> None:
    """Make a worker exit, and have it reaped later."""
    worker.dismiss()
    with _lock:
        _exiting.append(worker)
    _state.repeat_periodically(_expire)


@_state.on(_state.AT_EXIT)
@_state.on(_state.ON_CELL_INTERRUPT)
def _dismiss_all() -> None:
    with _lock:
        workers = [*_exiting, *_idle]
        _idle.clear()
        _exiting.clear()
    for worker in workers:
        worker.dismiss()
    for worker in workers:
        worker.is_gone(wait=True)


def _expire() -> bool:
    """Dismiss the workers that have idled too long, reap, and say whether any worker is left."""
    with _lock:
        for worker in [worker for worker, deadline in _idle.items() if deadline <= monotonic()]:
            del _idle[worker]
            _exiting.append(worker)
            worker.dismiss()
        _exiting[:] = [worker for worker in _exiting if not worker.is_gone()]
        return bool(_idle or _exiting)
