"""What a process has from its birth, and cannot be given afterwards."""

from __future__ import annotations

import os
import sys
from multiprocessing import spawn

from .._ownership import is_user_module, namespace_of

if sys.platform != "win32":
    import resource

    _LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]

# Libraries read these as they are imported.
_READ_AT_IMPORT = (
    *("OMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "CUDA_", "HF_"),
    *("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "COVERAGE_", "COV_CORE_"),
)
_specs: dict[str, object] = {}
_reloads = 0


def current() -> object:
    """Return a value that must be equal for an older process to stand in for a new one."""
    variables = {k: v for k, v in os.environ.items() if k.startswith(_READ_AT_IMPORT)}
    return spawn.get_executable(), variables, of_system(), _count_reloads()


def _count_reloads() -> int:
    """Count the libraries that were imported again, as a notebook's autoreload does."""
    global _reloads
    for name, module in sys.modules.copy().items():
        spec = namespace_of(module).get("__spec__")
        if _specs.setdefault(name, spec) is not spec:
            _specs[name] = spec
            _reloads += not is_user_module(name)
    return _reloads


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
