"""Finds, in a worker, the objects that a rerun's statements can get at, and keeps those unchanged.

The parent has run the statements already, so their effects are in the snapshot. For example:

    def make_key():
        LOG.write("issued")     # LOG is shared with the parent, so a `_Sink` stands in for it.
        ISSUED.append("key")    # ISSUED is the worker's own, and is put back afterwards.
        return hashlib.sha256(b"key")
"""

from __future__ import annotations

import _socket
import collections
import contextlib
import gc
import io
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from .._compat import layout, mp
from .._inspect import bytecode, graph, names
from .._inspect.ownership import defining_module, is_user_module, is_user_object, user_modules
from .._pickling import placeholder, reopening
from .._pickling.placeholder import Obstacle, Placeholder
from .replacing import fields_of, replace_in

_MOST_TEXTS = 2000  # The nearest strings, among which to look for the names of files.
_CONTAINERS = (dict, list, set, collections.deque)
_SHARED = Obstacle(
    "A statement that was run again in this worker took it from something shared with the parent.",
    "Make the value in a function given to spawnsafe.register_setup.",
)


class RerunReach:
    """All that some code names, in any of the user's modules, and all that this leads to."""

    def __init__(self, codes: Iterable[CodeType]) -> None:
        self.texts: set[str] = set()  # Strings and paths.
        self.libraries: set[str] = set()  # The top-level names of the modules that it may call.
        self._namespaces = list(map(layout.namespace_of, user_modules().values()))
        self._holders: dict[int, list[Any]] = collections.defaultdict(list)  # By the id of a part.
        self._objects: dict[int, Any] = {}
        self._own = dict(zip(map(id, self._namespaces), self._namespaces, strict=True))
        roots = graph.unnamed(*codes)
        for holder, _, part in graph.walk(roots, self._edges, _is_shared, seen=self._objects):
            if issubclass(type(part), (str, bytes, os.PathLike)) and len(self.texts) < _MOST_TEXTS:
                with contextlib.suppress(Exception):  # A `__fspath__` may raise anything.
                    self.texts.add(os.fsdecode(part)[:4096])
            if (holder is None or id(holder) in self._own) and _is_programs(part):
                self._own[id(part)] = part

    def _edges(self, obj: Any, _budget: int) -> Iterator[graph.Edge]:
        kind, is_users = type(obj), is_user_object(obj)
        module = layout.namespace_of(obj).get("__name__") or defining_module(obj)
        if not is_users and not is_user_module(module):
            self.libraries.add(str(module).partition(".")[0])
        if kind is CodeType:
            return graph.unnamed(*self._named_by(obj))
        if kind is FunctionType:
            parts = [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj)]
            parts += [obj.__code__] if is_users else []
        elif issubclass(kind, type):
            parts = [layout.proxied_mapping(layout.class_dict(obj)), *obj.__bases__] * is_users
        elif issubclass(kind, (ModuleType, FrameType)) or kind is Placeholder:
            parts = []
        else:
            if (descriptor := layout.dict_descriptor(kind)) is not None:
                descriptor.__get__(obj)  # From Python 3.11, an instance's dict is made on demand.
            parts = [*gc.get_referents(obj), *reopening.paths_of(obj)]
            if names.full_name(native := layout.native_base(kind)) == "numpy.ndarray":
                parts.append(vars(native)["base"].__get__(obj))
        for part in parts:
            if id(type(part)) not in layout.SCALARS:
                self._holders[id(part)].append(obj)
        return graph.unnamed(*parts)

    def _named_by(self, code: CodeType) -> Iterator[object]:
        named, strings = bytecode.mentions(code), bytecode.strings(code)
        self.libraries.update(name.partition(".")[0] for name in bytecode.imports(code))
        yield from (*strings, *map(os.environ.get, strings.intersection(os.environ)))
        yield from (c for m in bytecode.family(code) for c in m.co_consts if type(c) is bytes)
        yield from sys.argv if "argv" in named else ()
        takes_any = bytecode.may_read_any_global(code)
        for namespace in self._namespaces:
            for name in namespace.keys() - {"__builtins__"} if takes_any else named & {*namespace}:
                self._holders[id(namespace[name])].append(namespace)
                yield namespace[name]

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Hide what is shared with the parent during a block, and afterwards put back all else."""
        hidden = {id(obj): obj for obj in self._objects.values() if _is_shared(obj)}
        holders = {}
        pending = list(hidden)
        for key in pending:  # A holder that cannot be changed, such as a tuple, is hidden whole.
            for holder in self._holders[key]:
                if _is_changeable(holder):
                    holders[id(holder)] = holder
                elif id(holder) not in hidden:
                    hidden[id(holder)] = holder
                    pending.append(id(holder))
        saved = [(obj, _contents(obj)) for obj in (self._own | holders).values()]
        classes: list[Any] = [obj for obj in self._own.values() if issubclass(type(obj), type)]
        try:
            replace_in(holders.values(), dict.fromkeys(hidden, _Sink(_SHARED)))
            list(map(layout.forget_lookups, classes))
            yield
        finally:
            for obj, contents in saved:
                _put_back(obj, *contents)
            list(map(layout.forget_lookups, classes))


def _is_programs(obj: object) -> bool:
    """Whether an object is the program's own code or data, as opposed to a library's machinery."""
    is_plain = defining_module(obj) in ("builtins", "collections", "types", "argparse")
    return (is_plain and obj is not sys.modules) or type(obj) is FunctionType or is_user_object(obj)


def _is_changeable(holder: object) -> bool:
    """Whether `replace_in` can take a part out of an object."""
    kind = type(holder)
    return issubclass(kind, dict) or kind is list or bool(fields_of(kind))


def _is_shared(obj: Any) -> bool:
    """Whether a write to an object may reach another process."""
    kind = type(obj)
    if issubclass(kind, (io.FileIO, mmap.mmap)):
        is_private = issubclass(kind, mmap.mmap) and "ACCESS_COPY" in mmap.mmap.__repr__(obj)
        is_read_only = issubclass(kind, mmap.mmap) and "ACCESS_READ" in mmap.mmap.__repr__(obj)
        return not (obj.closed or is_private or is_read_only)
    module, name = names.name_of(layout.native_base(kind))
    if module == "_ctypes" and not issubclass(kind, type) and not callable(obj):
        if getattr(obj, "_b_needsfree_", True):
            return False
        kept = obj._objects  # It lies in memory that is not its own, which this keeps alive.
        views = [
            v for v in (kept.values() if type(kept) is dict else [kept]) if type(v) is memoryview
        ]
        return (
            not views
            or type(views[0].obj) not in (bytearray, mmap.mmap)
            or _is_shared(views[0].obj)
        )
    if module.startswith("torch") and name.endswith(("TensorBase", "StorageBase")):
        return obj.device.type == "cpu" and bool(obj.is_shared())
    modules = map(layout.module_name_of, layout.class_field(kind, "__mro__"))
    is_channel = any(mp.is_stock(m) and not m.endswith((".context", ".process")) for m in modules)
    return is_channel or issubclass(kind, _socket.socket)


def _contents(obj: object) -> tuple[list[Any] | None, dict[Any, Any]]:
    """Return a container's items, and the values of an object's fields."""
    base: Any = layout.native_base(type(obj))
    items = None
    if issubclass(base, _CONTAINERS):
        items = list(base.items(obj) if issubclass(base, dict) else base.__iter__(obj))
    values = {}
    for field in fields_of(type(obj)):
        with contextlib.suppress(AttributeError, ValueError):  # It is empty.
            values[field] = field.__get__(obj)
    return items, values


def _put_back(obj: Any, items: list[Any] | None, values: dict[Any, Any]) -> None:
    base: Any = layout.native_base(type(obj))
    for field, value in values.items():
        field.__set__(obj, value)
    if items is not None and _ids(obj, items) != _ids(obj, _contents(obj)[0] or []):
        base.clear(obj)
        if issubclass(base, dict):
            collections.deque((base.__setitem__(obj, *item) for item in items), maxlen=0)
        else:
            (set.update if base is set else base.extend)(obj, items)


def _ids(container: object, items: list[Any]) -> list[int]:
    parts = (part for item in items for part in item) if isinstance(container, dict) else items
    return list(map(id, parts))


class _Sink(Placeholder):
    """Takes calls and assignments during a rerun, and does nothing. To read it as data raises."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return _Sink if name == "__class__" else _absorb(self)


def _absorb(sink: Placeholder, /, *_arguments: object, **_keywords: object) -> Any:
    return sink if placeholder.is_loading() else placeholder.fail(_SHARED, sink)


for _name in ("call", "enter", "setattr", "getitem", "setitem", "add", "sub"):
    setattr(_Sink, f"__{_name}__", _absorb)
setattr(_Sink, "__exit__", lambda *_: None)  # noqa: B010
