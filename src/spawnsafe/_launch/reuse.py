"""Keeps DataLoader workers that have ended cleanly, to give them the next snapshot."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

from .._cpython import chores, kinds
from .._guards import starts
from . import bootstrap
from .start import Start

_SETTING = "SPAWNSAFE_REUSE"
REUSED = "in a process that is used again"
LONGEST_EXIT = 2  # Seconds.
_IDLE_SECONDS = 60.0


class Standby(Protocol):
    """The parent's hold on a process that can be used again."""

    key: object

    def dismiss(self) -> None:
        """Let the process end."""

    def is_gone(self, *, wait: bool = False) -> bool:
        """Whether it has ended. If so, nothing is left of it."""


_idle: list[tuple[Standby, float]] = []  # With the time at which each is to be dismissed.
_leaving: list[Standby] = []
_lock = _thread.RLock()


def key_for(start: Start, installation: bootstrap.Installation) -> object | None:
    """Return what a process must have in common with this start, or None if it needs a new one."""
    if _obstacle(start, installation) is not None:
        return None
    return installation.method, start.group.birthmarks


def _obstacle(start: Start, installation: bootstrap.Installation) -> str | None:
    if start.kind != kinds.LOADER:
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


def wake(key: object, give_orders: Callable[[Any], None]) -> Any:
    """Return an idle process that suits a key and has taken its orders, or None."""
    while True:
        with _lock:
            if not _idle:
                return None
            standby = _idle.pop(0)[0]
        try:
            if standby.key == key:  # If not, the program is unlikely to change back.
                give_orders(standby)
                return standby
        except (OSError, EOFError):  # It was killed.
            pass
        except BaseException:
            dismiss(standby)
            raise
        dismiss(standby)


def keep(standby: Standby) -> None:
    """Take in a process that has dropped its snapshot."""
    with _lock:
        _idle.append((standby, monotonic() + _IDLE_SECONDS))
    chores.repeat(_expire)


def dismiss(standby: Standby) -> None:
    """Let a process end, and see to it that it is reaped."""
    standby.dismiss()
    with _lock:
        _leaving.append(standby)
    chores.repeat(_expire)


@atexit.register
def dismiss_all() -> None:
    """End the idle processes, and wait for that."""
    with _lock:
        ending = [*_leaving, *(standby for standby, _ in _idle)]
        _idle.clear()
        _leaving.clear()
    for standby in ending:
        standby.dismiss()
    for standby in ending:
        standby.is_gone(wait=True)


starts.dismissals.append(dismiss_all)


def _expire() -> bool:
    with _lock:
        while _idle and _idle[0][1] <= monotonic():
            _leaving.append(_idle.pop(0)[0])
            _leaving[-1].dismiss()
        _leaving[:] = [standby for standby in _leaving if not standby.is_gone()]
        return bool(_idle or _leaving)


def _disown() -> None:
    global _lock
    _idle.clear()
    _leaving.clear()
    _lock = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
