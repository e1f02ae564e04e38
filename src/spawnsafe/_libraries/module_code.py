"""Hands a DataLoader's prestarted workers the code of the modules that the parent has imported.

`install()` turns this on only for Windows, where finding and reading torch's thousand files is most
of its import. The parent calls `record`, and later `write` for one file with all that code. A
worker calls `begin_using` before it imports the rest of spawnsafe, so this module imports little.
The worker still runs every module itself, and asks the finders in `sys.meta_path` in turn, so the
result is that of an ordinary import.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import struct
import sys
from importlib.machinery import PathFinder, SourceFileLoader

from .. import _state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import IO, Any

# The file has this header, the marshalled index, and then each module's marshalled code.
_INDEX_SIZE = struct.Struct("Q")
_Index = dict[str, tuple[str, int, int]]  # By module: its source file, and its code's two offsets.

_recorded: dict[str, tuple[str, CodeType]] = _state.container({})  # By module: file and code.
_in_use = contextlib.ExitStack()


def record() -> None:
    """From now on, keep the code of each module that the stock loader loads."""
    from .._compat import monkeypatch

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
    from .._inspect.ownership import package_of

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


def begin_using(descriptor: int) -> None:
    """Take modules from a file that `write` has made, until `stop_using`. Closes the descriptor."""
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

    _in_use.enter_context(contents)
    _in_use.enter_context(_replaced(PathFinder, "find_spec", classmethod(find_spec)))
    _in_use.enter_context(_replaced(SourceFileLoader, "get_code", get_code))
    _in_use.callback(index.clear)  # A library may wrap those functions, and so keep them.


def stop_using() -> None:
    _in_use.close()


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
