"""Explains Windows' error 1455, by which it says that RAM and page file are both promised away."""

from __future__ import annotations

import sys

from .. import _state

copy_on_write_sizes: list[int] = _state.own(
    [], _state.AT_SNAPSHOT_END
)  # The sizes of those that it maps copy-on-write, or has tried to.


# SECTION: What this process has used of the system's.


def handles_and_memory() -> tuple[int, int]:
    """Return the count of handles, on Windows, and the most memory used so far."""
    if sys.platform == "win32":
        from . import windows

        return windows.own_usage()
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return 0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


_ERROR = 1455
# A failed import, and torch, give only text.
_SIGNS = ("WinError 1455", "<1455>", "paging file is too small")


def is_page_file_error(error: BaseException) -> bool:
    """Whether an error, or its cause, is that one."""
    chain = [error, error.__cause__, error.__context__]
    for link in filter(None, chain):
        texts = (str.__str__(part) for part in link.args if isinstance(part, str))
        if getattr(link, "winerror", None) == _ERROR or any(s in t for t in texts for s in _SIGNS):
            return True
    return False


def page_file_advice(error: BaseException, mapped: int | None = None) -> str | None:
    """Return what each worker costs and what to change, or None if the error is another one."""
    if not is_page_file_error(error):
        return None
    data = (sum(copy_on_write_sizes) if mapped is None else mapped) / 1e6
    return (
        "Windows has no memory left to promise: RAM and page file are both spoken for.\n"
        f"  Each worker is charged {data:,.0f} MB for the arrays that it inherits, and again for"
        f" its libraries; this process has reached {handles_and_memory()[1] / 1e6:,.0f} MB.\n"
        "  Use fewer workers, or a larger, fixed page file. Read-only arrays cost nothing"
        " (array.flags.writeable = False), spawnsafe.exclude() leaves a global behind, and"
        " OPENBLAS_NUM_THREADS=1 makes numpy cheaper."
    )
