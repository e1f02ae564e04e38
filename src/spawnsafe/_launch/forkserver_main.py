"""The processes that fork workers: the template, and a nursery that has loaded one snapshot."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import gc
import os
import pickle
import select
import signal
import socket
import threading
from collections.abc import Callable
from typing import NoReturn

from .. import _adapters
from .._compat import imports
from .._compat.records import NamedTuple
from .._libraries import importing
from .._libraries.import_replay import Import
from .._snapshot.restore import Restoration, import_libraries
from .._supervision import parent_watch
from . import process_resources
from .posix_processes import Link, report_exit
from .start_messages import ProcessEnvironment, StartMessage
from .worker import Worker

# These start native threads, or open devices, that do not survive a fork.
_UNFORKABLE = ("jax", "jaxlib", "tensorflow", "grpc", "mpi4py.MPI")
_NURSERY_PATIENCE_MS = 500  # A pool starts its workers one straight after another.


class Request(NamedTuple):
    """Asks for one process. The descriptors come with it: orders, exit code, then its handles."""

    process_environment: ProcessEnvironment
    imports: list[Import]
    blocked: set[int]
    umask: int
    installation: bytes | None  # A pickle to load first, where the earlier one will not do.
    for_nursery: bool  # If so, the nursery's link is the last descriptor.


class _Server:
    """Forks a worker for each request, and reports how it ended."""

    patience_ms: int | None = None
    restoration: Restoration | None = None

    def __init__(self, descriptor: int, *own: int) -> None:
        self._own = own  # Further descriptors that its children must not keep.
        self._link = Link(socket.socket(fileno=descriptor))
        self._exit_ends: dict[int, int] = {}  # By pid.
        self._woken, self._waker = os.pipe()
        self._retired = False

    def _can_fork(self, request: Request) -> bool:
        return not self._retired

    def _retire(self) -> None:
        """End once the workers have."""
        self._retired = True

    def _serve(self) -> None:
        os.set_blocking(self._waker, False)
        waiter = select.poll()
        waiter.register(self._link.fileno(), select.POLLIN)
        waiter.register(self._woken, select.POLLIN)
        while self._exit_ends or not self._retired:
            signal.signal(signal.SIGCHLD, lambda *_: None)  # An import may have replaced it.
            signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            ready = waiter.poll(None if self._retired else self.patience_ms)
            if not ready:
                self._retire()
            for descriptor, _ in ready:
                if descriptor == self._woken:
                    os.read(self._woken, 4096)
                    self._reap()
                    continue
                request, descriptors = self._link.receive()  # Raises once the parent is gone.
                if request is None:
                    self._retire()
                else:
                    self._link.send(self._fork(request, descriptors))

    def _reap(self) -> None:
        for pid in list(self._exit_ends):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                report_exit(self._exit_ends.pop(pid), os.waitstatus_to_exitcode(status))

    def _fork(self, request: Request, descriptors: list[int]) -> int | None:
        message_fd, exit_end, *handles = descriptors
        pid = None
        if self._can_fork(request):
            with contextlib.suppress(OSError):
                pid = os.fork()
        if pid == 0:
            self._become_child(request, message_fd, exit_end, handles)
        for descriptor in (message_fd, *handles):
            os.close(descriptor)
        if pid is None:
            os.close(exit_end)
        else:
            self._exit_ends[pid] = exit_end
        return pid

    def _become_child(
        self, request: Request, message_fd: int, exit_end: int, handles: list[int]
    ) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.umask(request.umask)
            self._link.close()
            for descriptor in (self._woken, self._waker, *self._own, *self._exit_ends.values()):
                os.close(descriptor)
            with open(message_fd, "rb", closefd=False) as pipe:
                start_message = pickle.load(pipe)
            if request.for_nursery:
                os.close(message_fd)
                os.close(exit_end)
                _PreloadedForkServer(handles.pop()).run(start_message, handles)
            signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked)
            worker = Worker(start_message, handles)
            worker.last_words = _hide_server(start_message.parent, message_fd, exit_end)
            worker.restoration = self.restoration
            worker._bootstrap(message_fd)
        finally:
            os._exit(1)


class ForkServer(_Server):
    """Has the libraries, and none of the user's code. `spawn_main` takes it for a process."""

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        self._tried: set[str] = set()
        try:
            os.close(parent_sentinel)
            parent_watch.arm(self._own[0])  # An import can take longer than anybody would wait.
            process_resources.release_streams(range(3))  # Each worker is given the parent's own.
            if not importing.imported:  # It may yet fork a worker that is used again.
                imports.watch(importing.observe_setters)
            _import_common_modules()
            self._serve()
        finally:
            os._exit(0)

    def _can_fork(self, request: Request) -> bool:
        """Import the libraries that are new; say whether it is still safe to fork."""
        fresh = [one for one in request.imports if one.name not in self._tried]
        new = [one.name for one in fresh]
        if any(
            name.startswith(_UNFORKABLE) and name.partition(".")[0] in _UNFORKABLE for name in new
        ):
            return False
        if request.installation is not None:
            pickle.loads(request.installation)
        if new or not self._tried:
            self._tried.update(new, ["multiprocessing.pool"])
            request.process_environment.apply()
            import_libraries(fresh)
            with contextlib.suppress(Exception):  # A worker that needs it will say what is wrong.
                _adapters.load()
            gc.freeze()  # Collecting first would leave holes, which workers fill and so copy.
        return _is_forkable()


class _PreloadedForkServer(_Server):
    """A child of the template that loads a pool's snapshot once, for its workers to inherit."""

    patience_ms = _NURSERY_PATIENCE_MS

    def run(self, start_message: StartMessage, handles: list[int]) -> NoReturn:
        loader = Worker(start_message, handles)
        loader.settle_in()
        files, threads = process_resources.open_files(), process_resources.native_threads()
        end = loader.lifeline()  # That of the first worker, which does not need it yet.
        assert end is not None
        parent_watch.arm(end)
        self.restoration = loader.load()  # If this fails, each worker tries, and says why.
        parent_watch.disarm(end)
        os.close(end)
        # Workers must not share what loading has opened or started: stock spawn's would not.
        inert = set(process_resources.open_files().values()) <= set(files.values())
        inert &= (
            threads is not None and process_resources.native_threads() == threads and _is_forkable()
        )
        loader.close_spent_handles()
        self._link.send(inert)
        if inert:
            self._serve()
        os._exit(0)

    def _retire(self) -> None:
        """Close the copies of the program's pipes, for whose end someone may be waiting."""
        super()._retire()
        own = {self._link.fileno(), self._woken, self._waker, *self._exit_ends.values()}
        process_resources.release_streams(range(3))
        for descriptor in process_resources.open_files().keys() - own:
            os.close(descriptor)


def _import_common_modules() -> None:
    """Import once what nearly every worker would import as it loads or runs."""
    from multiprocessing import pool, queues, resource_tracker, synchronize  # noqa: F401

    from .._messages import message_pickler  # noqa: F401
    from .._pickling import pickler  # noqa: F401
    from .._supervision import worker_loops  # noqa: F401


def _is_forkable() -> bool:
    if process_resources.uses_cuda() or threading.active_count() > 1:
        return False
    return not any(name in sys.modules for name in _UNFORKABLE)


def _hide_server(parent: int, parent_sentinel: int, exit_end: int) -> Callable[[int], None]:
    """Make `os.getppid` name the process that started this worker, for as long as that lives.

    Returns the function that reports the worker's exit code, if the server is no longer there to.
    """
    stock, server, worker = os.getppid, os.getppid(), os.getpid()

    def getppid() -> int:
        actual = stock()
        if os.getpid() != worker or (actual != server and parent_watch.is_cut(parent_sentinel)):
            return actual
        return parent

    def last_words(code: int) -> None:
        if os.getpid() == worker and stock() != server:
            report_exit(exit_end, code)

    os.getppid = getppid
    return last_words
