"""A private socket between a parent and a process that it has started, on POSIX."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import struct
import sys
import weakref
from collections.abc import Sequence
from typing import Any

assert sys.platform != "win32"

_HEADER = struct.Struct("QQ")
_EXIT_CODE = struct.Struct("q")
_AT_A_TIME = 200  # Linux passes at most 253 descriptors in one message.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # The program may have restored SIGPIPE.


class Link:
    """One end of a socket pair that carries pickles and descriptors.

    A `private` one is closed in a forked child, which must not keep the other end alive.
    """

    def __init__(self, end: socket.socket, *, private: bool = False) -> None:
        if private:
            _private.add(self)
        end.settimeout(None)
        end.set_inheritable(False)
        self._end = end
        self.fileno = end.fileno
        self.close = end.close

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message)
        self._end.sendall(_HEADER.pack(len(body), len(descriptors)) + body, _NO_SIGNAL)
        for start in range(0, len(descriptors), _AT_A_TIME):
            socket.send_fds(self._end, [b"d"], descriptors[start : start + _AT_A_TIME])

    def receive(self) -> tuple[Any, list[int]]:
        size, count = _HEADER.unpack(self._read(_HEADER.size))
        message = pickle.loads(self._read(size))
        descriptors: list[int] = []
        for _ in range(0, count, _AT_A_TIME):
            descriptors += socket.recv_fds(self._end, 1, _AT_A_TIME)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if len(descriptors) != count:
            raise EOFError
        return message, descriptors

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self._end.recv(size - len(data))
            if not more:
                raise EOFError
            data += more
        return data

    def __del__(self) -> None:
        self.close()


_private: weakref.WeakSet[Link] = weakref.WeakSet()


def _close_private() -> None:
    for link in list(_private):
        link.close()


os.register_at_fork(after_in_child=_close_private)


def report_exit(exit_end: int, code: int) -> None:
    """Tell the parent the exit code of a worker that it cannot wait for, and close the pipe."""
    with contextlib.suppress(BrokenPipeError):
        os.write(exit_end, _EXIT_CODE.pack(code))
    os.close(exit_end)


def read_exit(sentinel: int) -> int | None:
    """Return the code that was reported, or None if the pipe was closed without one."""
    written = os.read(sentinel, _EXIT_CODE.size)
    return int(_EXIT_CODE.unpack(written)[0]) if written else None
