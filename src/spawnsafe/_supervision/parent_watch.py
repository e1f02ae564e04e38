"""Ends a worker when its parent has gone, whatever the worker is doing.

Linux kills it when the parent's end of a pipe closes, and Windows when the parent's job does.
Elsewhere, and where it has files to remove first, a thread of its own watches that pipe.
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
_PAUSE = 0.25
_QUIET_PAUSES = 8  # For so long, a manager must have had no client.
_held: weakref.WeakSet[Any] = _state.own(weakref.WeakSet())  # The `Popen`s of tied workers.
_undo: list[Callable[[], object]] = _state.own([])


def hold(popen: Any) -> None:
    """In the parent, tie a worker that has just started."""
    if sys.platform == "win32":
        from .._compat import windows

        windows.end_with_this_process(popen.sentinel)
    else:
        _held.add(popen)


@_state.on(_state.AFTER_FORK)
def _let_go() -> None:
    """A forked child must not keep its siblings' lifelines open."""
    for popen in list(_held):
        for descriptor in mp.parents_ends(popen):
            os.close(descriptor)
    _held.clear()
    _undo.clear()


def tie(sentinel: int, *, is_silent: bool, has_clients: bool = False) -> None:
    """In a worker, follow the parent. `is_silent` says that nothing was ever written to the pipe.

    One that `has_clients` stays for as long as any is connected.
    """
    if _undo or (sys.platform == "win32" and not has_clients):
        return
    if has_clients or not is_silent or not arm(sentinel):
        _watch(sentinel, has_clients)
        return
    _undo.append(lambda: disarm(sentinel))

    worker = os.getpid()

    def remove_it_first() -> None:
        if os.getpid() == worker:
            untie()
            _watch(sentinel, False)

    _undo.append(mp.before_temporary_folder(remove_it_first))


def untie() -> None:
    """Undo `tie`, in a process that is to outlast the pipe."""
    while _undo:
        _undo.pop()()


def arm(sentinel: int) -> bool:
    """Have Linux kill this process at the next event on a silent pipe. Say whether it will."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A sandbox may only imitate Linux.
            fcntl.fcntl(sentinel, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(sentinel, fcntl.F_SETSIG, _SIGKILL)
            fcntl.fcntl(sentinel, fcntl.F_SETFL, os.O_ASYNC)
            if is_cut(sentinel):
                os._exit(1)
            return True
    return False


def disarm(sentinel: int) -> None:
    """Undo `arm`."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(sentinel, fcntl.F_SETFL, 0)


def is_cut(sentinel: int) -> bool:
    """Whether the parent has gone."""
    if sys.platform == "win32":
        from .._compat import windows

        return windows.has_ended(sentinel, 0)
    else:
        import select

        waiter = select.poll()
        waiter.register(sentinel, select.POLLIN)
        return any(not events & select.POLLNVAL for _, events in waiter.poll(0))


def _watch(sentinel: int, has_clients: bool) -> None:
    stop = _thread.allocate_lock()
    stop.acquire()
    pipe = _identity(sentinel)

    def watch() -> None:
        quiet = 0
        while not stop.acquire(timeout=_PAUSE):
            is_orphan = is_cut(sentinel) and _identity(sentinel) == pipe
            quiet = quiet + 1 if is_orphan and not mp.is_serving_clients() else 0
            if quiet > (_QUIET_PAUSES if has_clients else 0):
                try:
                    mp.remove_own_files()
                finally:
                    os._exit(1)

    def end_thread() -> None:
        stop.release()
        pause = _thread.allocate_lock()
        pause.acquire()
        while thread in sys._current_frames():
            pause.acquire(timeout=0.0005)

    with contextlib.suppress(RuntimeError):  # With no thread to spare, it can still do its work.
        thread = _start_without_signals(watch)
        _undo.append(end_thread)


def _identity(sentinel: int) -> object:
    """The program may close the descriptor, and its number then come to mean another file."""
    with contextlib.suppress(OSError):
        return None if sys.platform == "win32" else os.fstat(sentinel).st_ino
    return None


def _start_without_signals(function: Callable[[], None]) -> int:
    """A signal that this thread took would not wake the main one."""
    if sys.platform == "win32":
        return _thread.start_new_thread(function, ())
    else:
        import signal

        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            return _thread.start_new_thread(function, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
