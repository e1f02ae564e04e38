"""Holds spawnsafe's mutable globals, in parent and workers alike, and resets them when it must.

Each module declares its mutable variables through this one, naming the events that reset them:

    _tokens: dict[int, bytes] = _state.container({}, _state.AT_SNAPSHOT_END)   # Emptied in place.
    _current = _state.Value(None, _state.AFTER_FORK)                     # Read as `.value`.
    _lock = _state.Lock()                                                # Free in a forked child.

A variable with no event lasts as long as the process, and a forked child inherits its value.
Cleanup that is more than a reset goes in a function decorated with `on(event)`.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every `spawnsafe run`.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Generic, Protocol, TypeVar

    class _Container(Protocol):
        def clear(self) -> None: ...

    _T = TypeVar("_T")
    _ContainerT = TypeVar("_ContainerT", bound=_Container)
    _Callback = TypeVar("_Callback", bound=Callable[[], object])
else:
    _T, Generic = None, {None: object}  # So `Generic[_T]` is plain `object`.


class Event:
    """A moment at which state is reset. Callbacks run in the order of their registration."""

    def __init__(self) -> None:
        self.callbacks: list[Callable[[], object]] = []

    def fire(self) -> None:
        for callback in self.callbacks:
            callback()


# In the child of a real fork, which has none of its parent's threads or child processes.
AFTER_FORK = Event()
# In a reusable DataLoader worker, as it drops one snapshot to wait for the next.
AT_SNAPSHOT_END = Event()
# As the interpreter exits. If spawnsafe still referred to a module or class of the user's, CPython
# would tear that module down later, when the user's destructors no longer find their globals.
AT_EXIT = Event()
# In a notebook's kernel, when the user has interrupted a cell.
ON_CELL_INTERRUPT = Event()

atexit.register(AT_EXIT.fire)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=AFTER_FORK.fire)


def on(event: Event) -> Callable[[_Callback], _Callback]:
    """Decorate a function that is to be called at an event."""

    def register(callback: _Callback) -> _Callback:
        event.callbacks.append(callback)
        return callback

    return register


def container(contents: _ContainerT, *cleared: Event) -> _ContainerT:
    """Arrange for a dict, list or set to be emptied in place at these events, and return it."""
    for event in cleared:
        event.callbacks.append(contents.clear)
    return contents


class Value(Generic[_T]):
    """A variable, read and set as `.value`, that returns to its initial value at these events."""

    __slots__ = ("value",)

    def __init__(self, value: _T, *reset: Event) -> None:
        self.value = value
        for event in reset:
            event.callbacks.append(lambda: setattr(self, "value", value))


class Lock:
    """A reentrant lock that a forked child finds free, whichever thread held it in the parent."""

    def __init__(self) -> None:
        self._renew()
        AFTER_FORK.callbacks.append(self._renew)

    def _renew(self) -> None:
        self._lock = _thread.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        # A child that was forked inside the block has a new lock, which it does not hold.
        if self._lock._is_owned():  # type: ignore[attr-defined]
            self._lock.release()


# Held while multiprocessing forks. Our threads hold it too while they use another lock, such as
# that of `sys.stderr`, so that no child is forked with that other lock held for ever.
forking = Lock()

# Whether this process has forked, or is a fork. Another process may then share its anonymous maps.
has_forked = Value(False)


def _note_fork() -> None:
    has_forked.value = True


if sys.platform != "win32":
    os.register_at_fork(before=_note_fork)

# Objects of the present snapshot that must not be finalised or freed before it ends.
kept_alive: list[object] = container([], AT_SNAPSHOT_END)

_periodic: set[Callable[[], bool]] = container(set(), AFTER_FORK)
_periodic_lock = Lock()
timer_thread: Value[int | None] = Value(None, AFTER_FORK)  # Its ident, while it runs.


def repeat_periodically(callback: Callable[[], bool]) -> None:
    """Call `callback()` about once a second until it returns False, to expire cached state.

    The timer is a bare `_thread`, which neither shows in the program's `threading.enumerate()` nor
    delays its exit. It runs only while there is a callback.
    """
    with _periodic_lock:
        _periodic.add(callback)
        if timer_thread.value is None:
            try:
                timer_thread.value = start_without_signals(_run_timer)
            except RuntimeError:  # The interpreter is exiting, or is out of threads.
                return


def start_without_signals(function: Callable[[], None]) -> int:
    """Start a thread that blocks signals, since a signal sent to it would not wake the main one."""
    if sys.platform == "win32":
        return _thread.start_new_thread(function, ())
    else:
        import signal

        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            return _thread.start_new_thread(function, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_timer() -> None:
    pause = _thread.allocate_lock()  # Not `time.sleep`, which the program may have mocked.
    pause.acquire()
    while True:
        pause.acquire(timeout=1)
        with _periodic_lock:
            due = list(_periodic)
            _periodic.clear()
        unfinished = [callback for callback in due if callback()]
        with _periodic_lock:
            _periodic.update(unfinished)
            if not _periodic:
                timer_thread.value = None
                return
