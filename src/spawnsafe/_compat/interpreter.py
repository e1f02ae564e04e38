"""Stops the program's other threads for a while, so that what is read meanwhile is of one moment.

Python has no call for that. Each thread is given a trace function, which waits at its next line.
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
from types import FrameType
from typing import Any

from .. import _state

# SECTION: Pauses the garbage collector, and searches its list of objects.


_collector_is_paused = _state.Value(False)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector, which would walk a growing pile of new objects many times."""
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
    """Whether the program has the collector on, whatever `paused` has done."""
    return _collector_is_paused.value or gc.isenabled()


def of_types(objects: list[Any], kinds: Iterable[object]) -> list[Any]:
    """Return the objects of exactly these types. C code does it all, so millions are no trouble."""
    wanted = set(map(id, kinds))
    return list(itertools.compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))


# SECTION: Keeps the C pickler from overflowing the stack, where the program has raised the limit.


_SAFE_DEPTH = 2000 if sys.platform != "linux" else 10_000


@contextlib.contextmanager
def bounded_recursion() -> Iterator[None]:
    """From Python 3.12 C code has a limit of its own, and this does nothing."""
    limit = sys.getrecursionlimit()
    if sys.version_info >= (3, 12) or limit <= _SAFE_DEPTH:
        yield
        return
    sys.setrecursionlimit(min(limit, _deepest_thread() + _SAFE_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _deepest_thread() -> int:
    import traceback

    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return 2 * max(sum(1 for _ in stack) for stack in stacks)  # Calls through C count too.


# SECTION: Hides warnings for a while, and leaves no trace.


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """Hide warnings about calls that we make, and the program does not.

    `catch_warnings` would also make every warning that the program has shown once show again.
    """
    filters: Any = warnings.filters
    entry = ("ignore", None, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters[:] = [other for other in filters if other is not entry]


# SECTION: Reads all signal handlers at once, without the `signal` module's slow conversions to enums.


_signal: Any = importlib.import_module("_signal")
_NUMBERS = _signal.valid_signals()


def signal_handlers() -> dict[int, Any]:
    """Return each signal's handler: a callable, None, or the number of SIG_DFL or SIG_IGN."""
    return {number: _signal.getsignal(number) for number in _NUMBERS}


# Threads that run only these modules' code move messages and output, and change no other state.
_SERVICES = (
    *("threading", "multiprocess", "concurrent.futures.process", "spawnsafe", "selectors", "queue"),
    *("socket", "tqdm", "torch.utils.data", "ipykernel", "IPython", "zmq", "tornado", "asyncio"),
    *("pydev", "_pydev", "debugpy", "execnet", "decorator", "contextlib"),
)
_PATIENCE = 0.5  # Seconds in which the pausing thread uses no processor time.


def other_threads_may_change_state() -> bool:
    """Whether another thread is running anything but a service."""
    frames = sys._current_frames()
    del frames[_thread.get_ident()]
    return any(not module.startswith(_SERVICES) for top in frames.values() for module in _of(top))


def _of(frame: FrameType | None) -> Iterator[str]:
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        is_timer = module == "threading" and type(frame.f_locals.get("self")).__name__ == "Timer"
        yield "a timer" if is_timer else module
        frame = frame.f_back


class ThreadPause:
    """One period in which the other threads wait."""

    def __init__(self) -> None:
        self.owner = _thread.get_ident()
        self.was_cut_short = False  # A thread held a lock for which the owner was waiting.
        self._gate = _thread.allocate_lock()
        self._gate.acquire()

    def wait(self) -> None:
        """Block until the pause ends, or its owner is itself blocked."""
        used = process_time()
        while not self.was_cut_short:
            if self._gate.acquire(timeout=_PATIENCE):
                self._gate.release()
                return
            before, used = used, process_time()
            self.was_cut_short |= used - before < _PATIENCE / 100

    def end(self) -> None:
        self._gate.release()


_pause: _state.Value[ThreadPause | None] = _state.Value(None)


@contextlib.contextmanager
def other_threads_paused() -> Iterator[ThreadPause]:
    """Do so inside this block. A debugger's or profiler's hook is never replaced."""
    pause = ThreadPause()
    hook = "Trace" if sys.gettrace() is None else "Profile" if sys.getprofile() is None else None
    if _pause.value is not None or hook is None or not other_threads_may_change_state():
        yield pause
        return
    _pause.value = pause
    try:
        _set_in_all_threads(hook, _c_function())
        (sys.settrace if hook == "Trace" else sys.setprofile)(None)
        yield pause
    finally:
        _set_in_all_threads(hook, None)
        _pause.value = None
        pause.end()


@functools.cache
def _c_function() -> Any:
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
    # One call does it all, with no bytecode in between, so no thread can end and free its state.
    states: list[int] = []
    first = map(api("PyInterpreterState_ThreadHead", 1), [api("PyInterpreterState_Get", 0)()])
    rest = itertools.takewhile(bool, map(api("PyThreadState_Next", 1), states))
    constants = (itertools.repeat(function), itertools.repeat(None))
    setting = map(api(f"_PyEval_Set{hook}", 3), states, *constants)
    collections.deque(itertools.chain(map(states.extend, (first, rest)), setting), maxlen=0)
