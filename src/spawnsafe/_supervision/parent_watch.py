"""Ends a worker when its parent has gone, whatever the worker is doing.

The parent calls `register_worker`, and the worker `start_watching`. The worker has the read end of
a pipe, its `sentinel`, whose write end only the parent holds. Linux sends SIGKILL when that closes.
Elsewhere, or if the worker must remove multiprocessing's temporary files before it exits, a thread
polls the pipe. On Windows the worker is in a job object, which ends with the parent.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat import mp

if sys.platform == "linux":
    import fcntl

_SIGKILL = 9
_POLL_SECONDS = 0.25
_QUIET_POLLS = 8  # An orphaned `Manager` server exits after this many polls find no client.
_popens: weakref.WeakSet[Any] = _state.container(weakref.WeakSet())  # Of the workers that watch us.
# What `stop_watching` must call. It is empty exactly when this process is not watching.
_undo: list[Callable[[], object]] = _state.container([])


def register_worker(popen: Any) -> None:
    """In the parent, register a new worker that is to end when this process does."""
    if sys.platform == "win32":
        from .._compat import windows

        windows.end_with_this_process(popen.sentinel)
    else:
        _popens.add(popen)


def parent_ends() -> list[int]:
    """Return this process's ends of its workers' pipes, which no other process may hold."""
    return [descriptor for popen in list(_popens) for descriptor in mp.parent_pipe_ends(popen)]


@_state.on(_state.AFTER_FORK)
def _close_parent_ends() -> None:
    """Close a forked child's copies of the parent's ends, which would keep its siblings alive."""
    for descriptor in parent_ends():
        os.close(descriptor)
    _popens.clear()
    _undo.clear()


def start_watching(sentinel: int, *, never_written: bool, has_clients: bool = False) -> None:
    """In a worker, arrange to exit once `sentinel` has closed. A second call does nothing.

    `never_written` allows SIGKILL, which a write to the pipe would send too. `has_clients` is for a
    `multiprocessing.Manager` server, which lives on while any client is connected.
    """
    if _undo or (sys.platform == "win32" and not has_clients):
        return
    if has_clients or not never_written or not kill_on_close(sentinel):
        _watch_in_thread(sentinel, has_clients)
        return
    _undo.append(lambda: cancel_kill_on_close(sentinel))
    worker = os.getpid()

    def switch_to_thread() -> None:  # SIGKILL would leave the temporary folder behind.
        if os.getpid() == worker:
            stop_watching()
            _watch_in_thread(sentinel, False)

    _undo.append(mp.before_temporary_folder(switch_to_thread))  # That call returns its own undo.


def stop_watching() -> None:
    """Undo `start_watching`, as a reusable DataLoader worker must before its pipe is closed."""
    while _undo:
        _undo.pop()()


def kill_on_close(sentinel: int) -> bool:
    """Have Linux kill this process when a pipe closes, or is written to. Say whether it will."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A sandbox may only imitate Linux.
            fcntl.fcntl(sentinel, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(sentinel, fcntl.F_SETSIG, _SIGKILL)
            fcntl.fcntl(sentinel, fcntl.F_SETFL, os.O_ASYNC)
            if is_closed(sentinel):
                os._exit(1)
            return True
    return False


def cancel_kill_on_close(sentinel: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(sentinel, fcntl.F_SETFL, 0)


def is_closed(sentinel: int) -> bool:
    """Whether the parent's end of the pipe is closed or, on Windows, the parent has ended."""
    if sys.platform == "win32":
        from .._compat import windows

        return windows.has_ended(sentinel, 0)
    else:
        import select

        from .._compat.polling import poller_for

        return any(not events & select.POLLNVAL for _, events in poller_for(sentinel).poll(0))


def _watch_in_thread(sentinel: int, has_clients: bool) -> None:
    stop = _thread.allocate_lock()
    stop.acquire()
    inode = _inode(sentinel)

    def watch() -> None:
        quiet_polls = 0
        while not stop.acquire(timeout=_POLL_SECONDS):
            is_orphan = is_closed(sentinel) and _inode(sentinel) == inode
            quiet_polls = quiet_polls + 1 if is_orphan and not mp.is_serving_clients() else 0
            if quiet_polls > (_QUIET_POLLS if has_clients else 0):
                try:
                    mp.remove_own_files()
                finally:
                    os._exit(1)

    def end_thread() -> None:
        stop.release()
        pause = _thread.allocate_lock()  # The program may have mocked `time.sleep`.
        pause.acquire()
        while thread in sys._current_frames():
            pause.acquire(timeout=0.0005)

    with contextlib.suppress(RuntimeError):  # With no thread to spare, the worker runs unwatched.
        thread = _state.start_without_signals(watch)
        _undo.append(end_thread)


def _inode(sentinel: int) -> object:
    """Return the pipe's inode. If the program closes `sentinel`, its number may be reused."""
    with contextlib.suppress(OSError):
        return None if sys.platform == "win32" else os.fstat(sentinel).st_ino
    return None
