"""Measures this process, to tell whether a fork server or idle worker is as good as a new one.

The parent compares `startup_key`s. A fork server or reusable worker counts its files and threads.
"""

from __future__ import annotations

import contextlib
import io
import os
import socket
import stat
import sys
from collections.abc import Collection, Iterable
from multiprocessing import spawn
from typing import Any

from .. import _state
from .._compat.descriptor_table import FileIdentity, open_files
from .._compat.layout import namespace_of
from .._compat.memory_usage import handles_and_memory
from .._inspect.ownership import is_user_module

if sys.platform != "win32":
    import resource

    _LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]

# Prefixes of the variables that libraries, the interpreter or the linker read only as they load.
_READ_AT_IMPORT = (
    *("OMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "CUDA_", "HF_"),
    *("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "COVERAGE_", "COV_CORE_"),
)
# Each worker is given our own hash seed. torch sets the other as it opens a GPU, for that moment.
_NOT_READ_AT_IMPORT = ("PYTHONHASHSEED", "CUDA_MODULE_LOADING")
_DEVICE_MODULES = ("torch.cuda", "torch.xpu", "torch.mtia", "torch.mps")  # ROCm uses the first.
# What a reusable worker may gain after its first epoch. Its memory may also grow by half.
_SPARE_DESCRIPTORS, _SPARE_HANDLES, _SPARE_BYTES = 16, 256, 256 << 20

# Each module's `__spec__` when last seen. `importlib.reload` gives a module a new one.
_specs: dict[str, object] = _state.container({})
_reloads = _state.Value(0)


def startup_key() -> object:
    """Return what a process gets as it starts, and cannot be given later by a snapshot."""
    names = (k for k in os.environ if k.startswith(_READ_AT_IMPORT) or k.endswith("_NUM_THREADS"))
    variables = {name: os.environ.get(name) for name in names if name not in _NOT_READ_AT_IMPORT}
    return spawn.get_executable(), variables, _system_properties(), _count_reloads()


def _count_reloads() -> int:
    """Count the libraries that were imported again, as a notebook's autoreload does."""
    for name, module in sys.modules.copy().items():
        spec = namespace_of(module).get("__spec__")
        if _specs.setdefault(name, spec) is not spec:
            _specs[name] = spec
            _reloads.value += not is_user_module(name)
    return _reloads.value


def _system_properties() -> object:
    """Return the part of `startup_key` that the operating system keeps."""
    if sys.platform == "win32":
        # A console is inherited, while other streams are passed to each worker.
        return [os.isatty(number) for number in (1, 2)]
    else:
        identity = (os.getuid(), os.geteuid(), os.getgid(), os.getpgrp(), os.getsid(0))
        return identity, cpu_affinity(), list(map(resource.getrlimit, _LIMITS)), os.nice(0)


def cpu_affinity() -> set[int] | None:
    """Return the CPUs on which this process may run, or None where they cannot be chosen."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None


def count_cores() -> int:
    return len(cpu_affinity() or range(os.cpu_count() or 1))


def native_threads() -> int | None:
    """Return the number of threads, those of C libraries too, or None where it is unknown."""
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return None


def device_modules() -> list[Any]:
    """Return torch's imported modules for the kinds of device that an opening ties to a process."""
    return [sys.modules[name] for name in _DEVICE_MODULES if namespace_of(sys.modules.get(name))]


def uses_device() -> bool:
    """Whether torch has a context on a GPU."""
    return any(namespace_of(module).get("_initialized") for module in device_modules())


def release_streams(numbers: Iterable[int]) -> None:
    """Point standard streams at the null device, so as not to keep the parent's streams open."""
    with io.FileIO(os.devnull, "r+") as null:
        for number in numbers:
            os.dup2(null.fileno(), number)


class ResourceUsage:
    """What a reusable worker holds with only its libraries, to compare with after each epoch."""

    def __init__(self) -> None:
        self._files: dict[int, FileIdentity] = {}
        self._system = _system_properties()
        self._cpus = cpu_affinity()
        self._first_usage: tuple[int, int, int] | None = None  # Descriptors, handles, bytes.

    def accept_files(self, passed: Collection[int]) -> None:
        """Note the open files as the libraries' own, except those that the parent passed."""
        files = open_files()
        passed_files = {files.get(number) for number in passed}
        self._files = {fd: file for fd, file in files.items() if file not in passed_files}

    def holds_nothing_named(self) -> bool:
        """Whether the epoch has left open nothing that could be locked or bound, on POSIX.

        The parent may go on to write an HDF5 file that a worker has read, for example.
        """
        opened = (k for k, file in open_files().items() if self._files.get(k) != file)
        return all(map(_is_nameless, opened))

    def has_grown(self) -> bool:
        """Whether the process has gained something that a new one would not have."""
        if sys.platform == "linux" and self._cpus is not None:
            os.sched_setaffinity(0, self._cpus)  # A worker_init_fn often pins its worker.
        if len(sys._current_frames()) > 1 or uses_device() or _system_properties() != self._system:
            return True
        if any(stream is not None and stream.closed for stream in (sys.__stdout__, sys.__stderr__)):
            return True
        files = open_files()
        if not all(_is_harmless(k, f[0]) for k, f in files.items() if self._files.get(k) != f):
            return True
        usage = (len(files), *handles_and_memory())
        descriptors, handles, memory = self._first_usage = self._first_usage or usage
        most_memory = 1.5 * memory + _SPARE_BYTES
        most = (descriptors + _SPARE_DESCRIPTORS, handles + _SPARE_HANDLES, most_memory)
        return any(used > bound for used, bound in zip(usage, most, strict=True))


def _is_nameless(number: int) -> bool:
    """Whether a descriptor is a pipe, the null device, or a payload's anonymous file."""
    status = os.fstat(number)
    if stat.S_ISREG(status.st_mode):
        return not status.st_nlink
    return stat.S_ISFIFO(status.st_mode) or os.path.samestat(status, os.stat(os.devnull))


def _is_harmless(number: int, file_type: int) -> bool:
    """Whether a descriptor may stay open: it is a device, or leads to `torch_shm_manager`."""
    if file_type != stat.S_IFSOCK:
        return file_type in (stat.S_IFCHR, 0)  # An eventfd or epoll has no type.
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(number)) as connection:
        return str(connection.getpeername()).endswith("manager.sock")
    return False
