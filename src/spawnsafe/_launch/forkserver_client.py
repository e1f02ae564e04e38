"""The parent's side of the template, which imports the libraries once and forks workers."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import io
import os
import pickle
import signal
import socket

from .. import _state
from . import bootstrap, forkserver_main, posix_processes, process_resources
from .posix_processes import Link
from .starting import Start, for_spawn_main, handled_signals, send, umask


class _ForkServerHandle:
    def __init__(self, installation: bootstrap.Installation, key: object) -> None:
        self.key = key
        self.refused = False
        self.has_nurseries = os.path.isdir("/proc/self/task")  # Their threads must be counted.
        self.watches_libraries = installation.has_children
        ours, theirs = socket.socketpair()
        message_fd, to_template = os.pipe()
        self.link = Link(ours, private=True)
        their_lifeline, our_lifeline = socket.socketpair()
        self._lifeline = Link(our_lifeline, private=True)
        try:
            with theirs, their_lifeline:
                passed = [theirs.fileno(), their_lifeline.fileno()]
                # It must outlive its workers, whatever is sent to the process group.
                self.pid = posix_processes.spawn_interpreter(
                    message_fd, passed, signal.valid_signals()
                )
                message = for_spawn_main(installation, forkserver_main.ForkServer, *passed)
            send(to_template, message)
        finally:
            os.close(message_fd)
            os.close(to_template)

    def fork(self, request: forkserver_main.Request, descriptors: list[int]) -> int | None:
        """Return the pid of a new child, or None if this template cannot give one."""
        if self.refused or _current.value is not self:
            return None
        _current.value = None
        try:
            self.link.send(request, descriptors)
            pid: int | None = self.link.receive()[0]
        except (OSError, EOFError):  # It was killed. The next start gets a new one.
            self.retire()
            return None
        except BaseException:
            self.link.close()  # The conversation has broken off halfway.
            _retired.append(self)
            raise
        if pid is None:
            self.refused = True
            self.retire()
        _current.value = self
        return pid

    def retire(self) -> None:
        """Let it end once its workers have."""
        with contextlib.suppress(OSError):
            self.link.send(None)
        _retired.append(self)

    def is_gone(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                return False
        self.link.close()
        return True


_current: _state.Value[_ForkServerHandle | None] = _state.Value(None, _state.AFTER_FORK)
_retired: list[_ForkServerHandle] = _state.own([], _state.AFTER_FORK)
_lock = _state.Lock()


def warm_up(installation: bootstrap.Installation) -> None:
    """Start the first template, which can then come up while the snapshot is taken."""
    with _lock:
        if _current.value is None:
            _suitable(installation, process_resources.startup_key())


def _suitable(installation: bootstrap.Installation, marks: object) -> _ForkServerHandle:
    key = (installation.method, marks)
    _retired[:] = [old for old in _retired if not old.is_gone()]
    if _current.value is not None and _current.value.key != key:
        _current.value.retire()
        _current.value = None
    if _current.value is None:
        _current.value = _ForkServerHandle(installation, key)
    return _current.value


def fork(installation: bootstrap.Installation, start: Start, descriptors: list[int]) -> int | None:
    """Fork a worker and return its pid, or None if that cannot be done safely."""
    group = start.group
    request = forkserver_main.Request(
        start.process_environment, start.header.imports, handled_signals(), umask(), None, False
    )
    with _lock:
        template = _suitable(installation, group.startup_key)
        if installation.has_children and not template.watches_libraries:
            template.watches_libraries = True
            request = request._replace(installation=pickle.dumps(installation))
        if start.is_first and group.snapshot.loads_once and template.has_nurseries:
            group.nursery = _start_nursery(template, request, start)
            request = request._replace(installation=None)
        if group.nursery is not None:
            with contextlib.suppress(OSError, EOFError):  # It has ended.
                group.nursery.send(request, descriptors)
                pid: int | None = group.nursery.receive()[0]
                if pid is not None:
                    return pid
        return template.fork(request, descriptors)


def _start_nursery(
    template: _ForkServerHandle, request: forkserver_main.Request, start: Start
) -> Link | None:
    """Return the link to a process that has loaded the snapshot, unless that cannot be forked."""
    start_message, handles = start.start_message(streams=(0, 1, 2))
    ours, theirs = socket.socketpair()
    link = Link(ours, private=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(theirs)
        message_fd, to_nursery = os.pipe()
        stack.callback(os.close, to_nursery)
        exit_end = stack.enter_context(io.FileIO(os.devnull, "w")).fileno()  # Nobody asks for it.
        passed = [message_fd, exit_end, *(handle.value for handle in handles), theirs.fileno()]
        try:
            pid = template.fork(request._replace(for_nursery=True), passed)
        finally:
            os.close(message_fd)
        if pid is None:
            return None
        send(to_nursery, pickle.dumps(start_message))
    with contextlib.suppress(OSError, EOFError):
        if link.receive()[0]:
            return link
    template.has_nurseries = False  # The next snapshot is likely to be the same.
    return None
