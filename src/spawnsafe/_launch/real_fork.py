"""Tells, on Linux, whether this process can safely be forked at this moment.

A fork is the best copy of a process, so `context` uses one unless this module finds:

- another thread, whose locks the child would find held for ever;
- an open device, such as a GPU, whose driver a child cannot use;
- a connection or a file that is being read, on which parent and workers would race.

Whatever is unknown counts as unsafe, which only means that the worker starts from a snapshot.
"""

from __future__ import annotations

import sys

assert sys.platform == "linux"

import _socket
import contextlib
import fcntl
import io
import os
import stat
from collections.abc import Iterator
from types import FrameType

from .. import _state
from .._adapters import fork_safe_threads
from .._compat import descriptor_table, mp
from .._compat.yielding_lock import other_frames
from .._inspect.threads import stack_from

_MEMORY_DEVICES = 1  # The major number of /dev/null, /dev/zero and /dev/urandom.

# The threads that the last `_stop_threads_as_for_a_fork` has left running.
_unstoppable: set[str] = _state.container(set(), _state.AFTER_FORK)


def why_unsafe(*, watches_children: bool) -> str | None:
    """Return what stands against a fork, as a clause, or None if nothing does.

    `watches_children` says that the program would notice the exit of a child that is not its own.
    Call this inside `signals.deferred()`, since it may fork and reap such a child.
    """
    try:
        return next(_reasons(watches_children), None)
    except OSError as error:  # There is no /proc, say.
        return f"this process could not be examined ({error})"


def _reasons(watches_children: bool) -> Iterator[str]:
    frames = other_frames()
    yield from filter(None, map(_why_thread_is_unsafe, frames.values()))
    streams = set(map(descriptor_table.identity_of, range(3)))
    for number, identity in descriptor_table.open_files().items():
        if identity not in streams and not _may_be_shared(number):
            yield f"{os.readlink(f'/proc/self/fd/{number}')} is open"
    python_threads, threads = len(frames) + 1, _threads()
    if len(threads) > python_threads and not watches_children and not _unstoppable & threads:
        _stop_threads_as_for_a_fork()
        threads = _threads()
        _unstoppable.update(_not_pythons(threads) if len(threads) > python_threads else ())
    if len(threads) > python_threads:
        yield "compiled code has a thread, as OpenMP does once it has been used"


def _why_thread_is_unsafe(innermost: FrameType) -> str | None:
    stack = list(stack_from(innermost))[::-1]
    while stack[1:] and stack[0].f_globals.get("__name__") == "threading":
        del stack[0]
    module, function = str(stack[0].f_globals.get("__name__")), stack[0].f_code.co_name
    is_safe = fork_safe_threads.PYTHON.get((module, function))
    if module in ("spawnsafe._state", "spawnsafe._supervision.parent_watch"):
        return None  # These two take only locks that `_state` renews in a child.
    return None if is_safe and is_safe(stack) else f"another thread is in {module}.{function}"


def _may_be_shared(number: int) -> bool:
    """Whether parent and workers can all use a descriptor, with no race that fork alone has."""
    status = os.fstat(number)
    if stat.S_ISSOCK(status.st_mode):
        return not _is_connection(number)
    if stat.S_ISCHR(status.st_mode):
        return os.major(status.st_rdev) == _MEMORY_DEVICES or os.isatty(number)
    if stat.S_ISREG(status.st_mode):
        is_only_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
        return is_only_written or _is_shared_memory(number, status.st_ino)
    return stat.S_ISFIFO(status.st_mode)


def _is_connection(number: int) -> bool:
    """A listener is none. Nor is a `Pipe`, or a `Manager`'s socket, which a child opens anew."""
    # With any other type, a default timeout would make the program's socket non-blocking.
    copy = _socket.socket(type=_socket.SOCK_NONBLOCK, fileno=os.dup(number))
    with contextlib.closing(copy):
        try:
            peer = copy.getpeername()
        except OSError:
            return not copy.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN)
        return bool(peer or copy.getsockname()) and peer not in mp.manager_addresses()


def _is_shared_memory(number: int, inode: int) -> bool:
    """Whether a file is memory that processes are meant to write together, as a `Value` is."""
    if os.readlink(f"/proc/self/fd/{number}").startswith("/memfd:"):
        return True
    with io.FileIO("/proc/self/maps") as maps:
        rows = (line.split() for line in maps.readall().splitlines() if b" rw-s " in line)
        return any(int(row[4]) == inode for row in rows)


def _threads() -> set[str]:
    """Return the ids of this process's threads, less the native ones that are known to be safe."""
    threads = set(os.listdir("/proc/self/task"))
    for thread in list(threads) if len(threads) > 1 else ():
        try:
            with io.FileIO(f"/proc/self/task/{thread}/comm") as name:
                if os.fsdecode(name.readall().strip()) in fork_safe_threads.NATIVE_NAMES:
                    threads.remove(thread)
        except OSError:  # It has ended.
            threads.remove(thread)
    return threads


def _not_pythons(threads: set[str]) -> set[str]:
    known = sys.modules["threading"].enumerate()
    return threads - {str(thread.native_id) for thread in known}


def _stop_threads_as_for_a_fork() -> None:
    """Have libraries stop the threads that they stop at any fork, as OpenBLAS does.

    Nothing else tells those from OpenMP's, which stay. They start again when they are needed. So
    this forks, in C, where none of Python's hooks runs, and the child exits at once.
    """
    import ctypes

    pid = ctypes.PyDLL(None).fork()
    if pid == 0:
        os._exit(0)
    with contextlib.suppress(ChildProcessError):  # The program ignores SIGCHLD.
        if pid > 0:
            os.waitpid(pid, 0)
