"""Starts a worker on Windows: in a new interpreter, or an idle one."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import contextlib
import io
import msvcrt
import os
import pickle
import subprocess
import threading
import time
import weakref
from multiprocessing import connection, popen_spawn_win32, reduction, spawn, util
from typing import Any

from .._cpython import console, mp, win32
from .._pickling import commit
from .._pickling.recipes import Call
from . import bootstrap, reuse
from .start import Start, for_spawn_main, send
from .tenant import Tenant
from .tenant_windows import Door, passed_streams
from .windows_handles import duplicate
from .worker import Worker

_NO_BUSY_CURSOR = 0x80
_PIPE_SIZE = 1 << 17  # Orders fit, so writing them does not wait for the worker to start.


class Standby:
    """A process that runs a `Tenant`."""

    def __init__(self, pid: int, process: int, pipe: Any, key: object) -> None:
        self.pid = pid
        self.process = reduction.duplicate(process)
        self.pipe = pipe
        self.key = key
        weakref.finalize(self, win32.close_handles, self.process).atexit = False

    def dismiss(self) -> None:
        self.pipe.close()

    def is_gone(self, *, wait: bool = False) -> bool:
        return win32.has_ended(self.process, 1000 * reuse.LONGEST_EXIT if wait else 0)


class Popen(popen_spawn_win32.Popen):
    """The parent's end of one worker."""

    def __init__(self, process: Any, _method: str, installation: bootstrap.Installation) -> None:
        start = Start(process)
        self.held: object = (start.group, start.pins)
        self._standby: Standby | None = None
        self._reaping = threading.Lock()
        self._terminated = False
        self.returncode = None
        key = reuse.key_for(start, installation)
        self.way = reuse.why_new(start, installation)  # How it was started, in words.
        if key is None or not self._use_again(start, key):
            try:
                self._spawn(start, installation, key)
            except OSError as error:
                advice = commit.advice(error, start.group.snapshot.parcel.charged)
                if advice is not None:
                    error.strerror = f"{error.strerror}.\n  {advice}"
                raise

    def _use_again(self, start: Start, key: object) -> bool:
        def give_orders(standby: Standby) -> None:
            given, originals = start.orders(passed_streams())
            handles = [duplicate(handle, standby.process, standby.pid) for handle in originals]
            standby.pipe.send_bytes(pickle.dumps((given, handles)))
            standby.pipe.recv_bytes()

        standby = reuse.wake(key, give_orders)
        if standby is None:
            return False
        self.pid, self._standby, self.way = standby.pid, standby, reuse.REUSED
        self._handle = self.sentinel = reduction.duplicate(standby.process)
        self.finalizer = util.Finalize(self, win32.close_handles, (self._handle,))
        return True

    def _spawn(self, start: Start, installation: bootstrap.Installation, key: object) -> None:
        orders_end, ours = win32.create_pipe(_PIPE_SIZE)
        to_worker = msvcrt.open_osfhandle(ours, 0)
        try:
            self._create(orders_end, start.relayed)
            try:
                given, originals = start.orders()
                handles = [duplicate(handle, self.sentinel, self.pid) for handle in originals]
                entry = (Worker,) if key is None else (Tenant, self._door(key))
                send(to_worker, for_spawn_main(installation, *entry, given, handles))
            except BaseException:
                self.terminate()
                raise
        finally:
            os.close(to_worker)

    def _door(self, key: object) -> Call:
        ours, theirs = connection.Pipe()
        self._standby = Standby(self.pid, self.sentinel, ours, key)
        with theirs:
            return Call(Door, reduction.duplicate(theirs.fileno(), self.sentinel))

    def _create(self, orders_end: int, relayed: dict[int, int]) -> None:
        command = mp.worker_command(parent_pid=os.getpid(), pipe_handle=orders_end)
        environment = {**os.environ, "PYTHONHASHSEED": bootstrap.hash_seed}
        command[0] = executable = win32.bypass_redirector(spawn.get_executable(), environment)
        # With no console to share, a console program would open a window of its own.
        flags = 0 if console.is_attached() else subprocess.CREATE_NO_WINDOW
        streams = [_inheritable(relayed.get(number, number)) for number in range(3)]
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

    def wait(self, timeout: float | None = None) -> int | None:
        began, standby = time.monotonic(), self._standby
        if standby is not None:
            with contextlib.suppress(OSError):  # Another thread has dismissed it.
                if not connection.wait([standby.pipe, self.sentinel], timeout):
                    return None
            with self._reaping:
                if self._standby is not None:
                    self._standby = None
                    self._note_end(standby)
        code = super().wait(timeout and max(0, timeout - (time.monotonic() - began)))
        if code is not None:
            self.held = None
        return code

    def _note_end(self, standby: Standby) -> None:
        try:
            standby.pipe.recv_bytes()
        except (OSError, EOFError):  # The process has really ended.
            standby.dismiss()
        else:
            self.returncode = 0
            (reuse.dismiss if self._terminated else reuse.keep)(standby)

    def terminate(self) -> None:
        self._terminated = True
        super().terminate()

    kill = terminate


def _inheritable(number: int) -> int:
    """Return a new handle of a standard stream, or of NUL where there is none, as under pythonw."""
    try:
        return reduction.duplicate(msvcrt.get_osfhandle(number), inheritable=True)
    except OSError:
        with io.FileIO(os.devnull, "rb+") as nowhere:
            return reduction.duplicate(msvcrt.get_osfhandle(nowhere.fileno()), inheritable=True)
