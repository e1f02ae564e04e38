"""Waits for a lock only for as long as the thread that holds it is getting on.

The parent holds its own locks, and pauses its other threads, while it runs other people's code:
pickling hooks, adapters and imports. That code may need a lock which a waiting thread has.
"""

from __future__ import annotations

import _thread
import sys
from time import monotonic, process_time
from types import FrameType
from typing import Any

from .. import _state

_PATIENCE = 0.5  # Seconds at one instruction, with the process idle, that count as being blocked.
_PATIENCE_IF_BUSY = 10  # So many times as long, if some thread is using a core meanwhile.
# Waiting threads take their first steps slowly, so that the holder gets its lock once that is free.
_STEP_SECONDS, _SLOW_SECONDS = 0.0002, 0.5


def own_ident() -> int:
    """Return this thread's key in `sys._current_frames()`. gevent replaces `get_ident`."""
    for ident, frame in sys._current_frames().items():
        if frame is sys._getframe():
            del frame  # A frame that holds itself keeps its callers' locals until a collection.
            return ident
    return _thread.get_ident()


def other_frames() -> dict[int, FrameType]:
    """Return the innermost frame of each other thread."""
    frames = sys._current_frames()
    frames.pop(own_ident(), None)
    return frames


class Waiting:
    """Takes `RLock`s, but gives up on one while the thread that holds it is blocked."""

    def __init__(self) -> None:
        self.times_given_up = 0
        self._blocked_at: object = None  # Where the holder was, when it was last found blocked.
        self._blocked_since = 0.0

    def acquire(self, lock: Any, patience: float = _PATIENCE) -> bool:
        """Return whether the lock was taken."""
        if lock.acquire(blocking=False):
            return True
        if _place_of(_frame_of_holder(lock)) != self._blocked_at:
            self._blocked_at = None
            if self._wait_while_holder_runs(lock, patience):
                return True
        self.times_given_up += 1
        is_slow = monotonic() < self._blocked_since + _SLOW_SECONDS
        return is_slow and bool(lock.acquire(timeout=_STEP_SECONDS))

    def _wait_while_holder_runs(self, lock: Any, patience: float) -> bool:
        intervals_unmoved = 0
        while True:
            frame, used = _frame_of_holder(lock), process_time()  # Held, so that its id stays its.
            place = _place_of(frame)
            if lock.acquire(timeout=patience):
                return True
            has_moved = _place_of(_frame_of_holder(lock)) != place
            intervals_unmoved = 0 if has_moved else intervals_unmoved + 1
            is_idle = process_time() - used < patience / 10
            if intervals_unmoved >= (1 if is_idle else _PATIENCE_IF_BUSY):
                self._blocked_at, self._blocked_since = place, monotonic()
                return False


def _frame_of_holder(lock: object) -> FrameType | None:
    holder = repr(lock).partition("owner=")[2].split()[0]  # Only the repr tells.
    return sys._current_frames().get(int(holder))


def _place_of(frame: FrameType | None) -> object:
    return () if frame is None else (id(frame), id(frame.f_code), frame.f_lasti)


class YieldingLock(_state.Lock):
    """A lock that is held while other people's code runs, which may wait for any thread.

    If the holder has been blocked for `patience` seconds, another thread goes on without the lock.
    """

    def __init__(self, patience: float = _PATIENCE) -> None:
        super().__init__()
        self.waiting = Waiting()
        self._patience = patience

    def __enter__(self) -> None:
        self.waiting.acquire(self._lock, self._patience)

    def wait_until_free(self) -> None:
        if self.waiting.acquire(self._lock):
            self._lock.release()
