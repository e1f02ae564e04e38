"""Writes files that have no name: in memory on Linux, and elsewhere in the temporary folder."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Sequence
from typing import IO

_CHUNK = 1 << 20
_FSCTL_SET_SPARSE = 0x900C4


def write(contents: Sequence[bytes | memoryview | int]) -> IO[bytes] | None:
    """Return a new file with no name that holds `contents`, or None if there is no room.

    A number among the contents stands for so many zeros.
    """
    for make in (_memory_file, _temporary_file):
        try:
            file = make()
        except (OSError, AttributeError):
            continue
        try:
            if sys.platform == "linux":
                os.fchmod(file.fileno(), 0o600)
            for piece in contents:
                _append(file, piece)
            file.flush()
        except BaseException as error:
            with contextlib.suppress(OSError):
                file.close()
            if not isinstance(error, OSError):
                raise
        else:
            return file
    return None


def _append(file: IO[bytes], piece: bytes | memoryview | int) -> None:
    """Writing reports a full disk, where storing through a mapping would raise SIGBUS."""
    if isinstance(piece, int):
        if piece:  # This leaves a hole, which takes no room.
            file.seek(piece - 1, os.SEEK_CUR)
            file.write(b"\0")
        return
    zeros = bytes(_CHUNK if len(piece) >= _CHUNK else 0)
    for start in range(0, len(piece), _CHUNK):
        chunk = memoryview(piece)[start : start + _CHUNK]
        if len(chunk) == _CHUNK and zeros.startswith(chunk):  # As from `numpy.zeros`.
            _append(file, _CHUNK)
        else:
            file.write(chunk)


def _memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create") or sys.platform != "linux":
        return os.fdopen(os.memfd_create("spawnsafe"), "r+b")  # type: ignore[attr-defined,unused-ignore]
    # A Python built for old C libraries, as conda's is, lacks a call that the system has.
    close_on_exec = 1
    descriptor = ctypes.CDLL(None).memfd_create(b"spawnsafe", close_on_exec)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    return os.fdopen(descriptor, "r+b")


def _temporary_file() -> IO[bytes]:
    import tempfile

    if sys.platform == "win32":
        import msvcrt

        # O_SHORT_LIVED keeps the file in the cache, and NTFS leaves holes only in a sparse file.
        path = os.path.join(tempfile.gettempdir(), f"spawnsafe-{os.urandom(12).hex()}")
        more = os.O_TEMPORARY | os.O_SHORT_LIVED
        file = open(path, "x+b", opener=lambda name, flags: os.open(name, flags | more))  # noqa: SIM115
        handle, returned = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno())), ctypes.c_ulong()
        control = ctypes.WinDLL("kernel32").DeviceIoControl
        control(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, ctypes.byref(returned), None)
        return file
    else:
        return tempfile.TemporaryFile(prefix="spawnsafe-")
