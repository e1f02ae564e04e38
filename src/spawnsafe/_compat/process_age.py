"""Tells when this process began, for a program that has run for some time without spawnsafe."""

from __future__ import annotations

import ctypes
import io
import os
import struct
import sys
import time

_ABOUT_A_PROCESS = (1, 14, 1)  # CTL_KERN, KERN_PROC and KERN_PROC_PID.
_SECONDS_FROM_1601_TO_1970 = 11_644_473_600


def start_time() -> float:
    """Return the `time.time()` of that moment, or raise OSError."""
    if sys.platform == "linux":
        with io.FileIO("/proc/self/stat") as status:  # The program may have mocked `open`.
            ticks = int(
                status.readall().rpartition(b")")[2].split()[19]
            )  # `starttime`, since boot.
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return booted + ticks / os.sysconf("SC_CLK_TCK")
    elif sys.platform == "win32":
        times = [ctypes.c_uint64() for _ in range(4)]  # In units of 100 ns. The first is creation.
        ctypes.WinDLL("kernel32").GetProcessTimes(ctypes.c_void_p(-1), *map(ctypes.byref, times))
        return times[0].value / 1e7 - _SECONDS_FROM_1601_TO_1970
    else:
        name = (ctypes.c_int * 4)(*_ABOUT_A_PROCESS, os.getpid())
        facts, size = ctypes.create_string_buffer(1024), ctypes.c_size_t(1024)
        sysctl = ctypes.CDLL(None).sysctl if sys.platform == "darwin" else None
        if sysctl is None or sysctl(name, 4, facts, ctypes.byref(size), None, ctypes.c_size_t()):
            raise OSError("the system does not tell when a process began")
        seconds, microseconds = struct.unpack_from("li", facts)  # `kinfo_proc` begins with them.
        return float(seconds + microseconds / 1e6)
