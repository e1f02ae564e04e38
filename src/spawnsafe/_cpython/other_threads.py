"""Stops the program's other threads for a while, so that what is read meanwhile is of one moment.

Python has no call for that. Each thread is given a trace function, which waits at its next line.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator
from time import process_time
from types import FrameType
from typing import Any

# Threads that run only these modules' code move messages and output, and change no other state.
_SERVICES = (
    *("threading", "multiprocess", "concurrent.futures.process", "spawnsafe", "selectors", "queue"),
    *("socket", "tqdm", "torch.utils.data", "ipykernel", "IPython", "zmq", "tornado", "asyncio"),
    *("pydev", "_pydev", "debugpy", "execnet", "decorator", "contextlib"),
)
_PATIENCE = 0.5  # Seconds in which the pausing thread uses no processor time.


def may_change_state() -> bool:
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


class Pause:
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


_pause: Pause | None = None


@contextlib.contextmanager
def paused() -> Iterator[Pause]:
    """Do so inside this block. A debugger's or profiler's hook is never replaced."""
    global _pause
    pause = Pause()
    hook = "Trace" if sys.gettrace() is None else "Profile" if sys.getprofile() is None else None
    if _pause is not None or hook is None or not may_change_state():
        yield pause
        return
    _pause = pause
    try:
        _set_in_all_threads(hook, _c_function())
        (sys.settrace if hook == "Trace" else sys.setprofile)(None)
        yield pause
    finally:
        _set_in_all_threads(hook, None)
        _pause = None
        pause.end()


@functools.cache
def _c_function() -> Any:
    import ctypes

    def on_event(*_arguments: object) -> int:
        pause = _pause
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
