"""The parent's end of a pool's pipe of tasks, which it mends after a worker has died reading it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from .board import NOBODY, READER, TAKEN

Address = tuple[Any, int]  # A task's job, and its place in that.

_SHORT = 0.002


class TaskPipe:
    """`owed` has the number and size of each message whose task has had no answer."""

    def __init__(self, ends: Any, words: memoryview) -> None:
        self.owed: dict[Address, tuple[int, int]] = {}
        self._ends = ends
        self._words = words
        self._count = 0
        self.is_closed = self._is_wanted = False
        self._sending = threading.RLock()  # A pool can be finalised in the thread that sends.
        self._turnstile = threading.RLock()

    def send(self, address: Address | None, message: Any) -> None:
        """Send a task or, with no address, the message that dismisses a worker."""
        if self._is_wanted:
            with self._turnstile:
                pass
        with self._sending:
            self._count += 1
            self.owed[address or (None, self._count)] = (self._count, len(message))
            if not self.is_closed:
                self._ends.writer.send_bytes(message)

    def address_of(self, number: int) -> Address | None:
        """Return the task that has a number, if it is still owed."""
        return next((key for key, sent in self.owed.copy().items() if sent[0] == number), None)

    def close(self) -> None:
        """Drop what is in the pipe, and all that is sent later. No worker may be reading."""
        self.is_closed = True
        self._empty()
        self._sending.release()

    def mend(self, fail: Callable[[int], None]) -> Callable[[], None]:
        """Free the lock of a dead reader, and `fail` the task of which it has taken a part.

        Returns the function that sends the other tasks again, which may have to wait for workers.
        """
        rest = memoryview(self._empty())
        taken = self._words[TAKEN]
        messages: list[memoryview] = []
        for number, size in sorted(self.owed.copy().values(), reverse=True):
            if number <= taken or self.is_closed:
                break
            if size > len(rest):
                self._words[TAKEN] = number
                fail(number)
                break
            messages.append(rest[len(rest) - size :])
            rest = rest[: max(0, len(rest) - size - _header_size(size))]
        self._words[READER] = NOBODY
        self._ends.read_lock.release()

        def send_again() -> None:
            try:
                for message in reversed(messages):
                    self._ends.writer.send_bytes(message)
            finally:
                self._sending.release()

        return send_again

    def _empty(self) -> bytes:
        """Return all that has been sent and not read. The caller then holds the right to send."""
        reader, pieces = self._ends.reader, []
        with self._turnstile:  # The sender may finish its message, but must not begin another.
            self._is_wanted = True
            is_mine = False
            while not is_mine:
                is_mine = self._sending.acquire(timeout=_SHORT)
                while reader.poll():
                    pieces.append(_read_some(reader))
            self._is_wanted = False
        return b"".join(pieces)


def _read_some(reader: Any) -> bytes:
    return reader.recv_bytes() if sys.platform == "win32" else os.read(reader.fileno(), 1 << 16)  # type: ignore[no-any-return,unused-ignore]


def _header_size(size: int) -> int:
    return 0 if sys.platform == "win32" else 4 if size <= 0x7FFFFFFF else 12
