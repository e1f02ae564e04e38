"""The Windows calls by which the parent starts a worker, ties it to its own life, and gets Ctrl-C.

On Windows, Ctrl-C does not interrupt a wait for a lock, so `Future.result()` and
`AsyncResult.get()` ignore it. The handler of `interrupt_waits_on_ctrl_c` releases that lock.
"""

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

from .. import _state
from .mp import is_stock_or_ours

_EXTENDED_LIMIT_INFORMATION = 9  # A JOBOBJECTINFOCLASS.
_KILL_ON_JOB_CLOSE, _SILENT_BREAKAWAY_OK = 0x2000, 0x1000  # JOB_OBJECT_LIMIT_* flags.
_kernel = ctypes.WinDLL("kernel32")
_kernel.CreateJobObjectW.restype = wintypes.HANDLE
_job_lock = _state.Lock()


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
    for handle in handles:
        _winapi.CloseHandle(handle)


def bypass_redirector(executable: str, environment: dict[str, str]) -> str:
    """Return the interpreter that a venv's python.exe would start, as `popen_spawn_win32` does."""
    base = getattr(sys, "_base_executable", sys.executable)
    current = os.path.normcase(sys.executable)
    if os.path.normcase(executable) != current or os.path.normcase(base) == current:
        return executable
    environment["__PYVENV_LAUNCHER__"] = sys.executable
    return str(base)


def handles_and_peak_memory() -> tuple[int, int]:
    process, count = ctypes.c_void_p(-1), ctypes.c_ulong()  # -1 stands for the current process.
    _kernel.GetProcessHandleCount(process, ctypes.byref(count))
    # PROCESS_MEMORY_COUNTERS: two 32-bit numbers, then eight sizes from PeakWorkingSetSize on.
    counters = (ctypes.c_size_t * (8 + 8 // ctypes.sizeof(ctypes.c_size_t)))()
    _kernel.K32GetProcessMemoryInfo(process, counters, ctypes.sizeof(counters))
    return count.value, counters[-8]


def available_bytes() -> int:
    """Return the free memory, or what is left of the commit limit if that is less."""
    # MEMORYSTATUSEX: its size and a percentage, then total and available of RAM, and of commit.
    status = (ctypes.c_uint64 * 8)(64)
    return min(status[2], status[4]) if _kernel.GlobalMemoryStatusEx(status) else sys.maxsize


def kill(process: int) -> None:
    with contextlib.suppress(OSError):  # The process has ended already.
        _winapi.TerminateProcess(process, 1)


def has_ended(process: int, milliseconds: int) -> bool:
    """Whether the process with this handle ends within the time."""
    return _winapi.WaitForSingleObject(process, milliseconds) == _winapi.WAIT_OBJECT_0


def has_console() -> bool:
    return bool(_kernel.GetConsoleCP())


@ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)  # type: ignore[untyped-decorator]
def _on_console_event(event: int) -> bool:
    return event == signal.CTRL_C_EVENT and _end_wait()


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _is_in_condition_wait(frame: FrameType) -> bool:
    """The code is known by its names, since a report puts a wrapper at `Condition.wait`."""
    is_wait = frame.f_globals is vars(threading) and frame.f_code.co_name == "wait"
    return is_wait and "waiter" in frame.f_code.co_varnames


def _end_wait() -> bool:
    """Interrupt the main thread if it is in `Condition.wait`, and return whether it was.

    Only under the default SIGINT handler: unless a handler raises, the wait would just end early.
    """
    frame = _main_frame()
    raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if frame is None or not (_is_in_condition_wait(frame) and raises):
        return False
    _thread.interrupt_main()
    with contextlib.suppress(KeyError, RuntimeError):  # The wait has not begun, or has just ended.
        frame.f_locals["waiter"].release()
    return True


def interrupt_and_wait(seconds: float) -> FrameType | None:
    """Act as Ctrl-C. If the main thread is still stuck on a worker later, return its frame."""
    frame = _main_frame()
    instruction = frame and frame.f_lasti
    if _end_wait():
        return None
    signal.raise_signal(signal.SIGINT)  # Unlike `interrupt_main`, it ends a sleep or a pipe's wait.
    module = "" if frame is None else str(frame.f_globals.get("__name__"))
    if module.partition(".")[0] not in ("threading", "concurrent") and not is_stock_or_ours(module):
        return None
    time.sleep(seconds)
    return frame if frame and _main_frame() is frame and frame.f_lasti == instruction else None


@functools.cache  # So that only the first call acts.
def interrupt_waits_on_ctrl_c() -> None:
    """Make Ctrl-C interrupt the main thread's `Condition.wait`, until the process exits."""
    _kernel.SetConsoleCtrlHandler(_on_console_event, True)
    atexit.register(_kernel.SetConsoleCtrlHandler, _on_console_event, False)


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
    """Have Windows kill a process, given by its handle, when this one ends. Failure is ignored."""
    with _job_lock:
        _kernel.AssignProcessToJobObject(_job(), wintypes.HANDLE(process))


@functools.cache
def _job() -> wintypes.HANDLE:
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    limits = _Limits(flags=_KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)  # Grandchildren stay out.
    size = ctypes.sizeof(limits)
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size)
    return job
