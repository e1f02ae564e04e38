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
import threading

from . import birthmarks, bootstrap, fresh
from . import template_server as server
from .link import Link
from .start import Start, for_spawn_main, handled_signals, send, umask


class _Template:
    def __init__(self, installation: bootstrap.Installation, key: object) -> None:
        self.key = key
        self.refused = False
        self.has_nurseries = os.path.isdir("/proc/self/task")  # Their threads must be counted.
        self.watches_libraries = installation.has_children
        ours, theirs = socket.socketpair()
        orders_end, to_template = os.pipe()
        self.link = Link(ours, private=True)
        their_lifeline, our_lifeline = socket.socketpair()
        self._lifeline = Link(our_lifeline, private=True)
        try:
            with theirs, their_lifeline:
                passed = [theirs.fileno(), their_lifeline.fileno()]
                # It must outlive its workers, whatever is sent to the process group.
                self.pid = fresh.spawn(orders_end, passed, signal.valid_signals())
                message = for_spawn_main(installation, server.Template, *passed)
            send(to_template, message)
        finally:
            os.close(orders_end)
            os.close(to_template)

    def fork(self, request: server.Request, descriptors: list[int]) -> int | None:
        """Return the pid of a new child, or None if this template cannot give one."""
        global _current
        if self.refused or _current is not self:
            return None
        _current = None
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
        _current = self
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


_current: _Template | None = None
_retired: list[_Template] = []
_lock = threading.RLock()


def warm_up(installation: bootstrap.Installation) -> None:
    """Start the first template, which can then come up while the snapshot is taken."""
    with _lock:
        if _current is None:
            _suitable(installation, birthmarks.current())


def _suitable(installation: bootstrap.Installation, marks: object) -> _Template:
    global _current
    key = (installation.method, marks)
    _retired[:] = [old for old in _retired if not old.is_gone()]
    if _current is not None and _current.key != key:
        _current.retire()
        _current = None
    if _current is None:
        _current = _Template(installation, key)
    return _current


def fork(installation: bootstrap.Installation, start: Start, descriptors: list[int]) -> int | None:
    """Fork a worker and return its pid, or None if that cannot be done safely."""
    group = start.group
    request = server.Request(
        start.surroundings, start.preface.imports, handled_signals(), umask(), None, False
    )
    with _lock:
        template = _suitable(installation, group.birthmarks)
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


def _start_nursery(template: _Template, request: server.Request, start: Start) -> Link | None:
    """Return the link to a process that has loaded the snapshot, unless that cannot be forked."""
    orders, handles = start.orders(streams=(0, 1, 2))
    ours, theirs = socket.socketpair()
    link = Link(ours, private=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(theirs)
        orders_end, to_nursery = os.pipe()
        stack.callback(os.close, to_nursery)
        exit_end = stack.enter_context(io.FileIO(os.devnull, "w")).fileno()  # Nobody asks for it.
        passed = [orders_end, exit_end, *(handle.value for handle in handles), theirs.fileno()]
        try:
            pid = template.fork(request._replace(for_nursery=True), passed)
        finally:
            os.close(orders_end)
        if pid is None:
            return None
        send(to_nursery, pickle.dumps(orders))
    with contextlib.suppress(OSError, EOFError):
        if link.receive()[0]:
            return link
    template.has_nurseries = False  # The next snapshot is likely to be the same.
    return None


def _disown() -> None:
    """A forked child needs a template of its own."""
    global _current, _lock
    _retired.clear()
    _current, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_disown)
