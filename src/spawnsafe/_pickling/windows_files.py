"""Lets a Windows worker hold an inherited file only once it uses that file.

Windows refuses to rename or delete a file that any process has open. If workers were given every
file, as under fork, the parent could neither rotate its log nor `os.replace` what it has written.
So a worker gets an `UnopenedFile`. On first use, that takes a duplicate of the parent's handle,
which shares the position. If the parent has closed the file by then, it opens the path instead.
A file that is only appended to, such as a log, is opened by its path for each write.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import io
import msvcrt
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from multiprocessing import reduction
from typing import Any

from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .recipes import Attachments, Call, Recipe, reducer

_PROCESS_VM_READ = 0x10
_LONGEST_WAIT = 10_000  # Milliseconds. The process whose turn it is may be stopped in a debugger.
_kernel = ctypes.WinDLL("kernel32")
_kernel.CreateMutexW.restype = ctypes.c_void_p


class _Origin(NamedTuple):
    """A file as the parent had it when the snapshot was taken."""

    path: str
    mode: str
    identity: tuple[int, int]  # The volume, and the file's index on that.
    position: int
    is_at_end: bool
    is_private: bool  # Whether a worker gets a position of its own.
    parent: int  # The pid.
    handle: int
    address: int  # Of the parent's `FileIO`, which begins with its descriptor, or -1 once closed.


def reduce_unopened(raw: io.FileIO, is_private: bool, attachments: Attachments) -> Recipe | None:
    """Return the recipe of an `UnopenedFile`, or None if the file must be passed at once."""
    if type(raw) is not io.FileIO and type(raw) is not UnopenedFile:
        return None
    status = os.fstat(raw.fileno())
    try:
        path = os.path.abspath(os.fsdecode(raw.name))
        with io.FileIO(path) as again:  # This fails for a file that is deleted when it is closed.
            if not os.path.samestat(status, os.fstat(again.fileno())):
                return None
    except (OSError, TypeError):
        return None
    attachments.keep_alive.append(raw)
    identity, position = (status.st_dev, status.st_ino), raw.tell()
    place = (path, raw.mode, identity, position, position == status.st_size, is_private)
    handle = msvcrt.get_osfhandle(raw.fileno())
    origin = _Origin(*place, os.getpid(), handle, id(raw))
    return Recipe(UnopenedFile, (origin,), [Call(setattr, raw, "name", raw.name)], attributes=False)


class UnopenedFile(io.FileIO):
    """A `FileIO` whose descriptor leads to the null device until the file is needed."""

    def __init__(self, origin: _Origin) -> None:
        super().__init__(os.open(os.devnull, os.O_RDWR), origin.mode)
        self._origin, self._position = origin, origin.position
        self._lock = threading.RLock()
        self._is_open = False
        # Workers that have opened the path do not share a position, and so must not write over
        # each other. Until it seeks, such a worker writes at the end, as a shared position would.
        self._follows_end = False

    def isatty(self) -> bool:
        return False

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        with self._lock:
            if not self._is_open and not self.closed:
                self._open()
        return super().fileno()

    def tell(self) -> int:
        with self._lock:
            return super().tell() if self._is_open or self.closed else self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if not self._is_open and self._origin.is_private and whence == os.SEEK_SET:
            self._position = offset
            return offset
        with self._in_use():
            self._follows_end &= (offset, whence) in ((0, os.SEEK_CUR), (0, os.SEEK_END))
            return super().seek(offset, whence)

    def write(self, data: Any, /) -> int:
        with self._in_use():
            if not (self._follows_end or "a" in self._origin.mode):
                return super().write(data)
            with _one_writer(super().fileno()):
                super().seek(0, os.SEEK_END)
                return super().write(data)

    def read(self, size: int | None = -1, /) -> bytes:
        return self._call(super().read, size)  # type: ignore[no-any-return]

    def readall(self) -> bytes:
        return self._call(super().readall)  # type: ignore[no-any-return]

    def readinto(self, buffer: Any, /) -> int:
        return self._call(super().readinto, buffer)  # type: ignore[no-any-return]

    def truncate(self, size: int | None = None, /) -> int:
        return self._call(super().truncate, size)  # type: ignore[no-any-return]

    def _call(self, method: Callable[..., Any], *args: object) -> Any:
        with self._in_use():
            return method(*args)

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            lets_go = self._origin.mode == "ab" and not self._is_open
            self.fileno()
            try:
                yield
            finally:
                if lets_go:
                    self._position, self._is_open = super().tell(), False
                    self._lead_to(os.open(os.devnull, os.O_RDWR))

    def _open(self) -> None:
        origin = self._origin
        flags = os.O_APPEND if "a" in origin.mode else 0
        if origin.mode == "ab":  # After a rotation, the path leads to the new log.
            descriptor = os.open(origin.path, os.O_WRONLY | os.O_CREAT | os.O_BINARY | flags)
            os.lseek(descriptor, 0, os.SEEK_END)
        elif origin.is_private or (descriptor := _take_from_parent(origin, flags)) < 0:
            descriptor = _open_path(origin, flags)
            os.lseek(descriptor, self._position, os.SEEK_SET)
            self._follows_end = origin.is_at_end and not origin.is_private and self.writable()
        self._lead_to(descriptor)
        self._is_open = True

    def _lead_to(self, descriptor: int) -> None:
        os.dup2(descriptor, super().fileno(), inheritable=False)
        os.close(descriptor)


def _take_from_parent(origin: _Origin, flags: int) -> int:
    """Return a duplicate of the parent's descriptor, or -1 if the parent has closed that."""
    try:
        rights = _winapi.PROCESS_DUP_HANDLE | _PROCESS_VM_READ
        parent = _winapi.OpenProcess(rights, False, origin.parent)
    except OSError:
        return -1
    try:
        handle = reduction.duplicate(origin.handle, source_process=parent)
    except OSError:
        return -1
    else:
        # A closed handle's value is soon used again, perhaps for this file at another position.
        number, pointer = ctypes.c_int(-1), ctypes.c_void_p
        field = pointer(origin.address + object.__basicsize__)
        read = _kernel.ReadProcessMemory
        read(pointer(parent), field, ctypes.byref(number), ctypes.c_size_t(4), None)
    finally:
        _winapi.CloseHandle(parent)
    if number.value < 0:
        _winapi.CloseHandle(handle)
        return -1
    descriptor = msvcrt.open_osfhandle(handle, flags | os.O_NOINHERIT)
    return descriptor if _keep_if_same(descriptor, origin) else -1


def _open_path(origin: _Origin, flags: int) -> int:
    access = os.O_RDWR if "+" in origin.mode else os.O_RDONLY if "r" in origin.mode else os.O_WRONLY
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(origin.path, access | flags | os.O_BINARY)
        if _keep_if_same(descriptor, origin):
            return descriptor
    raise NotCarriedError(
        f"The open file {origin.path} did not reach this worker.\n"
        "  On Windows a worker opens it on first use, and it has been moved, deleted or replaced.\n"
        "  Leave the file in place until the workers have used it."
    )


def _keep_if_same(descriptor: int, origin: _Origin) -> bool:
    """Whether a descriptor leads to the parent's file. If not, it is closed."""
    status = os.fstat(descriptor)
    if (status.st_dev, status.st_ino) != origin.identity:
        os.close(descriptor)
        return False
    return True


def lock_appends(raw: io.FileIO) -> None:
    """Have a file that is open for appending take turns with the other processes that have it."""
    if "a" in raw.mode and type(raw).write is io.FileIO.write and "write" not in vars(raw):
        vars(raw)["write"] = _LockedWrite(raw)


class _LockedWrite:
    """A file's `write`. It makes no reference cycle, which would keep the file open."""

    def __init__(self, raw: io.FileIO) -> None:
        self.raw, self._descriptor = weakref.ref(raw), raw.fileno()

    def __call__(self, data: Any) -> int:
        raw = self.raw()  # The collector clears this before it flushes a file for the last time.
        with _one_writer(self._descriptor if raw is None else raw.fileno()):
            return os.write(self._descriptor, data) if raw is None else io.FileIO.write(raw, data)


@reducer(_LockedWrite)
def _reduce_locked_write(write: _LockedWrite, _attachments: Attachments) -> Recipe:
    return Recipe(_LockedWrite, (write.raw(),), attributes=False)


@contextlib.contextmanager
def _one_writer(descriptor: int) -> Iterator[None]:
    """Hold a mutex that is named after a file. To append, the C runtime seeks and then writes."""
    status = os.fstat(descriptor)
    name = f"spawnsafe-append-{status.st_dev}-{status.st_ino}"
    mutex = ctypes.c_void_p(_kernel.CreateMutexW(None, False, name))
    try:
        _kernel.WaitForSingleObject(mutex, _LONGEST_WAIT)  # A holder that dies gives it up.
        yield
    finally:
        _kernel.ReleaseMutex(mutex)
        _kernel.CloseHandle(mutex)


def restore_append_flag(descriptor: int) -> None:
    """The C runtime keeps O_APPEND by descriptor, so a passed handle lacks it (cpython#86772)."""
    handle = reduction.duplicate(msvcrt.get_osfhandle(descriptor))
    appending = msvcrt.open_osfhandle(handle, os.O_APPEND)
    os.dup2(appending, descriptor, inheritable=False)
    os.close(appending)
