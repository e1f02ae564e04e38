"""Lists this process's open descriptors, and tells which file is behind each."""

from __future__ import annotations

import os
import stat

_MOST_SCANNED = 1024  # Descriptors to try, where there is no /dev/fd to list.
_fstat, _listdir = os.fstat, os.listdir  # Bound before the program can mock them.

FileIdentity = tuple[int, int, int]  # The type, device and inode.


def identity_of(number: int) -> FileIdentity | None:
    """Return what tells the file behind a descriptor from others, or None if that is closed."""
    try:
        status = _fstat(number)
    except OSError:
        return None
    return stat.S_IFMT(status.st_mode), status.st_dev, status.st_ino


def is_open(number: int) -> bool:
    return identity_of(number) is not None


def is_pipe(number: int) -> bool:
    identity = identity_of(number)
    return identity is not None and stat.S_ISFIFO(identity[0])


def open_files() -> dict[int, FileIdentity]:
    """Return the file behind each descriptor but the standard three."""
    numbers: range | list[int] = range(_MOST_SCANNED)
    if os.name != "nt" and os.path.isdir("/dev/fd"):
        numbers = list(map(int, _listdir("/dev/fd")))
    files = ((number, identity_of(number)) for number in numbers if number > 2)
    return {number: file for number, file in files if file is not None}
