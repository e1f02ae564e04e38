"""Windows cannot replace a process, so `spawnsafe run` waits for the program as its stand-in."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import signal
import subprocess
from ctypes import wintypes

from .._cpython import win32

_EXTENDED_LIMITS = 9
_KILL_ON_CLOSE, _CHILDREN_STAY_OUT = 0x2000, 0x1000
_JOB_ACCESS = 0x0101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE.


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


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """Run a command on our console and streams, and return its exit status."""
    command = [win32.bypass_redirector(command[0], environment), *command[1:]]
    for number in (signal.SIGINT, signal.SIGBREAK):  # The console sends these to the program too.
        signal.signal(number, lambda *_: None)
    with subprocess.Popen(command, env=environment, close_fds=False) as program:
        _tie_to_this_process(program.pid)
        return ctypes.c_int32(program.wait()).value


def _tie_to_this_process(pid: int) -> None:
    """Make killing this process kill the program. Where jobs are refused, it runs untied."""
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = wintypes.HANDLE
    job = wintypes.HANDLE(kernel.CreateJobObjectW(None, None))
    process = wintypes.HANDLE(kernel.OpenProcess(_JOB_ACCESS, False, pid))
    limits = _Limits(flags=_KILL_ON_CLOSE | _CHILDREN_STAY_OUT)
    kernel.SetInformationJobObject(
        job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
    )
    kernel.AssignProcessToJobObject(job, process)
    kernel.CloseHandle(process)
