"""A pipe that one thread can wait on, and any can empty without waiting."""

from __future__ import annotations

import os
import sys

_CAPACITY = 1 << 20  # No pipe holds more, so one read takes all.

if sys.platform == "win32":
    import _winapi
    import msvcrt
    from time import sleep

    def create() -> tuple[int, int]:
        """Return the descriptors of the read and write ends."""
        reader, writer = _winapi.CreatePipe(None, _CAPACITY)
        flags = os.O_NOINHERIT
        return msvcrt.open_osfhandle(reader, flags), msvcrt.open_osfhandle(writer, flags)

    def _size(reader: int) -> int:
        return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(reader))[-2]

    def wait(reader: int) -> None:
        """Wait for something to read. A read that waited would block every other look."""
        pause = 0.001
        while not _size(reader):
            sleep(pause)
            pause = min(2 * pause, 0.05)

    def take(reader: int) -> bytes:
        """Return what is in the pipe now."""
        size = _size(reader)
        return _winapi.ReadFile(msvcrt.get_osfhandle(reader), size)[0] if size else b""

else:
    import select

    def create() -> tuple[int, int]:
        """Return the descriptors of the read and write ends."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        return reader, writer

    def wait(reader: int) -> None:
        """Wait for something to read."""
        waiter = select.poll()
        waiter.register(reader, select.POLLIN)
        waiter.poll()

    def take(reader: int) -> bytes:
        """Return what is in the pipe now."""
        try:
            return os.read(reader, _CAPACITY)
        except BlockingIOError:
            return b""
