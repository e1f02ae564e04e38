"""What a process has from its birth, and cannot be given afterwards."""

from __future__ import annotations

import os
import sys
from multiprocessing import spawn

if sys.platform != "win32":
    import resource

    _LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]

# Libraries read these as they are imported.
_READ_AT_IMPORT = (
    *("OMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "CUDA_", "HF_"),
    *("PYTHON", "LD_", "DYLD_", "LC_", "LANG"),
)


def current() -> object:
    """Return a value that must be equal for an older process to stand in for a new one."""
    variables = {k: v for k, v in os.environ.items() if k.startswith(_READ_AT_IMPORT)}
    return spawn.get_executable(), variables, of_system()


def of_system() -> object:
    """Return the part of that which the operating system keeps."""
    if sys.platform == "win32":
        # A console is inherited, while other streams are passed to each worker.
        return [os.isatty(number) for number in (1, 2)]
    else:
        identity = (os.getuid(), os.geteuid(), os.getgid(), os.getpgrp(), os.getsid(0))
        return identity, processors(), list(map(resource.getrlimit, _LIMITS)), os.nice(0)


def processors() -> set[int] | None:
    """Return those on which this process may run, where that can be chosen."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
