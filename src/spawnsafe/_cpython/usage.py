"""What this process has used of the system's."""

from __future__ import annotations

import sys


def handles_and_memory() -> tuple[int, int]:
    """Return the count of handles, on Windows, and the most memory used so far."""
    if sys.platform == "win32":
        from . import win32

        return win32.own_usage()
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return 0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
