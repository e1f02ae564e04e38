"""Files with no name, which only a process that is handed one can open."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import IO

_CHUNK = 1 << 28


def write(contents: list[bytes | memoryview]) -> IO[bytes] | None:
    """Return a new nameless file that holds the pieces, or None if there is no room for one."""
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
                    file.write(piece[start : start + _CHUNK])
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
    import ctypes

    close_on_exec = 1
    descriptor = ctypes.CDLL(None).memfd_create(b"spawnsafe", close_on_exec)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    return os.fdopen(descriptor, "r+b")


def _temporary_file() -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile(prefix="spawnsafe-")
