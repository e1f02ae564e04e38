"""Measures a parent's or worker's memory, and explains Windows' "paging file is too small"."""

from __future__ import annotations

import contextlib
import io
import os
import sys

from .. import _state

_ERROR_COMMITMENT_LIMIT = 1455  # RAM and page file together cannot back another allocation.
# A failed import, and torch, report that error only as text.
_ERROR_TEXTS = ("WinError 1455", "<1455>", "paging file is too small")
# In a worker, the sizes of the snapshot's files that it maps copy-on-write, or has tried to map.
copy_on_write_sizes: list[int] = _state.container([], _state.AT_SNAPSHOT_END)


def handles_and_memory() -> tuple[int, int]:
    """Return the count of open handles (0 except on Windows), and the peak memory in bytes."""
    if sys.platform == "win32":
        from . import windows

        return windows.handles_and_peak_memory()
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024  # macOS counts bytes, and Linux KiB.
        return 0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def available_bytes() -> int:
    """Return the memory that new processes could take, or a huge number if that is unknown.

    psutil could tell, but the core imports no other package into the user's program.
    """
    if sys.platform == "win32":
        from . import windows

        return windows.available_bytes()
    available = sys.maxsize
    with contextlib.suppress(OSError, ValueError, IndexError, AttributeError):
        if sys.platform == "darwin":
            import ctypes

            percent, size = ctypes.c_int(100), ctypes.c_size_t(4)
            name, sysctl = b"kern.memorystatus_level", ctypes.CDLL(None).sysctlbyname
            sysctl(name, ctypes.byref(percent), ctypes.byref(size), None, ctypes.c_size_t(0))
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * percent.value // 100
        available = 1024 * _number_in("/proc/meminfo", b"MemAvailable:")
        limit = _number_in("/sys/fs/cgroup/memory.max", b"")  # A container's. It may be "max".
        used = (_number_in("/sys/fs/cgroup/memory.stat", key) for key in (b"anon ", b"\nshmem "))
        available = min(available, limit - sum(used))
    return available


def return_free_memory() -> None:
    """Have glibc give back what has been freed below the top of its heap, which it would keep."""
    if sys.platform == "linux":
        import ctypes

        with contextlib.suppress(AttributeError, OSError):  # Only glibc has this function.
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def _number_in(path: str, label: bytes) -> int:
    with io.FileIO(path) as file:
        text = file.readall()
    return int(text[text.index(label) + len(label) :].split()[0])


def is_page_file_error(error: BaseException) -> bool:
    """Whether an exception, its cause or its context is Windows' error 1455."""
    for link in filter(None, [error, error.__cause__, error.__context__]):
        texts = (str.__str__(part) for part in link.args if isinstance(part, str))
        has_number = getattr(link, "winerror", None) == _ERROR_COMMITMENT_LIMIT
        if has_number or any(known in text for text in texts for known in _ERROR_TEXTS):
            return True
    return False


def page_file_advice(error: BaseException, mapped: int | None = None) -> str | None:
    """Return what each worker costs and what to change, or None unless `is_page_file_error`."""
    if not is_page_file_error(error):
        return None
    megabytes = (sum(copy_on_write_sizes) if mapped is None else mapped) / 1e6
    return (
        "Windows has no memory left to promise: RAM and page file are both spoken for.\n"
        f"  Each worker is charged {megabytes:,.0f} MB for the arrays that it inherits, and again"
        f" for its libraries; this process has reached {handles_and_memory()[1] / 1e6:,.0f} MB.\n"
        "  Use fewer workers, or a larger, fixed page file. Read-only arrays cost nothing"
        " (array.flags.writeable = False), spawnsafe.exclude() leaves a global behind, and"
        " OPENBLAS_NUM_THREADS=1 makes numpy cheaper."
    )
