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
from ctypes import wintypes

_kernel = ctypes.WinDLL("kernel32")


def is_attached() -> bool:
    """Whether this process has a console, which its workers then share."""
    return bool(_kernel.GetConsoleCP())


@ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)  # type: ignore[untyped-decorator]
def _on_event(event: int) -> bool:
    """End the wait only where the interrupt is sure to raise, so that nothing else sees it end."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    is_waiting = frame is not None and frame.f_code is threading.Condition.wait.__code__
    raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if event != signal.CTRL_C_EVENT or frame is None or not (is_waiting and raises):
        return False
    _thread.interrupt_main()
    with contextlib.suppress(KeyError, RuntimeError):  # The wait has not begun, or has just ended.
        frame.f_locals["waiter"].release()
    return True


@functools.cache
def heed_ctrl_c() -> None:
    """Do so from now on."""
    _kernel.SetConsoleCtrlHandler(_on_event, True)
    atexit.register(_kernel.SetConsoleCtrlHandler, _on_event, False)
