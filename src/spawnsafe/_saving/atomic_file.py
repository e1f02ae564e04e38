"""Replaces a file in one step, so that a failure or a kill leaves the old one whole."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

_FLAGS = os.O_WRONLY | getattr(os, "O_BINARY", 0)
_TRIES, _PAUSE = 20, 0.05


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends with no error.

    A link is followed, and the old file's permissions are kept. A pipe or device is written to.
    """
    given = os.fsdecode(path)
    target = os.path.realpath(given)
    try:
        old: int | None = os.stat(given).st_mode
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old):
        with open(given, "wb") as file:
            yield file
        return
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        descriptor, has_name = _create(temporary, 0o666 if old is None else stat.S_IMODE(old))
    except OSError as error:
        raise OSError(error.errno, error.strerror, given) from None
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
            if not has_name:
                _name(descriptor, temporary)
        if old is not None:
            with contextlib.suppress(OSError):  # Some file systems have no permissions.
                os.chmod(temporary, stat.S_IMODE(old))
        _rename(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def _create(temporary: str, mode: int) -> tuple[int, bool]:
    """Linux can write the file before it has a name, and then a kill leaves nothing behind."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError, AttributeError):
            return os.open(os.path.dirname(temporary), os.O_RDWR | os.O_TMPFILE, mode), False
    return os.open(temporary, _FLAGS | os.O_CREAT | os.O_EXCL, mode | stat.S_IWUSR), True


def _name(descriptor: int, temporary: str) -> None:
    source = f"/proc/self/fd/{descriptor}"
    try:  # Only with a folder's descriptor does Python use the call that follows this link.
        os.link(source, temporary, src_dir_fd=descriptor, follow_symlinks=True)
    except OSError:
        import shutil

        with open(source, "rb") as written, open(temporary, "xb") as copy:
            shutil.copyfileobj(written, copy)
            copy.flush()
            os.fsync(copy.fileno())


def _rename(temporary: str, target: str) -> None:
    """On Windows it fails while a reader, such as a virus scanner, has either file open."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(_PAUSE)
    os.replace(temporary, target)
