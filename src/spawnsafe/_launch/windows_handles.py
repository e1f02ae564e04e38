"""Passes handles to a worker on Windows, and opens them there."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import msvcrt
import os
import socket
from multiprocessing import reduction

from .._pickling.cargo import Handle


def duplicate(handle: Handle, process: int, pid: int) -> Handle:
    """Give a process its own copy of a handle."""
    kind, value = handle
    if kind == "socket":
        borrowed = socket.socket(fileno=value)
        try:
            return Handle(kind, borrowed.share(pid))
        finally:
            borrowed.detach()
    source = msvcrt.get_osfhandle(value) if kind == "fd" else value
    return Handle(kind, reduction.duplicate(source, process))


def open_handles(handles: list[Handle], numbered: dict[int, int]) -> list[int]:
    """In a worker, turn those copies into descriptors, sockets and plain handles."""
    opened: dict[int, int] = {}
    for number, place in sorted(numbered.items(), reverse=True):
        descriptor = msvcrt.open_osfhandle(handles[place].value, os.O_NOINHERIT)
        opened[place] = number
        if descriptor != number:
            os.dup2(descriptor, number, inheritable=False)
            os.close(descriptor)
    return [opened[at] if at in opened else _open(handle) for at, handle in enumerate(handles)]


def _open(handle: Handle) -> int:
    kind, value = handle
    if kind == "socket":
        return socket.fromshare(value).detach()
    return int(value) if kind == "handle" else msvcrt.open_osfhandle(value, os.O_NOINHERIT)
