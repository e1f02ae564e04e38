"""What this process holds of the system's: descriptors, handles, threads and memory."""

from __future__ import annotations

import contextlib
import io
import os
import socket
import stat
import sys
from collections.abc import Collection, Iterable
from multiprocessing import spawn

from .. import _state
from .._compat.layout import namespace_of
from .._compat.memory_usage import handles_and_memory
from .._inspect.ownership import is_user_module

# SECTION: What a process has from its birth, and cannot be given afterwards.


if sys.platform != "win32":
    import resource

    _LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]

# Libraries read these as they are imported.
_READ_AT_IMPORT = (
    *("OMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "CUDA_", "HF_"),
    *("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "COVERAGE_", "COV_CORE_"),
)
_specs: dict[str, object] = _state.own({})
_reloads = _state.Value(0)


def startup_key() -> object:
    """Return a value that must be equal for an older process to stand in for a new one."""
    variables = {k: v for k, v in os.environ.items() if k.startswith(_READ_AT_IMPORT)}
    return spawn.get_executable(), variables, system_properties(), _count_reloads()


def _count_reloads() -> int:
    """Count the libraries that were imported again, as a notebook's autoreload does."""
    for name, module in sys.modules.copy().items():
        spec = namespace_of(module).get("__spec__")
        if _specs.setdefault(name, spec) is not spec:
            _specs[name] = spec
            _reloads.value += not is_user_module(name)
    return _reloads.value


def system_properties() -> object:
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


_MOST_SCANNED = 1024
# What a worker may keep, or gain, between one snapshot and the next.
_SPARE_DESCRIPTORS, _SPARE_HANDLES = 16, 256
_SPARE = 256 << 20  # Bytes.


def open_files() -> dict[int, tuple[int, int, int]]:
    """Return the type, device and inode behind each descriptor but the standard three."""
    numbers: Iterable[int]
    try:
        numbers = list(map(int, os.listdir("/dev/fd"))) if os.name != "nt" else range(_MOST_SCANNED)
    except OSError:
        numbers = range(_MOST_SCANNED)
    found = {}
    for number in numbers:
        if number > 2:
            try:
                status = os.fstat(number)
            except OSError:
                continue
            found[number] = (stat.S_IFMT(status.st_mode), status.st_dev, status.st_ino)
    return found


def native_threads() -> int | None:
    """Return the number of threads, those of C libraries too, or None where it is unknown."""
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return None


def uses_cuda() -> bool:
    """Whether torch has a context on a GPU."""
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and bool(cuda.is_initialized())


def release_streams(numbers: Iterable[int]) -> None:
    """Stop holding the parent's standard streams open."""
    with io.FileIO(os.devnull, "r+") as nowhere:
        for number in numbers:
            os.dup2(nowhere.fileno(), number)


class ResourceUsage:
    """That of a worker which has only its libraries, to compare with after each snapshot."""

    def __init__(self) -> None:
        self._files: dict[int, tuple[int, int, int]] = {}
        self._system = system_properties()
        self._processors = processors()
        self._first_usage: tuple[int, int, int] | None = None

    def accept_files(self, passed: Collection[int]) -> None:
        """Take what is open now as the libraries' own, but for the files that the parent passed."""
        files = open_files()
        parents = {files.get(number) for number in passed}
        self._files = {number: file for number, file in files.items() if file not in parents}

    def has_grown(self) -> bool:
        """Whether the process has gained something that a new one would not have."""
        if sys.platform == "linux" and self._processors is not None:
            os.sched_setaffinity(0, self._processors)  # A worker_init_fn often pins its worker.
        if len(sys._current_frames()) > 1 or uses_cuda() or system_properties() != self._system:
            return True
        if any(stream is not None and stream.closed for stream in (sys.__stdout__, sys.__stderr__)):
            return True
        files = open_files()
        if not all(_is_harmless(k, f[0]) for k, f in files.items() if self._files.get(k) != f):
            return True
        usage = (len(files), *handles_and_memory())
        descriptors, handles, memory = self._first_usage = self._first_usage or usage
        most = (descriptors + _SPARE_DESCRIPTORS, handles + _SPARE_HANDLES, 1.5 * memory + _SPARE)
        return any(used > bound for used, bound in zip(usage, most, strict=True))


def _is_harmless(number: int, kind: int) -> bool:
    """Whether nobody waits for a descriptor to be closed: it is a device, or torch's own."""
    if kind != stat.S_IFSOCK:
        return kind in (stat.S_IFCHR, 0)  # An eventfd or epoll has no type.
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(number)) as link:
        return str(link.getpeername()).endswith("manager.sock")
    return False
