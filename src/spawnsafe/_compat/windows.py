"""Windows' job objects, by which the end of this process is the end of others."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _thread
import _winapi
import atexit
import contextlib
import ctypes
import functools
import os
import signal
import threading
import time
from ctypes import wintypes
from types import FrameType

# SECTION: The calls of `_winapi` that starting a process needs.


def create_pipe(size: int) -> tuple[int, int]:
    """Return the handles of a new pipe's read and write ends."""
    return _winapi.CreatePipe(None, size)


def create_process(
    executable: str, line: str, flags: int, environment: dict[str, str], startup: object
) -> tuple[int, int]:
    """Start a process with the handles that `startup` lists; return its handle and its pid."""
    process, thread, pid, _ = _winapi.CreateProcess(
        executable, line, None, None, True, flags, environment, None, startup
    )
    _winapi.CloseHandle(thread)
    return process, pid


def close_handles(*handles: int) -> None:
    """Close each handle."""
    for handle in handles:
        _winapi.CloseHandle(handle)


def bypass_redirector(executable: str, environment: dict[str, str]) -> str:
    """Return the interpreter behind a venv's python.exe, whose pid and handle are not Python's."""
    base = getattr(sys, "_base_executable", sys.executable)
    own = os.path.normcase(sys.executable)
    if os.path.normcase(executable) != own or os.path.normcase(base) == own:
        return executable
    environment["__PYVENV_LAUNCHER__"] = sys.executable
    return str(base)


def own_usage() -> tuple[int, int]:
    """Return how many handles this process has, and its largest working set so far."""
    import ctypes

    kernel, process = ctypes.WinDLL("kernel32"), ctypes.c_void_p(-1)
    count = ctypes.c_ulong()
    kernel.GetProcessHandleCount(process, ctypes.byref(count))
    # PROCESS_MEMORY_COUNTERS: two 32-bit numbers, then eight sizes, of which this is the first.
    counters = (ctypes.c_size_t * (8 + 8 // ctypes.sizeof(ctypes.c_size_t)))()
    kernel.K32GetProcessMemoryInfo(process, counters, ctypes.sizeof(counters))
    return count.value, counters[-8]


def has_ended(process: int, milliseconds: int) -> bool:
    """Wait for a process to end."""
    return _winapi.WaitForSingleObject(process, milliseconds) == _winapi.WAIT_OBJECT_0


# SECTION: Lets Ctrl-C reach a main thread that waits for a result. On Windows no lock's wait heeds it.


_console_kernel = ctypes.WinDLL("kernel32")


def has_console() -> bool:
    """Whether this process has a console, which its workers then share."""
    return bool(_console_kernel.GetConsoleCP())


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
    _console_kernel.SetConsoleCtrlHandler(_on_event, True)
    atexit.register(_console_kernel.SetConsoleCtrlHandler, _on_event, False)


_EXTENDED_LIMITS = 9
_KILL_ON_CLOSE, _CHILDREN_STAY_OUT = 0x2000, 0x1000
_kernel = ctypes.WinDLL("kernel32")
_kernel.CreateJobObjectW.restype = wintypes.HANDLE
_lock = _thread.allocate_lock()


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def end_with_this_process(process: int) -> None:
    """Tie a process, given by its handle, to this one. Where jobs are refused, it runs untied."""
    with _lock:
        _kernel.AssignProcessToJobObject(_job(), wintypes.HANDLE(process))


@functools.cache
def _job() -> wintypes.HANDLE:
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    limits = _Limits(flags=_KILL_ON_CLOSE | _CHILDREN_STAY_OUT)
    size = ctypes.sizeof(limits)
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), size)
    return job
