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

from .._compat import memory_usage, windows
from .._pickling.recipes import Call
from . import bootstrap, idle_workers
from .reusable_worker import ReusableWorker
from .starting import Start, for_spawn_main, send
from .windows_worker import JobChannel, duplicate, passed_streams
from .worker import Worker

_NO_BUSY_CURSOR = 0x80
_PIPE_SIZE = 1 << 17  # Orders fit, so writing them does not wait for the worker to start.


class IdleWorker:
    """A process that runs a `Tenant`."""

    def __init__(self, pid: int, process: int, pipe: Any, key: object) -> None:
        self.pid = pid
        self.process = reduction.duplicate(process)
        self.pipe = pipe
        self.key = key
        weakref.finalize(self, windows.close_handles, self.process).atexit = False

    def dismiss(self) -> None:
        self.pipe.close()

    def is_gone(self, *, wait: bool = False) -> bool:
        return windows.has_ended(self.process, 1000 * idle_workers.LONGEST_EXIT if wait else 0)


class Popen(popen_spawn_win32.Popen):
    """The parent's end of one worker."""

    def __init__(self, process: Any, _method: str, installation: bootstrap.Installation) -> None:
        start = Start(process)
        self.held: object = (start.group, start.keep_alive)
        self._idle_worker: IdleWorker | None = None
        self._reaping = threading.Lock()
        self._terminated = False
        self.returncode = None
        key = idle_workers.key_for(start, installation)
        self.way = idle_workers.why_new(start, installation)  # How it was started, in words.
        if key is None or not self._use_again(start, key):
            try:
                self._spawn(start, installation, key)
            except OSError as error:
                advice = memory_usage.page_file_advice(error, start.group.snapshot.payload.charged)
                if advice is not None:
                    error.strerror = f"{error.strerror}.\n  {advice}"
                raise

    def _use_again(self, start: Start, key: object) -> bool:
        def send_start_message(idle_worker: IdleWorker) -> None:
            given, originals = start.start_message(passed_streams())
            handles = [
                duplicate(handle, idle_worker.process, idle_worker.pid) for handle in originals
            ]
            idle_worker.pipe.send_bytes(pickle.dumps((given, handles)))
            idle_worker.pipe.recv_bytes()

        idle_worker = idle_workers.wake(key, send_start_message)
        if idle_worker is None:
            return False
        self.pid, self._idle_worker, self.way = idle_worker.pid, idle_worker, idle_workers.REUSED
        self._handle = self.sentinel = reduction.duplicate(idle_worker.process)
        self.finalizer = util.Finalize(self, windows.close_handles, (self._handle,))
        return True

    def _spawn(self, start: Start, installation: bootstrap.Installation, key: object) -> None:
        message_fd, ours = windows.create_pipe(_PIPE_SIZE)
        to_worker = msvcrt.open_osfhandle(ours, 0)
        try:
            self._create(message_fd, start.relayed)
            try:
                given, originals = start.start_message()
                handles = [duplicate(handle, self.sentinel, self.pid) for handle in originals]
                entry = (Worker,) if key is None else (ReusableWorker, self._door(key))
                send(to_worker, for_spawn_main(installation, *entry, given, handles))
            except BaseException:
                self.terminate()
                raise
        finally:
            os.close(to_worker)

    def _door(self, key: object) -> Call:
        ours, theirs = connection.Pipe()
        self._idle_worker = IdleWorker(self.pid, self.sentinel, ours, key)
        with theirs:
            return Call(JobChannel, reduction.duplicate(theirs.fileno(), self.sentinel))

    def _create(self, message_fd: int, relayed: dict[int, int]) -> None:
        command = bootstrap.worker_command(parent_pid=os.getpid(), pipe_handle=message_fd)
        environment = {**os.environ, "PYTHONHASHSEED": bootstrap.hash_seed.value}
        command[0] = executable = windows.bypass_redirector(spawn.get_executable(), environment)
        # With no console to share, a console program would open a window of its own.
        flags = 0 if windows.has_console() else subprocess.CREATE_NO_WINDOW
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
            process, self.pid = windows.create_process(
                executable, line, flags, environment, startup
            )
        except BaseException:
            windows.close_handles(message_fd)
            raise
        finally:
            windows.close_handles(*streams)
        self._handle = self.sentinel = process
        self.finalizer = util.Finalize(self, windows.close_handles, (process, message_fd))

    def wait(self, timeout: float | None = None) -> int | None:
        began, idle_worker = time.monotonic(), self._idle_worker
        if idle_worker is not None:
            with contextlib.suppress(OSError):  # Another thread has dismissed it.
                if not connection.wait([idle_worker.pipe, self.sentinel], timeout):
                    return None
            with self._reaping:
                if self._idle_worker is not None:
                    self._idle_worker = None
                    self._note_end(idle_worker)
        code = super().wait(timeout and max(0, timeout - (time.monotonic() - began)))
        if code is not None:
            self.held = None
        return code

    def _note_end(self, idle_worker: IdleWorker) -> None:
        try:
            idle_worker.pipe.recv_bytes()
        except (OSError, EOFError):  # The process has really ended.
            idle_worker.dismiss()
        else:
            self.returncode = 0
            (idle_workers.dismiss if self._terminated else idle_workers.keep)(idle_worker)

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
