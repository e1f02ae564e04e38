"""The parent's side of the template, which imports the libraries once and forks workers."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import sys
import threading
from multiprocessing import spawn

from . import bootstrap, fresh, orders
from . import template_server as server

assert sys.platform != "win32"

# Libraries read these as they are imported, so a template cannot take on new values.
_READ_AT_IMPORT = (
    "OMP_",
    "MKL_",
    "OPENBLAS_",
    "NUMEXPR_",
    "CUDA_",
    "HF_",
    "PYTHON",
    "LD_",
    "LC_",
    "LANG",
)
_LIMITS = [getattr(resource, name) for name in sorted(dir(resource)) if name.startswith("RLIMIT_")]
_UNKNOWN_EXIT = 255


class _Template:
    def __init__(self, installation: bootstrap.Installation, key: object) -> None:
        self.key = key
        self.refused = False
        ours, theirs = socket.socketpair()
        orders_end, to_template = os.pipe()
        self.link = server.Link(ours)
        try:
            with theirs:
                # It must outlive its workers, whatever is sent to the process group.
                self.pid = fresh.spawn(orders_end, [theirs.fileno()], signal.valid_signals())
                message = orders.for_spawn_main(installation, server.Server, theirs.fileno())
            orders.send(to_template, message)
        finally:
            os.close(orders_end)
            os.close(to_template)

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
_lock = threading.Lock()


def fork(
    installation: bootstrap.Installation, start: orders.Start, descriptors: list[int]
) -> int | None:
    """Fork a worker from the template and return its pid, or None if that cannot be done safely."""
    global _current
    key = (installation.method, _inherited_state())
    request = server.Request(
        start.surroundings, start.preface.libraries, orders.handled_signals(), _umask()
    )
    with _lock:
        _retired[:] = [old for old in _retired if not old.is_gone()]
        if _current is not None and _current.key != key:
            _current.retire()
            _current = None
        if _current is None:
            _current = _Template(
                bootstrap.Installation(installation.method, has_children=True), key
            )
        template, _current = _current, None
        if template.refused:
            _current = template
            return None
        try:
            template.link.send(request, descriptors)
            pid: int | None = template.link.receive()[0]
        except (OSError, EOFError):  # It was killed. The next start gets a new one.
            template.retire()
            return None
        except BaseException:
            template.link.close()  # The conversation has broken off halfway.
            _retired.append(template)
            raise
        if pid is None:
            template.refused = True
            template.retire()
        _current = template
        return pid


def read_exit_code(sentinel: int) -> int:
    """Return the exit code that the template has written for a worker."""
    written = os.read(sentinel, server.EXIT_CODE.size)
    return int(server.EXIT_CODE.unpack(written)[0]) if written else _UNKNOWN_EXIT


def _inherited_state() -> object:
    """Return what a worker would take from the template, and cannot be given afterwards."""
    variables = {k: v for k, v in os.environ.items() if k.startswith(_READ_AT_IMPORT)}
    identity = (os.getuid(), os.geteuid(), os.getgid(), os.getpgrp(), os.getsid(0))
    processors = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    limits = list(map(resource.getrlimit, _LIMITS))
    return spawn.get_executable(), variables, identity, processors, limits, os.nice(0)


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _disown() -> None:
    """A forked child must not keep its parent's template alive, nor speak to it."""
    global _current, _lock
    for template in [*_retired, *filter(None, [_current])]:
        template.link.close()
    _retired.clear()
    _current, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_disown)
