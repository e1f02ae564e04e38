"""Hands a DataLoader's prestarted workers the code of the modules that the parent has imported.

`install()` turns this on only for Windows, where finding and reading torch's thousand files is most
of its import. The parent calls `record`, and later `write` for one file with all that code. A
worker makes its imports inside `importing_from`. It still runs every module itself, and asks the
finders in `sys.meta_path` in turn, so the result is that of an ordinary import.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType
from typing import IO, Any

from .. import _state
from .._compat import monkeypatch
from .._inspect.ownership import package_of

# The file has this header, the marshalled index, and then each module's marshalled code.
_INDEX_SIZE = struct.Struct("Q")
_Index = dict[str, tuple[str, int, int]]  # By module: its source file, and its code's two offsets.

_recorded: dict[str, tuple[str, CodeType]] = _state.container({})  # By module: file and code.


def record() -> None:
    """From now on, keep the code of each module that the stock loader loads."""
    stock = SourceFileLoader.get_code

    def get_code(self: Any, fullname: str) -> CodeType | None:
        code = stock(self, fullname)
        if type(self) is SourceFileLoader and code is not None:
            _recorded[fullname] = (self.path, code)
        return code

    # Tracebacks skip importlib's frames by their file name.
    get_code.__code__ = get_code.__code__.replace(co_filename=stock.__code__.co_filename)
    monkeypatch.replace(SourceFileLoader, "get_code", get_code)


def write(modules: Iterable[str]) -> IO[bytes] | None:
    """Return an anonymous file with the code of some modules, and of the standard library's.

    Returns None if nothing has been recorded, or there is no room.
    """
    from .._compat import anonymous_files

    wanted, end = set(modules), 0
    index: _Index = {}
    pieces: list[bytes | memoryview] = []
    for name, (path, code) in _recorded.copy().items():
        if name in wanted or package_of(name) in ("", "spawnsafe"):
            with contextlib.suppress(ValueError):  # A tool has put an object of its own in it.
                pieces.append(marshal.dumps(code))
                index[name] = (path, end, end := end + len(pieces[-1]))
    if not index:
        return None
    marshalled = marshal.dumps(index)
    return anonymous_files.write([_INDEX_SIZE.pack(len(marshalled)), marshalled, *pieces])


@contextlib.contextmanager
def importing_from(descriptor: int) -> Iterator[None]:
    """In this block, take modules from a file that `write` has made. The descriptor is closed."""
    import mmap
    from importlib.util import spec_from_file_location

    with open(descriptor, "rb") as file:
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    (size,) = _INDEX_SIZE.unpack(contents.read(_INDEX_SIZE.size))
    index: _Index = marshal.loads(contents.read(size))
    base = contents.tell()
    stock_find, stock_get = PathFinder.find_spec, SourceFileLoader.get_code

    def find_spec(_cls: type, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname in index:
            file = index[fullname][0]
            stem = file.removesuffix(f"{os.sep}__init__.py")
            if os.path.dirname(stem) in (sys.path if path is None else path):
                return spec_from_file_location(fullname, file)
        return stock_find(fullname, path, target)

    def get_code(self: Any, fullname: str) -> Any:
        path, start, end = index.get(fullname, (None, 0, 0))
        if type(self) is SourceFileLoader and path == self.path:
            return marshal.loads(contents[base + start : base + end])
        return stock_get(self, fullname)

    with (
        contents,
        _replaced(PathFinder, "find_spec", classmethod(find_spec)),
        _replaced(SourceFileLoader, "get_code", get_code),
    ):
        try:
            yield
        finally:
            index.clear()  # A library may have wrapped those functions, and so kept them.


@contextlib.contextmanager
def _replaced(cls: type, name: str, method: object) -> Iterator[None]:
    before = vars(cls).get(name)
    setattr(cls, name, method)
    try:
        yield
    finally:
        if vars(cls).get(name) is method and before is None:
            delattr(cls, name)
        elif vars(cls).get(name) is method:
            setattr(cls, name, before)
