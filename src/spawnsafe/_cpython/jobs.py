"""Windows' job objects, by which the end of this process is the end of others."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _thread
import ctypes
import functools
from ctypes import wintypes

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
