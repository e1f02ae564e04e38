"""Keeps DataLoader workers that have ended cleanly, to give them the next snapshot."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

from .. import _state
from .._compat import pools
from . import bootstrap
from .starting import Start

_SETTING = "SPAWNSAFE_REUSE"
REUSED = "in a process that is used again"
LONGEST_EXIT = 2  # Seconds.
_IDLE_SECONDS = 60.0


class IdleWorker(Protocol):
    """The parent's hold on a process that can be used again."""

    key: object

    def dismiss(self) -> None:
        """Let the process end."""

    def is_gone(self, *, wait: bool = False) -> bool:
        """Whether it has ended. If so, nothing is left of it."""


_idle: list[tuple[IdleWorker, float]] = _state.own(
    [], _state.AFTER_FORK
)  # With the time at which each is to be dismissed.
_leaving: list[IdleWorker] = _state.own([], _state.AFTER_FORK)
_lock = _state.Lock()


def key_for(start: Start, installation: bootstrap.Installation) -> object | None:
    """Return what a process must have in common with this start, or None if it needs a new one."""
    if _obstacle(start, installation) is not None:
        return None
    return installation.method, start.group.startup_key


def _obstacle(start: Start, installation: bootstrap.Installation) -> str | None:
    if start.kind != pools.LOADER:
        return "only a DataLoader's workers are used again"
    setting = os.environ.get(_SETTING) or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"{_SETTING} is {setting!r}: set it to 0 for new workers each epoch, or 1")
    if setting == "0":
        dismiss_all()
        return f"{_SETTING} is 0"
    if start.group.snapshot.numbered:
        return "the program knows descriptors by their numbers"
    return "it may have workers of its own" if installation.has_children else None


def why_new(start: Start, installation: bootstrap.Installation) -> str:
    """Say that a worker is a new interpreter, and why."""
    reason = _obstacle(start, installation) or "no idle worker has this environment"
    return f"as a new interpreter, since {reason}"


def wake(key: object, send_start_message: Callable[[Any], None]) -> Any:
    """Return an idle process that suits a key and has taken its orders, or None."""
    while True:
        with _lock:
            if not _idle:
                return None
            idle_worker = _idle.pop(0)[0]
        try:
            if idle_worker.key == key:  # If not, the program is unlikely to change back.
                send_start_message(idle_worker)
                return idle_worker
        except (OSError, EOFError):  # It was killed.
            pass
        except BaseException:
            dismiss(idle_worker)
            raise
        dismiss(idle_worker)


def keep(idle_worker: IdleWorker) -> None:
    """Take in a process that has dropped its snapshot."""
    with _lock:
        _idle.append((idle_worker, monotonic() + _IDLE_SECONDS))
    _state.repeat_periodically(_expire)


def dismiss(idle_worker: IdleWorker) -> None:
    """Let a process end, and see to it that it is reaped."""
    idle_worker.dismiss()
    with _lock:
        _leaving.append(idle_worker)
    _state.repeat_periodically(_expire)


@_state.on(_state.AT_EXIT)
@_state.on(_state.ON_CELL_INTERRUPT)
def dismiss_all() -> None:
    """End the idle processes, and wait for that."""
    with _lock:
        ending = [*_leaving, *(idle_worker for idle_worker, _ in _idle)]
        _idle.clear()
        _leaving.clear()
    for idle_worker in ending:
        idle_worker.dismiss()
    for idle_worker in ending:
        idle_worker.is_gone(wait=True)


def _expire() -> bool:
    with _lock:
        while _idle and _idle[0][1] <= monotonic():
            _leaving.append(_idle.pop(0)[0])
            _leaving[-1].dismiss()
        _leaving[:] = [idle_worker for idle_worker in _leaving if not idle_worker.is_gone()]
        return bool(_idle or _leaving)
