"""How a Windows parent passes handles to a worker, and further starts (jobs) to a reusable one."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import msvcrt
import os
import pickle
import socket
import stat
from multiprocessing import reduction
from multiprocessing.connection import PipeConnection
from typing import Any

from .._compat import descriptor_table
from .._pickling.recipes import Handle
from . import process_resources
from .start_messages import StartMessage


def passed_streams() -> tuple[int, ...]:
    """Return the streams to pass with each job: not a console, which cannot be replaced."""
    return tuple(number for number in (1, 2) if not os.isatty(number))


def piped_input() -> tuple[int, ...]:
    """Return `(0,)` if stdin is a pipe, which a worker then gets only once it has loaded.

    A new Python seeks in its stdin, and so waits while the parent reads that pipe (cpython#78961).
    """
    identity = descriptor_table.identity_of(0)
    return (0,) if identity is not None and identity[0] == stat.S_IFIFO else ()


class JobChannel:
    """Implements `reusable_worker.JobChannel`, with one pipe for all jobs."""

    def __init__(self, handle: int, has_job: bool = True) -> None:
        self._pipe: Any = PipeConnection(handle)
        self._has_job = has_job
        self._streams = passed_streams()

    def begin_job(self, message: StartMessage, handles: list[Any], parent_sentinel: int) -> int:
        return parent_sentinel  # A start that has numbered descriptors gets a new interpreter.

    def end_job(self) -> None:
        pass

    def report_end(self) -> None:
        if self._has_job:
            self._pipe.send_bytes(b"idle")
            self._has_job = False

    def next_start_message(self, parent_sentinel: int) -> tuple[StartMessage, list[Any], int]:
        process_resources.release_streams(self._streams)
        os.chdir(os.path.abspath(os.sep))  # A process's current folder cannot be deleted.
        self.report_end()
        self._has_job = True
        message, handles = pickle.loads(self._pipe.recv_bytes())
        self._pipe.send_bytes(b"busy")
        return message, handles, parent_sentinel

    def close(self) -> int | None:
        self._pipe.close()
        return None


def duplicate(handle: Handle, process: int, pid: int) -> Handle:
    """In the parent, give a worker's process its own copy of a handle."""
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
    """In a worker, turn the copies from `duplicate` into descriptors, sockets and plain handles."""
    opened: dict[int, int] = {}
    # The program holds these descriptors as plain ints, so they must get the parent's numbers.
    for number, index in sorted(numbered.items(), reverse=True):
        descriptor = msvcrt.open_osfhandle(handles[index].value, os.O_NOINHERIT)
        opened[index] = number
        if descriptor != number:
            os.dup2(descriptor, number, inheritable=False)
            os.close(descriptor)
    return [opened[i] if i in opened else _open(handle) for i, handle in enumerate(handles)]


def _open(handle: Handle) -> int:
    kind, value = handle
    if kind == "socket":
        return socket.fromshare(value).detach()
    return int(value) if kind == "handle" else msvcrt.open_osfhandle(value, os.O_NOINHERIT)
