"""The fork server: a process that has imported the program's libraries, and forks workers.

The parent (`forkserver_client`) sends a `Request` over a private socket, and gets back a pid, or
None if forking is not safe. The server reaps its workers, and reports their exit codes. For a pool
with a large snapshot it forks a preloaded fork server, whose workers inherit the loaded snapshot.
It also keeps a large project's functions and classes, loaded, for as long as they are unchanged.
The pipe `message_fd` brings a worker its start message, and `exit_fd` takes its exit code back.
"""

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

from .. import _state
from .._compat import imports
from .._compat.descriptor_table import open_files
from .._compat.records import NamedTuple
from .._known_libraries import UNFORKABLE
from .._libraries import importing
from .._snapshot import cached_definitions
from .._snapshot.headers import Definitions
from .._snapshot.restore import Restoration, keep_definitions
from .._supervision import parent_watch
from . import posix_numbering, process_resources
from .posix_processes import Channel, report_exit
from .start_messages import ImportsAhead, Numbering, StartMessage
from .worker import Worker, import_ahead, import_common_modules

NUMBER_IN_USE = 0  # In place of a pid: a library in the server holds a number that the start needs.
_PRELOADED_TIMEOUT_MS = 500  # A pool starts its workers one straight after another.


class Request(NamedTuple):
    """Asks for one process. It comes with `message_fd`, `exit_fd` and the message's handles."""

    parent_pid: int
    ahead: ImportsAhead
    blocked_signals: set[int]
    umask: int
    numbering: Numbering
    installation: bytes | None = None  # A pickled `Installation` to replace the server's own.
    definitions: Definitions | None = None  # To keep in place of any earlier ones.
    preload: bool = False  # Asks for a preloaded fork server. The last descriptor is its channel.


class _Server:
    """Forks a worker for each request, and reports how it ended."""

    timeout_ms: int | None = None  # The server retires when nothing has happened for this long.
    restoration: Restoration | None = None  # The loaded snapshot, in a preloaded server.

    def __init__(self, channel_fd: int, *watched_fds: int) -> None:
        self._channel = Channel(socket.socket(fileno=channel_fd))
        self._watched_fds = watched_fds  # For `parent_watch`. A preloaded server has none.
        self._exit_fds: dict[int, int] = {}  # By pid.
        self._parent_pid = 0
        self._wakeup_reader, self._wakeup_writer = os.pipe()  # SIGCHLD writes to this pipe.
        self._retired = False

    def _pipe_fds(self) -> list[int]:
        return [self._wakeup_reader, self._wakeup_writer, *self._exit_fds.values()]

    def _can_fork(self, request: Request) -> bool:
        return not self._retired

    def _retire(self) -> None:
        """Exit once the workers have."""
        self._retired = True

    def _serve(self) -> None:
        os.set_blocking(self._wakeup_writer, False)
        poller = select.poll()
        poller.register(self._channel.fileno(), select.POLLIN)
        poller.register(self._wakeup_reader, select.POLLIN)
        while self._exit_fds or not self._retired:
            signal.signal(signal.SIGCHLD, lambda *_: None)  # An import may have replaced it.
            signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            ready = poller.poll(None if self._retired else self.timeout_ms)
            if not ready:
                self._retire()
            for descriptor, _ in ready:
                if descriptor == self._wakeup_reader:
                    os.read(self._wakeup_reader, 4096)
                    self._reap()
                    continue
                request, descriptors = self._channel.receive()  # Raises once the parent is gone.
                if request is None:
                    self._retire()
                else:
                    self._channel.send(self._fork(request, descriptors))

    def _reap(self) -> None:
        for pid in list(self._exit_fds):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                report_exit(self._exit_fds.pop(pid), os.waitstatus_to_exitcode(status))
                with contextlib.suppress(OSError):  # The parent has ended, or become another user.
                    os.kill(self._parent_pid, signal.SIGCHLD)  # It may be waiting for that.

    def _fork(self, request: Request, descriptors: list[int]) -> int | None:
        message_fd, exit_fd, *handles = descriptors
        pid, self._parent_pid = None, request.parent_pid
        if self._can_fork(request):
            ours = [self._channel.fileno(), *self._pipe_fds(), *self._watched_fds, *descriptors]
            pid = NUMBER_IN_USE
            if posix_numbering.has_room_for(request.numbering, ours):
                pid = self._fork_child(request, message_fd, exit_fd, handles)
        for descriptor in (message_fd, *handles):
            os.close(descriptor)
        if pid:
            self._exit_fds[pid] = exit_fd
        else:
            os.close(exit_fd)
        return pid

    def _fork_child(
        self, request: Request, message_fd: int, exit_fd: int, handles: list[int]
    ) -> int | None:
        try:
            pid = os.fork()
        except OSError:
            return None
        if pid == 0:
            self._become_child(request, message_fd, exit_fd, handles)
        return pid

    def _become_child(
        self, request: Request, message_fd: int, exit_fd: int, handles: list[int]
    ) -> NoReturn:
        try:
            _state.has_forked.value = False  # The server has none of the program's maps.
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.umask(request.umask)
            self._channel.close()
            for descriptor in (*self._pipe_fds(), *self._watched_fds):
                os.close(descriptor)
            with open(message_fd, "rb", closefd=False) as pipe:
                message = pickle.load(pipe)
            numbering = request.numbering
            message_fd, exit_fd = posix_numbering.renumber(numbering, handles, message_fd, exit_fd)
            if request.preload:
                os.close(message_fd)
                os.close(exit_fd)
                _PreloadedForkServer(handles.pop()).run(message, handles)
            signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked_signals)
            worker = Worker(message, handles)
            worker.on_exit = _patch_getppid(message.parent_pid, message_fd, exit_fd)
            worker.restoration = self.restoration
            worker.run_and_exit(message_fd)
        finally:
            os._exit(1)


class ForkServer(_Server):
    """Has the libraries, and has run no user code. `spawn_main` unpickles it as a `Process`."""

    def __init__(self, ahead: ImportsAhead | None, *descriptors: int) -> None:
        super().__init__(*descriptors)
        self._ahead = ahead
        self._tried: set[str] = set()  # The modules whose import has been attempted.
        self._warmed_up: list[str] | None = None  # None until the first imports.
        self._definitions: Definitions | None = None
        self._are_definitions_due = False  # Whether they are yet to be loaded.
        self._spoils_devices = False

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        try:
            os.close(parent_sentinel)
            parent_watch.kill_on_close(self._watched_fds[0])  # Even during a slow import.
            process_resources.release_streams(range(3))  # Each worker is given the parent's own.
            imports.watch(importing.observe_import)  # A worker may start workers in turn.
            import_common_modules()
            if self._ahead is not None:
                self._import(self._ahead)
            self._serve()
        finally:
            os._exit(0)

    def _can_fork(self, request: Request) -> bool:
        if request.installation is not None:
            pickle.loads(request.installation)
        if request.definitions is not None:
            self._definitions, self._are_definitions_due = request.definitions, True
        if not self._import(request.ahead):
            return False
        if self._definitions is not None and self._are_definitions_due:
            self._are_definitions_due = False
            keep_definitions(self._definitions)
        return _is_forkable() and not self._spoils_devices

    def _import(self, ahead: ImportsAhead) -> bool:
        """Import the libraries that are new, or return False if any would make forking unsafe."""
        new = [record for record in ahead.imports if record.name not in self._tried]
        if any(f"{record.name}.".startswith(f"{name}.") for record in new for name in UNFORKABLE):
            return False
        if new or self._warmed_up != ahead.warmed_up:
            self._tried.update(record.name for record in new)
            self._warmed_up = ahead.warmed_up
            cached_definitions.drop()  # Once frozen, they could never be freed.
            self._are_definitions_due = True
            import_ahead(ahead._replace(imports=new))
            gc.freeze()  # Collecting first would leave holes, which workers fill and so copy.
            self._spoils_devices = _fork_spoils_devices()
        return True


class _PreloadedForkServer(_Server):
    """A child of the fork server that loads a pool's snapshot once, for its workers to inherit."""

    timeout_ms = _PRELOADED_TIMEOUT_MS

    def run(self, message: StartMessage, handles: list[int]) -> NoReturn:
        loader = Worker(message, handles)
        loader.adopt_environment()
        files, threads = open_files(), process_resources.native_threads()
        assert message.parent_pipe is not None
        parent_pipe = handles[message.parent_pipe]  # The first worker's, borrowed during the load.
        parent_watch.kill_on_close(parent_pipe)
        self.restoration = loader.load_snapshot()  # If this fails, each worker tries, and says why.
        parent_watch.cancel_kill_on_close(parent_pipe)
        os.close(parent_pipe)
        # Workers must not share what loading has opened or started: stock spawn's would not.
        no_new_files = set(open_files().values()) <= set(files.values())
        no_new_threads = threads is not None and process_resources.native_threads() == threads
        can_fork = no_new_threads and no_new_files and _is_forkable() and not _fork_spoils_devices()
        loader.close_payload_descriptors()
        self._channel.send(can_fork)
        if can_fork:
            self._serve()
        os._exit(0)

    def _retire(self) -> None:
        """Also close the copies of the program's pipes, since a reader may be waiting for EOF."""
        super()._retire()
        process_resources.release_streams(range(3))
        for descriptor in open_files().keys() - {
            self._channel.fileno(),
            *self._pipe_fds(),
        }:
            os.close(descriptor)


def _is_forkable() -> bool:
    if process_resources.uses_device() or threading.active_count() > 1:
        return False
    return not any(name in sys.modules for name in UNFORKABLE)


def _fork_spoils_devices() -> bool:
    """Whether a child of this process could not use a GPU.

    Merely counting GPUs has that effect, as DeepSpeed's import does. torch tells only the child.
    """
    modules = process_resources.device_modules()
    if not modules:
        return False
    try:
        pid = os.fork()
    except OSError:
        return True
    if pid == 0:
        try:
            os._exit(any(getattr(module, "_is_in_bad_fork", bool)() for module in modules))
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] != 0


def _patch_getppid(parent: int, parent_sentinel: int, exit_fd: int) -> Callable[[int], None]:
    """Make `os.getppid` name `parent` while that lives, as torch's `ManagerWatchdog` expects.

    Returns a function by which the worker reports its own exit code if the server has died.
    """
    stock, server, worker = os.getppid, os.getppid(), os.getpid()

    def getppid() -> int:
        actual = stock()
        if os.getpid() != worker or (actual != server and parent_watch.is_closed(parent_sentinel)):
            return actual
        return parent

    def on_exit(code: int) -> None:
        if os.getpid() == worker and stock() != server:
            report_exit(exit_fd, code)

    os.getppid = getppid
    return on_exit
