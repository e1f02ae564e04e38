"""Starts a worker on Windows, and passes it handles."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import io
import msvcrt
import os
import socket
import subprocess
from multiprocessing import popen_spawn_win32, reduction, spawn, util
from typing import Any

from .._cpython import win32
from .._pickling.cargo import Handle
from . import bootstrap, orders
from .worker import Worker

_NO_BUSY_CURSOR = 0x80
_PIPE_SIZE = 1 << 17  # Orders fit, so writing them does not wait for the worker to start.


class Popen(popen_spawn_win32.Popen):
    """The parent's end of one worker."""

    def __init__(self, process: Any, _method: str, installation: bootstrap.Installation) -> None:
        start = orders.Start(process)
        self._held: object = (start.group, start.pins)
        self.returncode = None
        orders_end, ours = win32.create_pipe(_PIPE_SIZE)
        to_worker = msvcrt.open_osfhandle(ours, 0)
        try:
            self._create(orders_end)
            try:
                given, originals = start.orders()
                handles = [self._duplicate(handle) for handle in originals]
                orders.send(to_worker, orders.for_spawn_main(installation, Worker, given, handles))
            except BaseException:
                self.terminate()
                raise
        finally:
            os.close(to_worker)

    def _create(self, orders_end: int) -> None:
        command = spawn.get_command_line(parent_pid=os.getpid(), pipe_handle=orders_end)
        environment = {**os.environ, "PYTHONHASHSEED": bootstrap.hash_seed}
        command[0] = executable = win32.bypass_redirector(spawn.get_executable(), environment)
        # With no console to share, a console program would open a window of its own.
        flags = 0 if ctypes.windll.kernel32.GetConsoleCP() else subprocess.CREATE_NO_WINDOW
        streams = [_inheritable(number) for number in range(3)]
        startup = subprocess.STARTUPINFO(
            dwFlags=_NO_BUSY_CURSOR | subprocess.STARTF_USESTDHANDLES,
            hStdInput=streams[0],
            hStdOutput=streams[1],
            hStdError=streams[2],
            lpAttributeList={"handle_list": streams},
        )
        try:
            line = subprocess.list2cmdline(command)
            process, self.pid = win32.create_process(executable, line, flags, environment, startup)
        except BaseException:
            win32.close_handles(orders_end)
            raise
        finally:
            win32.close_handles(*streams)
        self._handle = self.sentinel = process
        self.finalizer = util.Finalize(self, win32.close_handles, (process, orders_end))

    def _duplicate(self, handle: Handle) -> Handle:
        kind, value = handle
        if kind == "socket":
            borrowed = socket.socket(fileno=value)
            try:
                return Handle(kind, borrowed.share(self.pid))
            finally:
                borrowed.detach()
        source = msvcrt.get_osfhandle(value) if kind == "fd" else value
        return Handle(kind, reduction.duplicate(source, self.sentinel))

    def wait(self, timeout: float | None = None) -> int | None:
        code = super().wait(timeout)
        if code is not None:
            self._held = None
        return code


def _inheritable(number: int) -> int:
    """Return a new handle of a standard stream, or of NUL where there is none, as under pythonw."""
    try:
        return reduction.duplicate(msvcrt.get_osfhandle(number), inheritable=True)
    except OSError:
        with io.FileIO(os.devnull, "rb+") as nowhere:
            return reduction.duplicate(msvcrt.get_osfhandle(nowhere.fileno()), inheritable=True)


def open_handles(handles: list[Handle], numbered: dict[int, int]) -> list[int]:
    """In a worker, turn what `Popen` has duplicated into descriptors, sockets and plain handles."""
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
