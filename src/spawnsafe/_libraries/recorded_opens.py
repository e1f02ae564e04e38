"""Records how the parent opens each reader: the call, and the state of the file at that moment.

Most libraries do not tell a reader's options, nor from which folder a relative name was opened. So
as a module in `WATCHED` is imported, `importing` has its constructors wrapped.
The adapters read the records, and `_pickling.reopening` acts on them.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import weakref
from typing import Any

from .. import _state
from .._compat import layout, wrappers
from .._compat.records import NamedTuple
from .._inspect.ownership import is_user_module
from .._known_libraries import FACTORIES, WATCHED, Watched

_SOURCE_KEYWORDS = ("file", "source", "filename", "font", "name", "path")
_MOST_HDF5_FILES = 4096


class FileStamp(NamedTuple):
    """A file as it was at one moment."""

    name: str  # As the program gave it.
    path: str  # Absolute.
    status: tuple[int, ...]  # Device and inode, then size and time of change. Empty if it is lost.

    @classmethod
    def of(cls, name: Any, path: str | None = None) -> FileStamp:
        name = os.fsdecode(name)
        path = path or (name if os.path.isabs(name) else os.path.join(os.getcwd(), name))
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return cls(name, path, ())
        return cls(name, path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))

    def allowing_writes(self) -> FileStamp:
        """Return the stamp for a database, which may be written while it is being read."""
        return self._replace(status=self.status[:2])

    def change(self) -> str | None:
        """Say what has happened to the file since, if anything has."""
        now = FileStamp.of(self.path).status
        if not now:
            return "deleted or moved"
        if now[:2] != self.status[:2]:
            return "replaced"
        return None if now[: len(self.status)] == self.status else "changed"

    def usable_name(self) -> str:
        """Return the program's own name for the file, unless a `chdir` has changed its meaning."""
        with contextlib.suppress(OSError):  # The working directory has been deleted.
            if os.path.join(os.getcwd(), self.name) == self.path:
                return self.name
        return self.path


class RecordedCall(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Opening(NamedTuple):
    """How an object was made."""

    call: RecordedCall
    file: FileStamp | None  # None unless the source was a name.
    start: int | None  # Where the source stood, for a class that reads on from there.
    later_calls: dict[object, RecordedCall]  # The last call for each setting, in their order.
    parts: tuple[FileStamp, ...] = ()  # If the name is no file's: the files named inside it.


class _WeakSource(weakref.ref[Any]):
    """Stands for a file object in a recorded call. Its reader holds it, and it may hold that."""


# By the object's id. If the object cannot be weakly referenced, its entry stays until another
# object of a watched class has that id, and so the entry has the class too.
_openings: dict[int, tuple[type, Opening, object]] = _state.container(
    {}, _state.AT_SNAPSHOT_END, _state.AT_EXIT
)
# The results of `_call_factory`, by id. They are held, since a class has other factories too,
# whose results could otherwise get the id of a freed object.
_made: dict[int, tuple[object, RecordedCall]] = _state.container({}, _state.AT_SNAPSHOT_END)
_sweep_at = _state.Value(8)
# By HDF5's number for an open file, which stays open for its datasets after `File` has been freed.
hdf5_files: dict[object, FileStamp] = _state.container({}, _state.AT_SNAPSHOT_END)


def opening_of(obj: object) -> Opening | None:
    """Return how an object was made, or None if that happened before `install()`."""
    if (made := _made.get(id(obj))) is not None:
        return Opening(made[1], None, None, {})
    cls, opening, _ = _openings.get(id(obj), (None, None, None))
    if cls is None or opening is None or not issubclass(type(obj), cls):
        return None
    if type(source := source_of(opening.call)) is not _WeakSource:
        return opening
    return None if source() is None else opening._replace(call=with_source(opening.call, source()))


def source_of(call: RecordedCall) -> Any:
    """Return the argument that says what to read."""
    if call.args:
        return call.args[0]
    return next((call.kwargs[key] for key in _SOURCE_KEYWORDS if key in call.kwargs), None)


def with_source(call: RecordedCall, source: object) -> RecordedCall:
    """Return the same call with another source."""
    if call.args:
        return call._replace(args=(source, *call.args[1:]))
    key = next(filter(call.kwargs.__contains__, _SOURCE_KEYWORDS))
    return call._replace(kwargs={**call.kwargs, key: source})


def _record(cls: type, obj: Any, call: RecordedCall, source: Any, start: int | None) -> None:
    is_name = isinstance(source, (str, os.PathLike))
    # soundfile, Pillow and h5py take bytes for a name. pyarrow takes them for the contents.
    is_name |= type(source) is bytes and cls.__name__ in ("SoundFile", "FreeTypeFont", "File")
    file, key = FileStamp.of(source) if is_name else None, id(obj)
    if layout.module_name_of(cls).startswith("h5py"):
        if file is not None:
            hdf5_files[obj.id.fileno] = file
            if len(hdf5_files) > _MOST_HDF5_FILES:
                del hdf5_files[next(iter(hdf5_files))]
        return
    forget = functools.partial(_openings.pop, key)  # The dead reference becomes `pop`'s default.
    reference = weakref.ref(obj, forget) if type(obj).__weakrefoffset__ else None
    parts = () if file is None or file.status else _files_within(file.name)
    # A file with no `__dict__` cannot hold its reader. pyarrow's reader holds only its part in C++.
    kind = type(given := source_of(call))
    if hasattr(kind, "read") and kind.__weakrefoffset__ and kind.__dictoffset__:
        call = with_source(call, _WeakSource(given))
    _openings[key] = (cls, Opening(call, file, start, {}, parts), reference)


def _files_within(name: str) -> tuple[FileStamp, ...]:
    """Find "sea.nc" in GDAL's 'NETCDF:"sea.nc":depth', and "a.zip" in "/vsizip/a.zip/b.tif"."""
    import re

    files = []
    for word in re.findall(r'(?:\b[A-Za-z]:[\\/])?[^:"!]+', re.sub(r"^/vsi\w+/|://", ":", name)):
        while word and not os.path.exists(word):
            word = os.path.dirname(word)
        if os.path.isfile(word):
            files.append(FileStamp.of(word))
    return tuple(files)


def _recording_opener(cls: type, name: str, watched: Watched) -> Any:
    stock = getattr(cls, name)

    @wrappers.like(stock)
    def opener(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, start = RecordedCall(name, args, kwargs), None
        source = source_of(call)
        _openings.pop(id(self), None)
        if watched.notes_start:
            with contextlib.suppress(Exception):  # It is a name, a buffer or a pipe.
                start = source.tell()
        # A PyO3 class does its work in `__new__`, and `object.__init__` would refuse the arguments.
        result = None if stock is object.__init__ else stock(self, *args, **kwargs)
        with contextlib.suppress(Exception):  # A failure to record is not the program's.
            if watched.file_attribute:
                source = getattr(self, watched.file_attribute)
            _record(cls, self, call, source, start)
        return result

    return opener


def _recording_setter(cls: type, name: str) -> Any:
    stock = getattr(cls, name)

    @wrappers.like(stock)
    def setter(self: object, /, *args: Any, **kwargs: Any) -> Any:
        result = stock(self, *args, **kwargs)
        if (opening := opening_of(self)) is not None:
            key = (name, repr((*args, *kwargs.values())[:-1]))  # All but the value.
            opening.later_calls.pop(key, None)
            copies = tuple(value[:] if type(value) is list else value for value in args)
            opening.later_calls[key] = RecordedCall(name, copies, kwargs)
        return result

    return setter


def _watch_class(cls: type, watched: Watched) -> None:
    init = layout.class_dict(cls).get("__init__")
    if getattr(init, "__globals__", None) is not globals():
        with contextlib.suppress(TypeError, AttributeError):  # This build's class is different.
            for name in ("__init__", *watched.opens):
                wrappers.set_in_class(cls, name, _recording_opener(cls, name, watched))
            for name in watched.setters:
                wrappers.set_in_class(cls, name, _recording_setter(cls, name))


def _call_factory(name: str, stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function such as `cv2.SIFT_create`, and record the call that made the result."""
    result = stock(*args, **kwargs)
    if len(_made) >= _sweep_at.value:
        for key, entry in list(_made.items()):
            if sys.getrefcount(entry[0]) <= 2:  # Only the entry and this call refer to it.
                _made.pop(key, None)
        _sweep_at.value = 8 + 2 * len(_made)
    _made[id(result)] = (result, RecordedCall(name, args, kwargs))
    return result


def _watch_factories(module: str, namespace: dict[str, Any]) -> None:
    functions = (f"{name}_create" for name in FACTORIES[module])
    wrappers.wrap_globals((module, f, functools.partial(_call_factory, f)) for f in functions)
    for name in filter(namespace.__contains__, FACTORIES[module]):
        stock, qualified = namespace[name].create, f"{name}.create"
        if type(stock) is not wrappers.Wrapper:
            around = functools.partial(_call_factory, qualified)
            wrapper = wrappers.Wrapper((module, qualified), stock, around)
            wrappers.set_in_class(namespace[name], "create", wrapper)


def is_watched(module: str) -> bool:
    return module in WATCHED


def watch_module(name: str) -> None:
    """Wrap the constructors of a module that has just been loaded, if it has any to watch."""
    if name in WATCHED and not is_user_module(name):
        namespace = layout.namespace_of(sys.modules.get(name))
        for watched in WATCHED[name]:
            if issubclass(type(namespace.get(watched.name)), type):
                _watch_class(namespace[watched.name], watched)
        if name in FACTORIES:
            _watch_factories(name, namespace)


def watch_class(cls: type) -> None:
    """Record which file each new instance of one of the user's reader classes has opened."""
    _watch_class(cls, Watched(cls.__name__))


def watch_loaded_modules() -> None:
    """Do what `watch_module` does, for the modules that were imported before `install()`."""
    for name in filter(sys.modules.__contains__, WATCHED):
        watch_module(name)
