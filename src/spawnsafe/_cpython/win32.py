"""The calls of `_winapi` that starting a process needs."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import os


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
