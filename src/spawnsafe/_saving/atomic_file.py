"""Replaces a file in one step, so that a failure or a kill leaves the old file whole.

`spawnsafe.save`, `run --trace` and `spawnsafe enable` write their files this way.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends with no error.

    A link is followed, and the old file's permissions are kept. A pipe or device is not replaced.
    """
    given_path = os.fsdecode(path)
    target = os.path.realpath(given_path)
    try:
        old_mode: int | None = os.stat(given_path).st_mode
    except FileNotFoundError:
        old_mode = None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        with open(given_path, "wb") as file:
            yield file
        return
    folder, name = os.path.split(target)
    # 50 characters of up to 4 bytes each keep the temporary name within the usual 255 bytes.
    temporary = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.tmp")
    permissions = 0o666 if old_mode is None else stat.S_IMODE(old_mode)
    try:
        descriptor, has_name = _create(temporary, permissions)
    except OSError as error:
        raise OSError(error.errno, error.strerror, given_path) from None
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
            if not has_name:
                _give_name(descriptor, temporary)
        if old_mode is not None:
            with contextlib.suppress(OSError):  # Some file systems have no permissions.
                os.chmod(temporary, permissions)
        _rename(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def _create(temporary: str, mode: int) -> tuple[int, bool]:
    """Return a descriptor, and whether its file has a name. A nameless file vanishes on a kill."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError, AttributeError):
            return os.open(os.path.dirname(temporary), os.O_RDWR | os.O_TMPFILE, mode), False
    return os.open(temporary, _CREATE_FLAGS, mode | stat.S_IWUSR), True


def _give_name(descriptor: int, temporary: str) -> None:
    source = f"/proc/self/fd/{descriptor}"
    try:  # `src_dir_fd` makes `os.link` call linkat(), which unlike link() follows a /proc link.
        os.link(source, temporary, src_dir_fd=descriptor, follow_symlinks=True)
    except OSError:
        import shutil

        with open(source, "rb") as written, open(temporary, "xb") as copy:
            shutil.copyfileobj(written, copy)
            copy.flush()
            os.fsync(copy.fileno())


def _rename(temporary: str, target: str) -> None:
    """Try for a second on Windows, which refuses while, say, a virus scanner has a file open."""
    for _ in range(20 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(0.05)
    os.replace(temporary, target)
