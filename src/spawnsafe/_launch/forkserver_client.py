"""The parent's side of the fork server (`forkserver_main`): starts it, and asks it for workers.

`posix.Popen` calls `warm_up` and `fork`. One server is current. It is replaced when it dies, or
when `startup_key()` changes, which covers what a forked worker could not be given later.
"""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import io
import os
import pickle
import signal
from time import monotonic

from .. import _state
from .._pickling.recipes import Handle
from . import bootstrap, posix_processes, process_resources
from .forkserver_main import ForkServer, Request
from .posix_processes import Channel, new_channel
from .start_messages import ImportsAhead, StartMessage
from .starting import Start, for_spawn_main, handled_signals, send, umask

_STREAMS = (0, 1, 2)

_current: _state.Value[_ForkServerHandle | None] = _state.Value(None, _state.AFTER_FORK)
_retired: list[_ForkServerHandle] = _state.container([], _state.AFTER_FORK)  # Yet to be reaped.
_lock = _state.Lock()


class _ForkServerHandle:
    def __init__(
        self, installation: bootstrap.Installation, key: object, ahead: ImportsAhead | None
    ) -> None:
        self.key = key
        self.can_preload = os.path.isdir("/proc/self/task")  # Needed to count native threads.
        self.watches_libraries = installation.has_children
        self.is_claimed = False  # Whether it has been asked for a worker.
        self.imports_sent: set[str] = set()
        self.definitions_token: bytes | None = None  # Of those that it was last sent.
        self._has_refused = False
        self._channel, theirs = new_channel()
        self._kept_open, watched_by_server = new_channel()  # On Linux, closing kills the server.
        with theirs, watched_by_server:
            passed = [theirs.fileno(), watched_by_server.fileno()]
            message = for_spawn_main(installation, ForkServer, ahead, *passed)
            # The server must outlive its workers, whatever is sent to the process group.
            self._pid = posix_processes.spawn_reading(message, passed, signal.valid_signals())

    def fork(self, request: Request, descriptors: list[int]) -> int | None:
        """Return a new child's pid, `NUMBER_IN_USE`, or None if this server can give no child."""
        if self._has_refused or _current.value is not self:
            return None
        self.is_claimed = True
        _current.value = None  # If this call is interrupted, the server is not used again.
        try:
            self._channel.send(request, descriptors)
            pid: int | None = self._channel.receive()[0]
        except (OSError, EOFError):  # The server was killed. The next start gets a new one.
            self.retire()
            return None
        except BaseException:
            self._channel.close()  # The next request might be given the answer to this one.
            _retired.append(self)
            raise
        if pid is None:  # The handle stays current, since a new server would refuse too.
            self._has_refused = True
            self.retire()
        _current.value = self
        return pid

    def retire(self) -> None:
        """Tell the server to exit once its workers have."""
        with contextlib.suppress(OSError):
            self._channel.send(None)
        _retired.append(self)

    def is_gone(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(self._pid, os.WNOHANG)[0] == 0:
                return False
        self._channel.close()
        return True


def warm_up(installation: bootstrap.Installation) -> None:
    """Start a server if there is none, so that it comes up while the snapshot is taken."""
    with _lock:
        if _current.value is None:
            _server_for(installation, process_resources.startup_key())


def is_running() -> bool:
    return _current.value is not None


def prestart(installation: bootstrap.Installation, ahead: ImportsAhead, seconds: float) -> None:
    """Start a server that makes some imports now, and retires unless it is used in `seconds`."""
    with _lock:
        server = _server_for(installation, process_resources.startup_key(), ahead)
    deadline = monotonic() + seconds

    def expire() -> bool:
        with _lock:
            if _current.value is server and not server.is_claimed and monotonic() >= deadline:
                _current.value = None
                server.retire()
            return not server.is_claimed and not server.is_gone()

    _state.repeat_periodically(expire)


def _server_for(
    installation: bootstrap.Installation, startup_key: object, ahead: ImportsAhead | None = None
) -> _ForkServerHandle:
    key = (installation.method, startup_key)
    _retired[:] = [server for server in _retired if not server.is_gone()]
    if _current.value is not None and _current.value.key != key:
        _current.value.retire()
        _current.value = None
    if _current.value is None:
        _current.value = _ForkServerHandle(installation, key, ahead)
    return _current.value


def fork(
    installation: bootstrap.Installation, start: Start, message_fd: int, exit_fd: int
) -> tuple[int, StartMessage] | None:
    """Have a worker forked. Return its pid and what to send it, or None if that is not safe."""
    shared, header = start.shared, start.snapshot.header
    message, handles = start.message(_STREAMS)
    with _lock:
        server = _server_for(installation, shared.startup_key)
        new = [record for record in header.imports if record.name not in server.imports_sent]
        server.imports_sent.update(record.name for record in new)
        ahead = ImportsAhead(start.process_environment, new, header.warmed_up)
        request = Request(os.getpid(), ahead, handled_signals(), umask(), message.numbering)
        if installation.has_children and not server.watches_libraries:
            server.watches_libraries = True
            request = request._replace(installation=pickle.dumps(installation))
        definitions = start.snapshot.definitions
        if start.is_first and definitions and definitions.header.token != server.definitions_token:
            server.definitions_token = definitions.header.token
            request = request._replace(definitions=definitions)
        if start.is_first and start.snapshot.may_preload and server.can_preload:
            shared.preloaded_server = _start_preloaded_server(server, request, message, handles)
            request = request._replace(installation=None, definitions=None)
        if (preloaded := shared.preloaded_server) is not None:
            short, few = start.message(_STREAMS, is_preloaded=True)
            with contextlib.suppress(OSError, EOFError):  # The preloaded server has exited.
                descriptors = [message_fd, exit_fd, *(handle.value for handle in few)]
                preloaded.send(request._replace(numbering=short.numbering), descriptors)
                if pid := preloaded.receive()[0]:
                    return pid, short
        pid = server.fork(request, [message_fd, exit_fd, *(handle.value for handle in handles)])
        return (pid, message) if pid else None


def _start_preloaded_server(
    server: _ForkServerHandle, request: Request, message: StartMessage, handles: list[Handle]
) -> Channel | None:
    """Return the channel to a process that has loaded the snapshot, or None if it cannot fork."""
    channel, theirs = new_channel()
    with contextlib.ExitStack() as stack:
        stack.enter_context(theirs)
        message_fd, to_preloaded = os.pipe()
        stack.callback(os.close, to_preloaded)
        exit_fd = stack.enter_context(io.FileIO(os.devnull, "w")).fileno()  # Nobody reads it.
        passed = [message_fd, exit_fd, *(handle.value for handle in handles), theirs.fileno()]
        try:
            pid = server.fork(request._replace(preload=True), passed)
        finally:
            os.close(message_fd)
        if not pid:
            return None
        send(to_preloaded, pickle.dumps(message))
    with contextlib.suppress(OSError, EOFError):
        if channel.receive()[0]:  # Whether it is safe to fork, now that the snapshot is loaded.
            return channel
    server.can_preload = False  # The next snapshot is likely to fail in the same way.
    return None
