"""Notes what a value holds without keeping it alive, and later says where it has changed.

In the parent, `fresh_import` takes a `Fingerprint`, a tree with the value's shape, of each global.
After `CONFIG["scale"] = 25`, `compare` yields one `Difference`, whose *route* (a tuple of attribute
and key *steps*) leads to that entry. Arrays and tensors are recognised without importing numpy or
torch. `SCALARS` has the ids of the types of None, numbers, strings and bytes.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import gc
import itertools
import mmap
import operator
import pickle
import reprlib
import sys
import zlib
from collections.abc import Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from .._compat import layout
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._inspect import graph, names
from .._libraries import baseline, storage
from .._snapshot import remade_values
from . import user_code

ABSENT = "not there"
CONTEXT_VALUE: graph.Step = (graph.ATTRIBUTE, "get()")  # From a `ContextVar` to its value.
SUBCLASSES: graph.Step = (graph.ATTRIBUTE, "__subclasses__")

# These limits keep a fingerprint cheap. A change beyond them is not seen.
_MOST_PARTS, _DEEPEST = 3000, 8  # Of one global.
_MOST_ITEMS = 200  # Items of a container that get fingerprints of their own.
_MOST_HASHED = 50_000  # Items of a larger container, or rows of a DataFrame.
_MOST_SAMPLED = 1 << 20  # Elements of an array.
_MOST_DIFFERENCES = 20  # A value with more differences than this is reported as a whole.
_MOST_SHOWN = 4  # Elements of an array, in a message.
_DUCKDB_TABLES_IN_MEMORY = (
    "select table_name, estimated_size from duckdb_tables() where database_name = 'memory'"
)
# SQLAlchemy's engines and urllib3's managers fill these attributes as they connect.
_FILLED_BY_USE = ("pool", "pools", "dialect")
_SEQUENCES = (list, tuple, collections.deque)
_SETS = (set, frozenset)
_BASES_WITH_ATTRIBUTES = ("object", "SimpleNamespace", "_local", "generator")
# What is inside these packages' objects is not compared.
_OPAQUE = {"logging", "multiprocessing", "multiprocess", "threading", "unittest", "typing", "_io"}
_OPAQUE |= {"_pytest", "re", "pathlib", "tqdm", "functools", "os", "concurrent", "weakref"}


def _is_instance(obj: object, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and issubclass(type(obj), cls)


def is_tensor(obj: object) -> bool:
    return _is_instance(obj, "torch", "Tensor")


def is_model(obj: object) -> bool:
    return _is_instance(obj, "torch.nn", "Module")


def is_array(obj: object) -> bool:
    """Whether an object is a numpy array or a tensor."""
    return _is_instance(obj, "numpy", "ndarray") or is_tensor(obj)


def _show_array(obj: Any) -> str:
    first = _sample(obj, 1, _MOST_SHOWN + 1).tolist()
    texts = [f"{v:.4g}" if type(v) is float else repr(v) for v in first[:_MOST_SHOWN]]
    listed = ", ".join(texts + ["..."] * (len(first) > _MOST_SHOWN))
    return f"<{type(obj).__name__} of shape {tuple(obj.shape)}: {listed}>"


def _sample(obj: Any, stride: int, count: int) -> Any:
    flat = obj.detach().reshape(-1) if is_tensor(obj) else obj.flat
    return flat[: stride * count : stride]


def _checksum(obj: Any) -> object:
    """Return a value that changes with an array's contents, or with a sample of them."""
    size = obj.numel() if is_tensor(obj) else obj.size
    sample = _sample(obj, 1 + size // _MOST_SAMPLED, _MOST_SAMPLED)
    if is_tensor(obj):
        import ctypes

        storage = sample.cpu().clone().untyped_storage()
        contents = ctypes.string_at(storage.data_ptr(), storage.nbytes())
    else:
        contents = repr(sample.tolist()).encode() if obj.dtype.hasobject else sample.tobytes()
    return tuple(obj.shape), str(obj.dtype), zlib.crc32(contents)


def extent(obj: Any) -> range:
    """Return the addresses that an array spans, or that a tensor's whole storage does."""
    if is_tensor(obj):
        try:
            storage = obj.untyped_storage()
            return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        except RuntimeError:  # The tensor is sparse, or wraps other tensors.
            return range(0)
    start = obj.__array_interface__["data"][0]
    reaches = [(count - 1) * stride for count, stride in zip(obj.shape, obj.strides, strict=True)]
    low, high = (sum(pick(0, reach) for reach in reaches) for pick in (min, max))
    return range(start + low, start + high + obj.itemsize) if obj.size else range(0)


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def are_copied_apart(one: Any, other: Any) -> bool:
    """Whether two arrays share memory, and their copies would not. torch keeps tensors' views."""
    if not overlap(extent(one), extent(other)):
        return False
    if is_tensor(one) or is_tensor(other):
        return not (is_tensor(one) and is_tensor(other))
    return bool(sys.modules["numpy"].shares_memory(one, other))


def is_shared(obj: Any) -> bool:
    """Whether what a forked worker writes to an array reaches the parent."""
    if is_tensor(obj):
        return bool(obj.is_shared())
    if getattr(obj, "mode", None) in ("r", "c"):  # A read-only or copy-on-write memmap.
        return False
    base = obj
    while base is not None and not is_tensor(base):
        if isinstance(base, mmap.mmap) or hasattr(base, "_wrapper"):  # As a `RawArray` has.
            return True
        base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return base is not None and is_shared(base)


class Fingerprint(NamedTuple):
    """Two values count as the same if they have equal summaries, and equal parts."""

    summary: object
    text: str  # The value, as a message shows it.
    parts: dict[graph.Step, Fingerprint] | None  # None if the parts were not looked at.


UNREADABLE = Fingerprint(None, "", None)  # Any value counts as the same as this.


class Difference(NamedTuple):
    """A part of a global that is not as its fingerprint says."""

    holders: list[Any]  # For each step of the route, the object from which it is taken.
    route: graph.Route  # It starts at a module's globals.
    fresh: str | None  # The old text, or None if the part is new.
    now: str | None  # None if the part is gone.

    def place(self) -> tuple[int, graph.Step]:
        """Return a key that is the same by whichever global the part is reached."""
        return id(self.holders[-1]), self.route[-1]

    def value(self) -> Any:
        if len(self.route) == 1:
            return self.holders[0].get(self.route[0][1])
        return dict(parts_of(self.holders[-1])).get(self.route[-1])


class _SafeRepr(reprlib.Repr):
    """A short `repr` that runs no `__repr__` of the user's."""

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
        return _show_array(x) if is_array(x) else f"<{names.describe(kind).partition(' ')[2]}>"


_repr = _SafeRepr()
_repr.maxstring, _repr.maxlevel = 2000, 2  # `output` cuts a long value around its difference.


def show(value: object) -> str:
    """Return a value in a few words."""
    try:
        return _repr.repr(value)
    except Exception:  # Another thread is changing it, or its keys cannot be sorted.
        return f"<{names.name_of(type(value))[1]}>"


def is_same(old: object, new: object) -> bool:
    """Whether two values are one object, or equal plain data."""
    return old is new or (graph.is_plain(old) and graph.is_plain(new) and old == new)


def parts_of(obj: Any, limit: int | None = _MOST_ITEMS) -> Iterator[tuple[graph.Step, Any]]:
    """Yield what a value holds that worker code could depend on."""
    kind = type(obj)
    home = module_name_of(kind).partition(".")[0]
    if issubclass(kind, type):
        members = list(layout.class_dict(obj).items()) if user_code.defines(obj) else []
        yield from (((graph.ATTRIBUTE, k), v) for k, v in members if _is_data_of_class(k, v))
        if members:
            yield SUBCLASSES, frozenset(cls.__qualname__ for cls in layout.subclasses(obj))
    elif kind is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            yield CONTEXT_VALUE, obj.get()
    elif kind is FunctionType and type(vars(obj).get("registry")) is MappingProxyType:
        yield (graph.ATTRIBUTE, "registry"), layout.proxied_mapping(obj.registry)  # singledispatch
    elif kind is FunctionType:
        yield from graph.edges(obj) if user_code.defines(obj) else ()
    elif _changes_only_caches(kind):
        return
    elif kind is functools.partial or (home not in _OPAQUE and not _is_compared_whole(obj)):
        for step, part in graph.edges(obj, limit):
            if step[0] != graph.ATTRIBUTE or not _is_cached(kind, step[1]):
                yield step, part


def _changes_only_caches(cls: type) -> bool:
    """Whether a library's class is a descriptor, or is hashed by value, as sympy's symbols are."""
    if not is_library_class(cls) or layout.native_base(cls) is not object:
        return False
    is_value = baseline.is_value_type(cls) and layout.defining_class(cls, "__eq__") is not object
    return is_value or layout.defining_class(cls, "__get__") is not None


def _is_data_of_class(name: object, value: object) -> bool:
    if type(name) is not str or name.startswith("_abc_") or name == "_value2member_map_":
        return False
    return not name.startswith("__") or type(value) is FunctionType


def _is_cached(cls: type, name: object) -> bool:
    """Whether an attribute seems to be a cache, such as the value of a `cached_property`."""
    if type(name) is not str or "cache" in name.lower():
        return True
    if name in _FILLED_BY_USE and is_library_class(cls):
        return True
    owner = layout.defining_class(cls, name)
    kind = type(None if owner is None else layout.class_dict(owner)[name])
    is_getter = layout.defining_class(kind, "__get__") and not layout.is_native(kind)
    return bool(is_getter) and layout.defining_class(kind, "__set__") is None


def _is_compared_whole(obj: object) -> bool:
    """Whether an object is compared as a whole, since its parts would not show its state."""
    kind = type(obj)
    if issubclass(kind, (*_SETS, ModuleType, enum.Enum)) or module_name_of(kind)[:7] == "pandas.":
        return True
    native = layout.native_base(kind)
    has_items = issubclass(native, (dict, *_SEQUENCES)) or native is MethodType
    return not has_items and native.__name__ not in _BASES_WITH_ATTRIBUTES


def _summary(obj: Any) -> object:
    """Return a value that stands for all of an object but the parts that `parts_of` yields."""
    kind = type(obj)
    if id(kind) in SCALARS:
        return kind, obj if obj == obj else "nan"
    if kind is FunctionType:
        return obj.__code__
    if issubclass(kind, type) or kind is BuiltinFunctionType:
        is_users = user_code.defines(obj)
        return names.name_of(obj), is_users and (id(obj), len(layout.virtual_subclasses(obj)))
    home, name = names.name_of(kind)
    if kind is GeneratorType:  # Its parts are its variables, and not how far its loops have got.
        loops = (part for part in gc.get_referents(obj) if hasattr(type(part), "__length_hint__"))
        return obj.gi_frame and obj.gi_frame.f_lasti, list(map(operator.length_hint, loops))
    if home in ("_io", "sqlite3"):
        return home, name, _progress(obj)
    if home.partition(".")[0] in _OPAQUE or issubclass(kind, ModuleType | enum.Enum):
        return home, name, show(obj)
    if issubclass(kind, (dict, *_SEQUENCES, *_SETS)):
        return home, name, _summary_of_items(obj)
    if _changes_only_caches(kind):
        return home, name, id(obj)
    return home, name, _summary_of_state(obj) if _is_compared_whole(obj) else None


def _progress(obj: Any) -> object:
    """Return how far a file has been read, or what a database or file in memory holds."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if hasattr(obj, "getvalue"):
            return hash(obj.getvalue())
        if hasattr(obj, "tell"):
            return obj.name, not obj.writable() and obj.tell()
        if hasattr(obj, "iterdump"):
            from .._adapters import sqlite

            files = obj.execute("pragma database_list").fetchall()
            options = show([*map(tuple, files), obj.row_factory, obj.text_factory])
            return hash(sqlite.contents_in_memory(obj)), options
        return hash(repr(remade_values.progress_of(obj)))
    return None


def _summary_of_items(obj: Any) -> object:
    base: Any = next(base for base in (dict, *_SEQUENCES, *_SETS) if issubclass(type(obj), base))
    count = base.__len__(obj)
    if count <= _MOST_ITEMS and base not in _SETS:
        return None if base is dict else count
    items = itertools.chain.from_iterable(dict.items(obj)) if base is dict else base.__iter__(obj)
    some = list(itertools.islice(items, _MOST_HASHED))
    scalars = [repr(item) for item in some if id(type(item)) in SCALARS]
    return count, hash(frozenset(scalars) if base in _SETS else tuple(scalars))


def _summary_of_state(obj: Any) -> object:
    with contextlib.suppress(Exception):  # The object has no state that can be read.
        if is_array(obj):
            return _checksum(obj)
        if type(obj) is itertools.count:  # From Python 3.14 it cannot be pickled.
            return repr(obj)
        if module_name_of(type(obj)).startswith("pandas."):
            return int(sys.modules["pandas"].util.hash_pandas_object(obj.head(_MOST_HASHED)).sum())
        if layout.is_native(type(obj)) or not user_code.defines(type(obj)):
            return zlib.crc32(pickle.dumps(obj))
    with contextlib.suppress(Exception):  # Pickle refuses it.
        return _summary_of_compiled(obj)
    return None


def _summary_of_compiled(obj: Any) -> object:
    """Return what a compiled object will tell of its state, such as an `SSLContext`'s options."""
    base = layout.native_base(type(obj))
    if layout.defining_class(base, "hexdigest"):
        return obj.copy().hexdigest()
    if base.__name__ == "DuckDBPyConnection":
        with obj.cursor() as cursor:
            return cursor.execute(_DUCKDB_TABLES_IN_MEMORY).fetchall()
    return storage.COMPILED_ATTRIBUTES.contents(obj)


def take(value: object) -> Fingerprint:
    """Return a value's fingerprint. The walk is breadth first, so limits cut off the far parts."""
    root: dict[graph.Step, Fingerprint] = {}
    root_step = (graph.ROOT, "")
    pending, seen = [(root, root_step, value, 0)], set()
    for count, (into, step, obj, depth) in enumerate(pending):
        is_new = id(type(obj)) not in SCALARS and id(obj) not in seen
        parts: dict[graph.Step, Fingerprint] | None = None
        if is_new and depth < _DEEPEST and len(pending) < _MOST_PARTS:
            seen.add(id(obj))
            parts = {}
            pending += ((parts, inner, part, depth + 1) for inner, part in parts_of(obj))
        text = show(obj) if count < _MOST_PARTS else "another"
        into[step] = Fingerprint(_summary(obj), text, parts)
    return root[root_step]


def compare(
    before: Fingerprint | None, holders: list[Any], route: graph.Route, value: Any
) -> Iterator[Difference]:
    """Yield the smallest parts in which the value at a route differs from its fingerprint."""
    if before is UNREADABLE:
        return
    if before is None or before.summary != _summary(value):
        yield Difference(holders, route, before and before.text, show(value))
    elif before.parts is not None:
        inner = list(_compare_parts(before.parts, [*holders, value], route))
        has_other_item = any(len(change.route) == len(route) + 1 for change in inner)
        is_list = issubclass(type(value), list | collections.deque)
        if (is_list and has_other_item) or len(inner) > _MOST_DIFFERENCES:
            inner = [Difference(holders, route, before.text, show(value))]
        yield from inner


def is_library_class(cls: type) -> bool:
    """Whether instances' attributes are a library's state. A `Namespace` holds the user's data."""
    if module_name_of(cls) in ("types", "_thread", "builtins") or cls.__name__ == "Namespace":
        return False
    return not (issubclass(cls, type) or user_code.defines(cls))


def _compare_parts(
    before: dict[graph.Step, Fingerprint], holders: list[Any], route: graph.Route
) -> Iterator[Difference]:
    now, is_library = dict(parts_of(holders[-1])), is_library_class(type(holders[-1]))
    for step, part in now.items():
        is_private = is_library and step[0] == graph.ATTRIBUTE and step[1].startswith("_")
        # A library's private attribute that was missing or None is taken for a cache.
        if not is_private or (step in before and before[step].text != "None"):
            yield from compare(before.get(step), holders, (*route, step), part)
    for step in before.keys() - now.keys():
        yield Difference(holders, (*route, step), before[step].text, None)
