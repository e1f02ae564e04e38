"""Reads workers' messages in the parent, and does not wait for ever for the rest of one."""

from __future__ import annotations

import os
import select
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

_PATIENCE_MS = 50
_AHEAD = 1 << 16
# A message's size comes first. For one of 2 GiB or more, that is -1, and the size follows.
_SIZE, _LARGE_SIZE = struct.Struct("!i"), struct.Struct("!Q")


class _Abandoned(Exception):
    """The rest of a message will never come."""


class Inlet:
    """Reads from a connection that somebody else keeps open.

    To `read_ahead` is quicker, but the caller must not wait for the connection until it gets None.
    """

    def __init__(self, reader: Any, *, read_ahead: bool) -> None:
        self._reader = weakref.proxy(reader)
        self._least = _AHEAD if read_ahead else _SIZE.size
        self._buffer = b""
        self._at = 0
        if sys.platform != "win32":
            self._descriptor = reader.fileno()
            os.set_blocking(self._descriptor, False)

    def receive(self, gives_up: Callable[[], bool]) -> Any:
        """Return a message, or None. `gives_up()` says if a stalled one has lost its writer."""
        if sys.platform == "win32":  # Its pipes carry whole messages.
            try:
                return self._reader.recv_bytes() if self._reader.poll() else None
            except AssertionError:  # The writer was killed, and Windows has dropped the rest.
                return None
        try:
            if self._at == len(self._buffer):
                self._buffer, self._at = os.read(self._descriptor, self._least), 0
            (size,) = _SIZE.unpack(self._take(_SIZE.size, gives_up))
            if size < 0:
                (size,) = _LARGE_SIZE.unpack(self._take(_LARGE_SIZE.size, gives_up))
            return self._take(size, gives_up)
        except (BlockingIOError, _Abandoned):
            return None

    def _take(self, size: int, gives_up: Callable[[], bool]) -> bytes | bytearray:
        start = self._at
        if start + size <= len(self._buffer):
            self._at += size
            return self._buffer[start : self._at]
        whole, known = bytearray(size), len(self._buffer) - start
        whole[:known] = self._buffer[start:]
        self._buffer, self._at = b"", 0
        if sys.platform != "win32":
            _fill(self._descriptor, memoryview(whole)[known:], gives_up)
        return whole


if sys.platform != "win32":

    def _fill(descriptor: int, rest: memoryview, gives_up: Callable[[], bool]) -> None:
        waiter, is_last_try = select.poll(), False
        waiter.register(descriptor, select.POLLIN)
        while rest:
            try:
                count = os.readv(descriptor, [rest])
            except BlockingIOError:
                if is_last_try:
                    raise _Abandoned from None
                is_last_try = not waiter.poll(_PATIENCE_MS) and gives_up()
            else:
                if not count:
                    raise EOFError
                rest = rest[count:]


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
