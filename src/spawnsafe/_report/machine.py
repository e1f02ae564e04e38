"""What this machine has to give, and what a worker takes of it."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import NamedTuple

import psutil

_GROUP = Path("/sys/fs/cgroup")


class Machine(NamedTuple):
    cores: int
    spare_memory: int

    @classmethod
    def current(cls) -> Machine:
        """A container's limits count, which psutil does not know of."""
        cores = os.cpu_count() or 1
        with contextlib.suppress(AttributeError, psutil.Error):  # macOS cannot say.
            cores = len(psutil.Process().cpu_affinity()) or cores
        spare = psutil.virtual_memory().available
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, (_GROUP / "cpu.max").read_text().split())
            cores = min(cores, math.ceil(quota / period))
        with contextlib.suppress(OSError, ValueError):
            used = dict(line.split() for line in (_GROUP / "memory.stat").read_text().splitlines())
            spare = min(spare, int((_GROUP / "memory.max").read_text()) - int(used.get("anon", 0)))
        return cls(cores, spare)


def memory_of(pid: int) -> tuple[int, int | None] | None:
    """Return a process's private and shared memory. macOS tells only their sum."""
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        with contextlib.suppress(psutil.AccessDenied, OSError):
            used = process.memory_full_info()
            if used.uss:
                return used.uss, max(0, used.rss - used.uss)
        resident = process.memory_info().rss
        return (resident, None) if resident else None
    return None
