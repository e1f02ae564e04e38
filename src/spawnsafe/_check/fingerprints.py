"""Notes what a value holds without keeping it alive, and later says where it has changed."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import itertools
import mmap
import pickle
import reprlib
import sys
import zlib
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._compat import layout
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._inspect import graph, names
from .._snapshot import rerunning
from . import scope

# SECTION: Looks at numpy's arrays and torch's tensors, without importing either.


_MOST_ITEMS_SUMMED = 1 << 20  # Elements.
_MOST_SHOWN = 4


def _is_instance(obj: object, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and issubclass(type(obj), cls)


def is_tensor(obj: object) -> bool:
    return _is_instance(obj, "torch", "Tensor")


def is_model(obj: object) -> bool:
    return _is_instance(obj, "torch.nn", "Module")


def is_array(obj: object) -> bool:
    """Whether it is an array or a tensor."""
    return _is_instance(obj, "numpy", "ndarray") or is_tensor(obj)


def describe(obj: Any) -> str | None:
    """Return the shape and the first values, or None for any other object."""
    if not is_array(obj):
        return None
    first = _sample(obj, 1, _MOST_SHOWN + 1).tolist()
    texts = [f"{v:.4g}" if type(v) is float else repr(v) for v in first[:_MOST_SHOWN]]
    listed = ", ".join(texts + ["..."] * (len(first) > _MOST_SHOWN))
    return f"<{type(obj).__name__} of shape {tuple(obj.shape)}: {listed}>"


def _sample(obj: Any, stride: int, count: int) -> Any:
    flat = obj.detach().reshape(-1) if is_tensor(obj) else obj.flat
    return flat[: stride * count : stride]


def checksum(obj: Any) -> object:
    """Return what changes if the contents do. Of a large one, it takes a sample."""
    size = obj.numel() if is_tensor(obj) else obj.size
    sample = _sample(obj, 1 + size // _MOST_ITEMS_SUMMED, _MOST_ITEMS_SUMMED)
    if is_tensor(obj):
        storage = sample.cpu().clone().untyped_storage()
        import ctypes

        contents = ctypes.string_at(storage.data_ptr(), storage.nbytes())
    else:
        contents = repr(sample.tolist()).encode() if obj.dtype.hasobject else sample.tobytes()
    return tuple(obj.shape), str(obj.dtype), zlib.crc32(contents)


def extent(obj: Any) -> range:
    """Return the addresses that it spans; for a tensor, those of its whole storage."""
    if is_tensor(obj):
        try:
            storage = obj.untyped_storage()
            return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        except RuntimeError:  # It is sparse, or wraps other tensors.
            return range(0)
    start = obj.__array_interface__["data"][0]
    reaches = [(count - 1) * stride for count, stride in zip(obj.shape, obj.strides, strict=True)]
    low, high = (sum(pick(0, reach) for reach in reaches) for pick in (min, max))
    return range(start + low, start + high + obj.itemsize) if obj.size else range(0)


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def are_copied_apart(one: Any, other: Any) -> bool:
    """For two whose extents overlap: whether they share memory, which their copies would not."""
    if is_tensor(one) or is_tensor(other):
        return not (is_tensor(one) and is_tensor(other))
    return bool(sys.modules["numpy"].shares_memory(one, other))


def is_shared(obj: Any) -> bool:
    """Whether what a forked worker writes to it reaches the parent."""
    if is_tensor(obj):
        return bool(obj.is_shared())
    if getattr(obj, "mode", None) in ("r", "c"):  # It is a memmap.
        return False
    base = obj
    while base is not None and not is_tensor(base):
        if isinstance(base, mmap.mmap) or hasattr(base, "_wrapper"):  # RawArray's mark.
            return True
        base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return base is not None and is_shared(base)


ABSENT = "not there"
KEY = "[{!r}]"  # The form of a step to a dict's value.
CURRENT: graph.Step = (".{}", "get()")
SUBCLASSES: graph.Step = (graph.ATTRIBUTE, "__subclasses__")
_MOST_ITEMS, _MOST_SUMMED, _MOST_NODES, _DEEPEST, _MOST_KEYS = 200, 50_000, 3000, 8, 20
_SEQUENCES = (list, tuple, collections.deque)
_SETS = (set, frozenset)
_OPAQUE = {"logging", "multiprocessing", "multiprocess", "threading", "unittest", "typing", "_io"}
_OPAQUE |= {"_pytest", "re", "pathlib", "tqdm", "functools", "os", "concurrent", "weakref"}


class Outline(NamedTuple):
    """Two values with equal marks, and equal parts, count as the same."""

    mark: object
    text: str
    parts: dict[graph.Step, Outline] | None  # None where they were not looked at.


BLANK = Outline(None, "", None)  # Of a value that could not be looked at.


class Difference(NamedTuple):
    holders: list[Any]  # For each step of the route, the object from which it is taken.
    route: graph.Route
    fresh: str | None  # None where there was no such thing.
    now: str | None


class _Brief(reprlib.Repr):
    """It runs no `__repr__` of the program's."""

    def repr1(self, x: Any, level: int) -> str:
        kind = type(x)
        if id(kind) in SCALARS or any(kind is base for base in (dict, *_SEQUENCES, *_SETS)):
            return super().repr1(x, level)
        if kind is FunctionType or kind is BuiltinFunctionType or issubclass(kind, type):
            return f"<{'class' if issubclass(kind, type) else 'function'} {names.name_of(x)[1]}>"
        if issubclass(kind, ModuleType):
            return f"<module {namespace_of(x).get('__name__')}>"
        if issubclass(kind, enum.Enum):
            return f"{kind.__name__}.{x._name_}"
        if issubclass(kind, dict):
            return self.repr_dict(dict(itertools.islice(dict.items(x), self.maxdict + 1)), level)
        if module_name_of(kind).partition(".")[0] in ("pathlib", "datetime", "decimal", "uuid"):
            return repr(x)
        return describe(x) or f"<{names.describe(kind).partition(' ')[2]}>"


_brief = _Brief()
_brief.maxstring, _brief.maxlevel = 60, 2


def show(value: object) -> str:
    """Return a value in a few words."""
    try:
        return _brief.repr(value)
    except Exception:  # Another thread is changing it, or its keys cannot be sorted.
        return f"<{names.name_of(type(value))[1]}>"


def parts_of(obj: Any, limit: int | None = _MOST_ITEMS) -> Iterator[tuple[graph.Step, Any]]:
    """Yield what a value holds that worker code could depend on."""
    kind = type(obj)
    home = module_name_of(kind).partition(".")[0]
    if issubclass(kind, type):
        members = list(layout.class_dict(obj).items()) if scope.is_own_code(obj) else []
        yield from (((graph.ATTRIBUTE, k), v) for k, v in members if _is_data_of_class(k, v))
        if members:
            yield SUBCLASSES, frozenset(one.__qualname__ for one in layout.subclasses(obj))
    elif kind is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            yield CURRENT, obj.get()
    elif kind is FunctionType and type(vars(obj).get("registry")) is MappingProxyType:
        yield (graph.ATTRIBUTE, "registry"), layout.proxied_mapping(obj.registry)  # singledispatch
    elif kind is FunctionType:
        yield from graph.edges(obj) if scope.is_own_code(obj) else ()
    elif kind is functools.partial or (home not in _OPAQUE and not _is_summed(obj)):
        for step, part in graph.edges(obj, limit):
            if step[0] != graph.ATTRIBUTE or not _is_cached(kind, step[1]):
                yield step, part


def _is_data_of_class(name: object, value: object) -> bool:
    if type(name) is not str or name.startswith("_abc_") or name == "_value2member_map_":
        return False
    return not name.startswith("__") or type(value) is FunctionType


def _is_cached(cls: type, name: object) -> bool:
    if type(name) is not str or "cache" in name.lower():
        return True
    owner = layout.defining_class(cls, name)
    return owner is not None and "cache" in type(layout.class_dict(owner)[name]).__name__


def _is_summed(obj: object) -> bool:
    """Whether it is judged as a whole, since its parts would not tell."""
    kind = type(obj)
    if issubclass(kind, (*_SETS, ModuleType, enum.Enum)) or module_name_of(kind)[:7] == "pandas.":
        return True
    native = layout.native_base(kind)
    is_open = issubclass(native, (dict, *_SEQUENCES)) or native is MethodType
    return not is_open and native.__name__ not in (
        "object",
        "SimpleNamespace",
        "_local",
        "generator",
    )


def _mark(obj: Any) -> object:
    kind = type(obj)
    if id(kind) in SCALARS:
        return kind, obj if obj == obj else "nan"
    if kind is FunctionType:
        return obj.__code__
    if issubclass(kind, type) or kind is BuiltinFunctionType:
        is_own = scope.is_own_code(obj)
        return names.name_of(obj), is_own and (id(obj), len(layout.virtual_subclasses(obj)))
    home, name = names.name_of(kind)
    if home in ("_io", "sqlite3"):
        return home, name, _progress(obj)
    if home.partition(".")[0] in _OPAQUE or issubclass(kind, ModuleType | enum.Enum):
        return home, name, show(obj)
    if issubclass(kind, (dict, *_SEQUENCES, *_SETS)):
        return home, name, _sum_of_items(obj)
    return home, name, _sum_of_state(obj) if _is_summed(obj) else None


def _progress(obj: Any) -> object:
    """Return how far a file has been read, or what a database or file in memory holds."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if hasattr(obj, "getvalue"):
            return hash(obj.getvalue())
        if hasattr(obj, "tell"):
            return obj.name, not obj.writable() and obj.tell()
        if hasattr(obj, "iterdump"):
            from .._adapters import sqlite

            return hash(sqlite.contents_in_memory(obj))
        return hash(repr(rerunning.progress_of(obj)))
    return None


def _sum_of_items(obj: Any) -> object:
    base: Any = next(base for base in (dict, *_SEQUENCES, *_SETS) if issubclass(type(obj), base))
    count = base.__len__(obj)
    if count <= _MOST_ITEMS and base not in _SETS:
        return None if base is dict else count
    items = itertools.chain.from_iterable(dict.items(obj)) if base is dict else base.__iter__(obj)
    some = list(itertools.islice(items, _MOST_SUMMED))
    scalars = [repr(item) for item in some if id(type(item)) in SCALARS]
    return count, hash(frozenset(scalars) if base in _SETS else tuple(scalars))


def _sum_of_state(obj: Any) -> object:
    with contextlib.suppress(Exception):  # It has no state that can be read.
        if is_array(obj):
            return checksum(obj)
        if type(obj) is itertools.count:  # From 3.14 it cannot be pickled.
            return repr(obj)
        if module_name_of(type(obj)).startswith("pandas."):
            return int(sys.modules["pandas"].util.hash_pandas_object(obj.head(_MOST_SUMMED)).sum())
        if layout.is_native(type(obj)) or not scope.is_own_code(type(obj)):
            return zlib.crc32(pickle.dumps(obj))
    return None


def draw(value: object) -> Outline:
    """Return a value's outline. What lies far inside a large one is left out."""
    root: dict[graph.Step, Outline] = {}
    pending, seen = [(root, CURRENT, value, 0)], set()
    for count, (into, step, obj, depth) in enumerate(pending):
        is_entered = id(type(obj)) not in SCALARS and id(obj) not in seen
        parts: dict[graph.Step, Outline] | None = None
        if is_entered and depth < _DEEPEST and len(pending) < _MOST_NODES:
            seen.add(id(obj))
            parts = {}
            pending += ((parts, inner, part, depth + 1) for inner, part in parts_of(obj))
        into[step] = Outline(_mark(obj), show(obj) if count < _MOST_NODES else "another", parts)
    return root[CURRENT]


def compare(
    before: Outline | None, holders: list[Any], route: graph.Route, value: Any
) -> Iterator[Difference]:
    """Yield the smallest parts in which the value at a route differs from its outline."""
    if before is BLANK:
        return
    if before is None or before.mark != _mark(value):
        yield Difference(holders, route, before and before.text, show(value))
    elif before.parts is not None:
        found = list(_in_parts(before.parts, [*holders, value], route))
        is_list = issubclass(type(value), list | collections.deque) and any(
            len(one.route) == len(route) + 1 for one in found
        )
        if is_list or len(found) > _MOST_KEYS:
            found = [Difference(holders, route, before.text, show(value))]
        yield from found


def is_libraries_own(cls: type) -> bool:
    """Whether its instances' attributes are a library's affair, and not the program's data."""
    is_record = (
        module_name_of(cls) in ("types", "_thread", "builtins") or cls.__name__ == "Namespace"
    )
    return not (is_record or issubclass(cls, type) or scope.is_own_code(cls))


def _in_parts(
    before: dict[graph.Step, Outline], holders: list[Any], route: graph.Route
) -> Iterator[Difference]:
    kind, now = type(holders[-1]), dict(parts_of(holders[-1]))
    is_libraries = is_libraries_own(kind)
    for step, part in now.items():
        is_private = is_libraries and step[0] == graph.ATTRIBUTE and step[1].startswith("_")
        if not is_private or (step in before and before[step].text != "None"):  # Or it is a cache.
            yield from compare(before.get(step), holders, (*route, step), part)
    for step in before.keys() - now.keys():
        yield Difference(holders, (*route, step), before[step].text, None)
