"""Pauses parts of the interpreter while spawnsafe works: the collector, warnings, other threads.

The parent uses these pauses to take a snapshot, and a worker some of them to load it. A snapshot
must be of one moment, as a fork is, but Python has no call that stops a thread. So
`other_threads_paused` gives each thread a C trace function, which blocks at the thread's next line.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import functools
import gc
import importlib
import itertools
import sys
import warnings
from collections.abc import Iterable, Iterator
from time import process_time
from typing import Any

from .. import _state

# Levels of recursion for which the C stack has room. Stacks are smaller on Windows and macOS.
_SAFE_DEPTH = 2000 if sys.platform != "linux" else 10_000
_DEADLOCK_SECONDS = 0.5  # A pause ends once the process has used under 1% of a core for this long.
_signal: Any = importlib.import_module("_signal")  # `signal` without its slow conversions to enums.
_SIGNALS = _signal.valid_signals()

_collector_is_paused = _state.Value(False)
_pause: _state.Value[ThreadPause | None] = _state.Value(None)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would walk a growing pile of new objects many times."""
    was_on = gc.isenabled()
    gc.disable()
    _collector_is_paused.value |= was_on
    try:
        yield
    finally:
        if was_on:
            _collector_is_paused.value = False
            gc.enable()


def collector_is_enabled() -> bool:
    """Whether the program has the collector on, whatever `collector_paused` has done."""
    return _collector_is_paused.value or gc.isenabled()


def instances_of_types(objects: list[Any], kinds: Iterable[object]) -> list[Any]:
    """Return the objects of exactly these types. `map` and `compress` keep the loop in C."""
    wanted = set(map(id, kinds))
    return list(itertools.compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))


class ObjectsByType:
    """Sorts a long list once, for several searches like `instances_of_types`."""

    def __init__(self, objects: list[Any]) -> None:
        self.all = objects
        groups: dict[int, list[Any]] = collections.defaultdict(list)
        kind, group = None, objects
        for obj in objects:
            if type(obj) is not kind:  # Objects of one type tend to come together.
                kind, group = type(obj), groups[id(type(obj))]
            group.append(obj)
        self._groups = groups
        self.kinds: list[type] = [type(group[0]) for group in groups.values()]

    def of(self, kinds: Iterable[object]) -> list[Any]:
        """Return the objects of exactly these types."""
        groups = (self._groups.get(key, ()) for key in dict.fromkeys(map(id, kinds)))
        return list(itertools.chain.from_iterable(groups))


@contextlib.contextmanager
def bounded_recursion() -> Iterator[None]:
    """Lower a raised recursion limit, so that the C pickler raises before its stack overflows."""
    limit = sys.getrecursionlimit()
    if sys.version_info >= (3, 12) or limit <= _SAFE_DEPTH:  # From 3.12, C has a limit of its own.
        yield
        return
    import traceback

    stacks = map(traceback.walk_stack, sys._current_frames().values())
    deepest = 2 * max(sum(1 for _ in stack) for stack in stacks)  # Doubled for calls through C.
    sys.setrecursionlimit(min(limit, deepest + _SAFE_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """Hide warnings about calls that we make, and the program does not.

    `catch_warnings` would also make every warning that the program has shown once show again.
    """
    filters = warning_filters()
    entry = ("ignore", None, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters[:] = [other for other in filters if other is not entry]


def warning_filters() -> list[Any]:
    """Return the list that is in force. In free-threaded 3.14, `catch_warnings` has its own."""
    module: Any = warnings
    active: list[Any] = module._get_filters() if hasattr(module, "_get_filters") else module.filters
    return active


def signal_handlers() -> dict[int, Any]:
    """Return each signal's handler: a callable, None, or the number of SIG_DFL or SIG_IGN."""
    return {number: _signal.getsignal(number) for number in _SIGNALS}


class ThreadPause:
    """One period in which the other threads wait."""

    def __init__(self) -> None:
        self.owner = _thread.get_ident()
        self.was_cut_short = False  # True if the owner blocked, perhaps on a paused thread's lock.
        self._ended = _thread.allocate_lock()
        self._ended.acquire()

    def wait(self) -> None:
        """In another thread, block until the pause ends, or the pausing thread seems deadlocked."""
        used = process_time()
        while not self.was_cut_short:
            if self._ended.acquire(timeout=_DEADLOCK_SECONDS):
                self._ended.release()
                return
            before, used = used, process_time()
            self.was_cut_short |= used - before < _DEADLOCK_SECONDS / 100

    def end(self) -> None:
        self._ended.release()


@contextlib.contextmanager
def other_threads_paused() -> Iterator[ThreadPause]:
    """Pause the other threads, through the trace or profile hook: whichever no tool is using."""
    pause = ThreadPause()
    hook = "Trace" if sys.gettrace() is None else "Profile" if sys.getprofile() is None else None
    if _pause.value is not None or hook is None:
        yield pause
        return
    _pause.value = pause
    try:
        _set_in_all_threads(hook, _c_trace_function())
        (sys.settrace if hook == "Trace" else sys.setprofile)(None)  # This thread runs on.
        yield pause
    finally:
        _set_in_all_threads(hook, None)
        _pause.value = None
        pause.end()


@functools.cache
def _c_trace_function() -> Any:
    """Return a `Py_tracefunc` that makes every thread but the pause's owner wait."""
    import ctypes

    def on_event(*_arguments: object) -> int:
        pause = _pause.value
        if pause is not None and pause.owner != _thread.get_ident():
            pause.wait()
        return 0

    pointer = ctypes.c_void_p
    return ctypes.PYFUNCTYPE(ctypes.c_int, pointer, pointer, ctypes.c_int, pointer)(on_event)


def _set_in_all_threads(hook: str, function: Any) -> None:
    import ctypes

    def api(name: str, arguments: int) -> Any:
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * arguments)
        return prototype((name, ctypes.pythonapi))

    if sys.version_info >= (3, 12):
        api(f"PyEval_Set{hook}AllThreads", 2)(function, None)
        return
    # Before 3.12, only `_PyEval_SetTrace(tstate, ...)` reaches another thread. These lazy iterators
    # list the thread states and call it with no bytecode between, so no thread can end meanwhile.
    states: list[int] = []
    first = map(api("PyInterpreterState_ThreadHead", 1), [api("PyInterpreterState_Get", 0)()])
    rest = itertools.takewhile(bool, map(api("PyThreadState_Next", 1), states))
    constants = (itertools.repeat(function), itertools.repeat(None))
    setting = map(api(f"_PyEval_Set{hook}", 3), states, *constants)
    collections.deque(itertools.chain(map(states.extend, (first, rest)), setting), maxlen=0)
