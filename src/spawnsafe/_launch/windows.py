"""The parent's `Popen` on Windows: wakes an idle worker, or creates a process."""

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
from collections.abc import Callable, Iterator
from multiprocessing import connection, popen_spawn_win32, reduction, spawn, util
from typing import Any

from .._compat import memory_usage, windows
from .._pickling.recipes import Call
from . import bootstrap, idle_workers, prestarting
from .idle_workers import Key
from .prestarted_worker import PrestartedWorker
from .reusable_worker import ReusableWorker
from .start_messages import ImportsAhead
from .starting import SnapshotHolder, Start, for_spawn_main, send
from .windows_worker import JobChannel, duplicate, passed_streams, piped_input
from .worker import Worker

_NO_BUSY_CURSOR = 0x80  # STARTF_FORCEOFFFEEDBACK
_PIPE_SIZE = 1 << 17  # A start message fits, so writing it does not wait for the worker.


class IdleWorker:
    """Implements `idle_workers.IdleWorker`. `jobs` unpickles as the worker's `JobChannel`."""

    def __init__(self, pid: int, process: int, key: Key, has_run: bool) -> None:
        self.pid = pid
        self.process = reduction.duplicate(process)
        self.key = key
        self.has_run = has_run
        weakref.finalize(self, windows.close_handles, self.process).atexit = False
        self.pipe, theirs = connection.Pipe()
        with theirs:
            self.jobs = Call(JobChannel, reduction.duplicate(theirs.fileno(), process), has_run)

    def dismiss(self) -> None:
        self.pipe.close()
        if not self.has_run:
            windows.kill(self.process)

    def is_gone(self, *, wait: bool = False) -> bool:
        return windows.has_ended(self.process, 1000 * idle_workers.EXIT_SECONDS if wait else 0)


def start_idle(key: Key, installation: bootstrap.Installation, ahead: ImportsAhead) -> IdleWorker:
    """Implements `prestarting.StartIdle`."""
    pipe_size = _PIPE_SIZE + len(pickle.dumps(ahead))
    with _new_interpreter({}, pipe_size) as (process, pid, read_handle, to_worker):
        worker = IdleWorker(pid, process, key, has_run=False)
        weakref.finalize(worker, windows.close_handles, process, read_handle).atexit = False
        if not key.is_bare:  # A bare `Process` may outlive us. Until then it ends with its pipe.
            windows.end_with_this_process(process)
        arguments = (worker.jobs, ahead, key.is_reusable, key.is_bare)
        send(to_worker, for_spawn_main(installation, PrestartedWorker, *arguments))
    return worker


@contextlib.contextmanager
def helper_process(
    installation: bootstrap.Installation, seed: str, entry: Callable[..., Any], request: object
) -> Iterator[Any]:
    """Run `entry(connection, request)._bootstrap` in a new interpreter, until the block ends."""
    ours, theirs = connection.Pipe()
    with ours, contextlib.ExitStack() as stack:
        pipe_size = _PIPE_SIZE + len(pickle.dumps(request))
        with theirs, _new_interpreter({}, pipe_size, seed) as (process, _, read_handle, to_helper):
            stack.callback(windows.close_handles, process, read_handle)
            stack.callback(windows.has_ended, process, 1000 * idle_workers.EXIT_SECONDS)
            stack.callback(windows.kill, process)
            windows.end_with_this_process(process)
            to_parent = Call(type(theirs), reduction.duplicate(theirs.fileno(), process))
            send(to_helper, for_spawn_main(installation, entry, to_parent, request))
        yield ours


@contextlib.contextmanager
def _new_interpreter(
    notebook_pipes: dict[int, int], pipe_size: int, seed: str | None = None
) -> Iterator[tuple[int, int, int, int]]:
    """Start `spawn_main`. Yield the process's handle, its pid, and the two ends of its pipe.

    The caller must close the first and the third. If the block raises, the process is killed.
    """
    read_handle, write_handle = windows.create_pipe(pipe_size)
    to_worker = msvcrt.open_osfhandle(write_handle, 0)
    try:
        process, pid = _create(read_handle, notebook_pipes, seed or bootstrap.hash_seed.value)
        try:
            yield process, pid, read_handle, to_worker
        except BaseException:
            windows.kill(process)
            raise
    finally:
        os.close(to_worker)


def _create(read_handle: int, notebook_pipes: dict[int, int], seed: str) -> tuple[int, int]:
    command = bootstrap.worker_command(parent_pid=os.getpid(), pipe_handle=read_handle)
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    command[0] = executable = windows.bypass_redirector(spawn.get_executable(), environment)
    # With no console to share, a console program would open a window of its own.
    flags = 0 if windows.has_console() else subprocess.CREATE_NO_WINDOW
    sources = {0: -1 if piped_input() else 0, 1: 1, 2: 2} | notebook_pipes
    streams = [_inheritable(sources[number]) for number in range(3)]
    startup = subprocess.STARTUPINFO(
        dwFlags=_NO_BUSY_CURSOR | subprocess.STARTF_USESTDHANDLES,
        hStdInput=streams[0],
        hStdOutput=streams[1],
        hStdError=streams[2],
        lpAttributeList={"handle_list": streams},
    )
    try:
        line = subprocess.list2cmdline(command)
        return windows.create_process(executable, line, flags, environment, startup)
    except BaseException:
        windows.close_handles(read_handle)
        raise
    finally:
        windows.close_handles(*streams)


class Popen(popen_spawn_win32.Popen, SnapshotHolder):
    def __init__(self, process: Any, _method: str, installation: bootstrap.Installation) -> None:
        start = Start(process)
        self.held, self.bare = (start.shared, start.keep_alive), start.bare
        self._reusable: IdleWorker | None = None  # Set while a reusable worker runs.
        self._reaping = threading.Lock()
        self._terminated = False
        self.returncode = None
        key = idle_workers.key_for(start, installation)
        self.how_started = idle_workers.why_new(start)
        if key is None or not self._wake(start, key):
            try:
                self._spawn(start, installation, key)
            except OSError as error:
                advice = memory_usage.page_file_advice(error, start.snapshot.payload.charged)
                if advice is not None:
                    error.strerror = f"{error.strerror}.\n  {advice}"
                raise
        if key is not None:
            self._demand = prestarting.Demand.join(start, key, installation, start_idle)

    def _wake(self, start: Start, key: Key) -> bool:
        def send_job(worker: IdleWorker) -> None:
            message, originals = start.message(piped_input() + passed_streams())
            handles = [duplicate(handle, worker.process, worker.pid) for handle in originals]
            worker.pipe.send_bytes(pickle.dumps((message, handles)))
            worker.pipe.recv_bytes()  # Raises if the worker has died meanwhile.

        worker = idle_workers.wake(key, send_job)
        if worker is None:
            return False
        self.pid, self.how_started = worker.pid, idle_workers.how_woken(worker)
        worker.has_run = True
        self._handle = self.sentinel = reduction.duplicate(worker.process)
        self.finalizer = util.Finalize(self, windows.close_handles, (self._handle,))
        if key.is_reusable:
            self._reusable = worker
        else:
            worker.pipe.close()
        return True

    def _spawn(self, start: Start, installation: bootstrap.Installation, key: Key | None) -> None:
        with _new_interpreter(start.notebook_pipes, _PIPE_SIZE) as started:
            handle, self.pid, read_handle, to_worker = started
            self._handle = self.sentinel = handle
            self.finalizer = util.Finalize(self, windows.close_handles, (handle, read_handle))
            message, originals = start.message(piped_input())
            job = (message, [duplicate(original, handle, self.pid) for original in originals])
            if key is not None and key.is_reusable:
                worker = self._reusable = IdleWorker(self.pid, handle, key, has_run=True)
                send(to_worker, for_spawn_main(installation, ReusableWorker, worker.jobs, job))
            else:
                send(to_worker, for_spawn_main(installation, Worker, *job))

    def wait(self, timeout: float | None = None) -> int | None:
        began, worker = time.monotonic(), self._reusable
        if worker is not None:
            with contextlib.suppress(OSError):  # Another thread has closed the pipe.
                if not connection.wait([worker.pipe, self.sentinel], timeout):
                    return None
            with self._reaping:
                if self._reusable is not None:
                    self._reusable = None
                    self._note_end(worker)
        code = super().wait(timeout and max(0, timeout - (time.monotonic() - began)))
        if code is not None:
            self.held = None
            if (ended := vars(self).pop("_demand", None)) is not None:  # One thread gets it.
                ended.leave()
        return code

    def _note_end(self, worker: IdleWorker) -> None:
        try:
            worker.pipe.recv_bytes()
        except (OSError, EOFError):  # The worker has exited, instead of becoming idle.
            worker.dismiss()
        else:
            self.returncode = 0
            (idle_workers.dismiss if self._terminated else idle_workers.keep)(worker)

    def terminate(self) -> None:
        self._terminated = True
        super().terminate()

    kill = terminate


def _inheritable(number: int) -> int:
    """Return a new handle of a standard stream, or of NUL where there is none, as under pythonw."""
    try:
        return reduction.duplicate(msvcrt.get_osfhandle(number), inheritable=True)
    except OSError:
        with io.FileIO(os.devnull, "rb+") as null:
            return reduction.duplicate(msvcrt.get_osfhandle(null.fileno()), inheritable=True)
