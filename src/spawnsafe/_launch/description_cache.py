"""Keeps descriptions of fresh imports in the user's cache folder, as Python keeps bytecode.

A file's `key` names one interpreter and one set of modules' files. Its `stamp` sums up the
variables and other files that their imports have read. With no file for both, or a damaged one, or
a folder that cannot be written, the description is made again.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import stat
import struct
import sys
import zlib
from collections.abc import Mapping, Sequence
from io import FileIO
from typing import Any

from .._compat.records import NamedTuple
from .._libraries.description import Description
from .._libraries.outlines import token

LISTED = "="  # With a prefix after it, which may be empty, it stands for all variables so named.
# Variables that describe a terminal or a job, and so change from run to run, and the path, whose
# effect shows in the key. They count only if an import has asked for them by name.
_OF_SESSION = re.compile(
    r"^(_|(OLD)?PWD|SHLVL|WINDOWID)$|^(SSH|TMUX|SLURM|VSCODE|PYTEST|PYTHONPATH)|SESSION|_P?ID$"
)
_MOST_BYTES = 256 << 20  # Beyond this, the files that were used longest ago are removed.
_HEADER = struct.Struct("<II")  # Of each of a file's two records: its size and its checksum.
_MODULE_FILES = (".py", ".pyc")
_SYSTEM_FILES = ("/proc/", "/sys/", "/dev/")  # Their times and sizes mean nothing.
Environments = Sequence[Mapping[str, str]]  # Those in which the imports are made.


class Inputs(NamedTuple):
    """The variables and files that some imports have read, or have looked for."""

    variables: set[str]
    files: set[str]

    def stamp(self, environments: Environments) -> int:
        names = sorted(self.variables)
        values = [[each.get(name) for name in names] for each in environments]
        prefixes = tuple(name[1:] for name in names if name.startswith(LISTED))
        listings = [
            sorted(
                i for i in e.items() if i[0].startswith(prefixes) and not _OF_SESSION.search(i[0])
            )
            for e in environments
        ]
        return token((values, listings, list(map(file_stamp, sorted(self.files)))))


def file_stamp(path: str) -> object:
    try:
        status = sys.modules[os.name].stat(path)  # The program may have mocked `os.stat`.
    except (OSError, ValueError):
        return None
    is_ordinary = stat.S_ISREG(status.st_mode) and not path.startswith(_SYSTEM_FILES)
    return (status.st_size, status.st_mtime_ns) if is_ordinary else True


def folder() -> str:
    if given := os.environ.get("SPAWNSAFE_CACHE"):
        return os.path.abspath(given)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    else:
        usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        base = os.environ.get("XDG_CACHE_HOME") or usual
    if not os.path.isabs(base := os.path.expanduser(base)):
        raise FileNotFoundError("the user has no home folder")
    return os.path.join(base, "spawnsafe")


def load(key: Any, environments: Environments) -> tuple[Description | None, set[str]]:
    """Return a description and the modules that it was made for, or None and no modules."""
    prefix = f"{token(key):08x}"
    with contextlib.suppress(Exception):  # The program may have mocked any of this.
        for name in (name for name in os.listdir(folder()) if name.startswith(prefix)):
            path = os.path.join(folder(), name)
            with contextlib.suppress(OSError, ValueError), FileIO(path) as file:
                kept_key, inputs, stamp, modules = _read_record(file)
                if kept_key == key and Inputs(*inputs).stamp(environments) == stamp:
                    fresh = Description(*_read_record(file))
                    with contextlib.suppress(OSError):
                        os.utime(path)
                    return fresh, modules
    return None, set()


def save(
    key: Any, environments: Environments, inputs: Inputs, fresh: Description, modules: set[str]
) -> None:
    with contextlib.suppress(Exception):  # As above.
        here = os.path.join(os.getcwd(), "")  # The next run may be in another folder.
        files = {n.removeprefix(here) for n in inputs.files if not n.endswith(_MODULE_FILES)}
        stamp = inputs._replace(files=files).stamp(environments)
        contents = _record((key, (inputs.variables, files), stamp, modules)) + _record((*fresh,))
        os.makedirs(folder(), 0o700, exist_ok=True)
        _make_room(len(contents))
        with FileIO(os.path.join(folder(), f"{token(key):08x}-{stamp:08x}.import"), "w") as file:
            file.write(contents)


def _record(value: Any) -> bytes:
    """The checksum also tells if two processes have written a file at once."""
    contents = zlib.compress(marshal.dumps(value), 1)
    return _HEADER.pack(len(contents), zlib.crc32(contents)) + contents


def _read_record(file: FileIO) -> Any:
    size, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
    contents = file.read(min(size, _MOST_BYTES))
    if not contents or zlib.crc32(contents) != checksum:
        raise ValueError("the file is damaged")
    return marshal.loads(zlib.decompress(contents))


def _make_room(size: int) -> None:
    with os.scandir(folder()) as listing:
        kept = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(".import")]
    for status, path in sorted(kept, key=lambda each: -each[0].st_mtime):
        size += status.st_size
        if size > _MOST_BYTES:
            os.remove(path)
