"""Lets Ctrl-C reach a main thread that waits for a result. On Windows no lock's wait heeds it."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _thread
import atexit
import contextlib
import ctypes
import functools
import signal
import threading
import time
from ctypes import wintypes
from types import FrameType

_kernel = ctypes.WinDLL("kernel32")


def is_attached() -> bool:
    """Whether this process has a console, which its workers then share."""
    return bool(_kernel.GetConsoleCP())


@ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)  # type: ignore[untyped-decorator]
def _on_event(event: int) -> bool:
    """End the wait only where the interrupt is sure to raise, so that nothing else sees it end."""
    return event == signal.CTRL_C_EVENT and _end_wait()


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _end_wait() -> bool:
    frame = _main_frame()
    is_waiting = frame is not None and frame.f_code is threading.Condition.wait.__code__
    raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if frame is None or not (is_waiting and raises):
        return False
    _thread.interrupt_main()
    with contextlib.suppress(KeyError, RuntimeError):  # The wait has not begun, or has just ended.
        frame.f_locals["waiter"].release()
    return True


def interrupt_and_wait(seconds: float) -> FrameType | None:
    """Do as Ctrl-C does. Return the main thread's frame if it then stays in a wait for a worker."""
    frame = _main_frame()
    place = frame and frame.f_lasti
    if _end_wait():
        return None
    signal.raise_signal(signal.SIGINT)  # Unlike `interrupt_main`, it ends a sleep or a pipe's wait.
    module = "" if frame is None else str(frame.f_globals.get("__name__"))
    if not module.startswith(("threading", "multiprocess", "concurrent.futures", "spawnsafe.")):
        return None
    time.sleep(seconds)
    return frame if frame and _main_frame() is frame and frame.f_lasti == place else None


@functools.cache
def heed_ctrl_c() -> None:
    """Do so from now on."""
    _kernel.SetConsoleCtrlHandler(_on_event, True)
    atexit.register(_kernel.SetConsoleCtrlHandler, _on_event, False)
