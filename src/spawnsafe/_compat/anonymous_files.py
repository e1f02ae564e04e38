"""Writes files that have no name: in memory on Linux, and elsewhere in the temporary folder."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from typing import IO

_CHUNK = 1 << 20


def write(contents: list[bytes | memoryview]) -> IO[bytes] | None:
    """Return a new file with no name that holds `contents`, or None if there is no room."""
    zeros = bytes(_CHUNK)
    for make in (_memory_file, _temporary_file):
        try:
            file = make()
        except (OSError, AttributeError):
            continue
        try:
            if sys.platform == "linux":
                os.fchmod(file.fileno(), 0o600)
            # Writing reports a full disk, where storing through a mapping would raise SIGBUS.
            for piece in contents:
                for start in range(0, len(piece), _CHUNK):
                    chunk = memoryview(piece)[start : start + _CHUNK]
                    # A buffer from `numpy.zeros` takes no memory until it is filled. Nor do holes.
                    if len(chunk) == _CHUNK and zeros.startswith(chunk):
                        file.seek(_CHUNK - 1, os.SEEK_CUR)
                        chunk = chunk[-1:]
                    file.write(chunk)
            file.flush()
        except BaseException as error:
            with contextlib.suppress(OSError):
                file.close()
            if not isinstance(error, OSError):
                raise
        else:
            return file
    return None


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

    return tempfile.TemporaryFile(prefix="spawnsafe-")
