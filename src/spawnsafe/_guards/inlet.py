"""Reads workers' messages in the parent, and does not wait for ever for the rest of one."""

from __future__ import annotations

import os
import select
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

_PATIENCE_MS = 50


class _Nothing(Exception):
    """No message has begun, or the one that has will never end."""


class Inlet:
    """Reads from a connection that somebody else keeps open.

    `gives_up()` is asked whenever a message stalls: whether nothing more of it can come.
    """

    def __init__(self, reader: Any) -> None:
        self._reader = weakref.proxy(reader)
        if sys.platform != "win32":
            os.set_blocking(reader.fileno(), False)
            self._patient = _Patient(reader.fileno())

    def receive(self, gives_up: Callable[[], bool]) -> Any:
        """Return a message, or None if there is none."""
        if sys.platform == "win32":  # Its pipes carry whole messages.
            try:
                return self._reader.recv_bytes() if self._reader.poll() else None
            except AssertionError:  # The writer was killed, and Windows has dropped the rest.
                return None
        else:
            return self._patient.receive(gives_up)


if sys.platform != "win32":

    class _Patient(connection.Connection):  # type: ignore[type-arg,unused-ignore]
        def __init__(self, descriptor: int) -> None:
            super().__init__(descriptor, writable=False)
            self._waiter = select.poll()
            self._waiter.register(descriptor, select.POLLIN)

        def receive(self, gives_up: Callable[[], bool]) -> Any:
            self._gives_up: Any = gives_up
            self._has_begun = False
            try:
                return self._recv_bytes().getvalue()  # type: ignore[attr-defined]
            except _Nothing:
                return None
            finally:
                self._gives_up = None

        def _recv(self, size: int) -> Any:
            return super()._recv(size, self._read_some)  # type: ignore[misc]

        def _read_some(self, descriptor: int, size: int) -> bytes:
            is_last_try = not self._has_begun
            while True:
                try:
                    some = os.read(descriptor, size)
                except BlockingIOError:
                    if is_last_try:
                        raise _Nothing from None
                    is_last_try = not self._waiter.poll(_PATIENCE_MS) and self._gives_up()
                else:
                    self._has_begun = True
                    return some

        def _close(self) -> None:
            """Leave that to the connection's owner."""


class Bell:
    """Wakes the one thread that waits for a connection."""

    def __init__(self, watched: Any) -> None:
        self._reader, self._writer = connection.Pipe(duplex=False)
        self._watched = watched
        self._lock = threading.RLock()
        self._has_rung = False
        if sys.platform != "win32":
            self._waiter = select.poll()
            for each in (watched, self._reader):
                self._waiter.register(each.fileno(), select.POLLIN)

    def ring(self) -> None:
        with self._lock:
            if not self._has_rung:
                self._has_rung = True
                self._writer.send_bytes(b"!")

    def wait(self, seconds: float, others: list[Any]) -> bool:
        """Wait for the connection, the bell or others; say whether the first two were ready."""
        if sys.platform == "win32" or others:
            ready = connection.wait([self._watched, self._reader, *others], seconds)
            is_ready = self._watched in ready or self._reader in ready
        else:
            is_ready = bool(self._waiter.poll(seconds * 1000))
        if self._has_rung:
            with self._lock:
                self._reader.recv_bytes()
                self._has_rung = False
        return is_ready
