"""Sums up an object in numbers that another process computes for its own counterpart too.

- A *token* stands for a value that is compared by what it is, such as a number, string or module.
  Any other value that an object holds is one of its *children*.
- A *kind* stands for what cannot be changed in an object: its class, a function's name, an array's
  dimensions. Objects of different kinds are never each other's counterparts.
- A *shape* stands for the kind, and all the tokens in the object's rows. It says nothing about the
  children, apart from where they are.

Each is a checksum, so a library's strings cannot be read from them. Objects are outlined many at a
time, with `map` and `compress`, since torch alone has over 100,000.
"""

from __future__ import annotations

import collections
import functools
import gc
import io
import pickle
import struct
import sys
import types
import weakref
from binascii import crc32
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, compress, count, repeat
from marshal import dumps
from operator import add, is_
from typing import Any

from .._compat import layout, struct_access
from .._compat.layout import SCALARS, namespace_of
from .._compat.records import NamedTuple
from .._inspect.names import full_name, name_of
from . import baseline, storage
from .storage import Row, Storage

Tables = list[tuple[list[Row], list[Row]]]  # For each storage, some objects' keys and values.
CHILD = ...  # What `Outliner.plain` gives for a child.
_VERSION = 2  # The last of marshal's formats whose bytes do not depend on reference counts.
_QUALIFIED_NAME = vars(type)["__qualname__"]
_EXCEPTION_ARGUMENTS = vars(BaseException)["args"]
# All that an instance of one of these holds is in its rows.
_WITHOUT_DETAIL = (dict, list, set, tuple, frozenset, bytearray, memoryview, types.MappingProxyType)


def token(plain: Any) -> int:
    return crc32(dumps(plain, _VERSION))


def tokens(plain: Iterable[Any]) -> Iterator[int]:
    return map(crc32, map(dumps, plain, repeat(_VERSION)))


def has_keys(how: Storage) -> bool:
    """Whether keys are part of a storage's contents, and not the same for a whole class."""
    return isinstance(how, (storage.Table, storage.VirtualSubclasses)) or (
        how is storage.COMPILED_ATTRIBUTES
    )


class Form(NamedTuple):
    """What the instances of many classes have in common."""

    storages: tuple[Storage, ...]
    detail: Callable[[Any], object] | None = None  # Reads the rest of a kind, besides the class.

    @property
    def is_unordered(self) -> bool:
        return storage.SET in self.storages or storage.FROZENSET in self.storages


GLOBALS = Form((storage.GLOBALS,))
_LEFT_OUT = Form((), lambda _: "left out")


class Outlines(NamedTuple):
    """Those of some objects, in columns. An object's *parts* are all its keys and values."""

    kinds: list[tuple[int, object]]  # To be given to `token`.
    shapes: list[int]
    lengths: list[Row]  # Of each row that has gone into the parts.
    parts: list[Row]
    plain_parts: list[Row]  # As `Outliner.plain` gives them.

    def children(self, is_wanted: Iterable[bool]) -> list[Any]:
        """Return the children of some of the objects, one after another."""
        is_wanted = list(is_wanted)
        parts, plain = (chain.from_iterable(compress(rows, is_wanted)) for rows in self[-2:])
        return list(compress(parts, map(is_, plain, repeat(CHILD))))


class Outliner:
    """Outlines the objects of this process."""

    def __init__(self, namespaces: Iterable[int], left_out: Iterable[int]) -> None:
        """Take the ids of libraries' globals, and of the objects that the baseline leaves out."""
        self._special = dict.fromkeys(left_out, _LEFT_OUT) | dict.fromkeys(namespaces, GLOBALS)
        self._labels = {id(storage.Empty): ("empty",), id(baseline.Unknown): ("unknown",)}
        for name in ("stdin", "stdout", "stderr"):
            original, current = getattr(sys, f"__{name}__"), getattr(sys, name)
            self._labels[id(original)] = (name,)
            self._labels[id(getattr(original, "buffer", None))] = (f"{name}.buffer",)
            if baseline.belongs_to_tool(current):
                self._labels[id(current)] = (name,)
        self._labels.pop(id(None), None)
        self._class_tokens: dict[int, int] = {}  # These two are by the id of a class.
        self._forms: dict[int, Form] = {}
        self._distinct_forms: dict[Form, Form] = {}

    def plain(self, value: Any) -> Any:
        """Return what marshal can write for a value's token, or CHILD if it has none."""
        kind = type(value)
        if kind is types.CodeType:
            return value.co_name, [c for c in value.co_consts if id(type(c)) in SCALARS]
        if id(kind) in SCALARS:
            return value
        if id(kind) not in baseline.NEVER_RECORDED:
            return self._labels.get(id(value), CHILD)
        if kind is weakref.ref:
            return "weak", _name_of_referent(value)
        if kind is types.ModuleType:
            return "module", _name_in(namespace_of(value))
        is_descriptor = "__objclass__" in vars(kind)
        return (value.__objclass__.__name__, value.__name__) if is_descriptor else (kind.__name__,)

    def _all_plain(self, values: list[Any]) -> Row:
        """Return `plain` of each value."""
        classes = list(map(id, map(type, values)))
        distinct = set(classes)
        children = dict.fromkeys(distinct - baseline.NEVER_RECORDED, CHILD)
        plain = list(map(self._labels.get, map(id, values), map(children.get, classes, values)))
        others = distinct & baseline.NEVER_RECORDED - SCALARS
        for index in compress(count(), map(others.__contains__, classes)) if others else ():
            plain[index] = self.plain(values[index])
        return tuple(plain)

    def class_token(self, obj: object) -> int:
        if (key := id(type(obj))) not in self._class_tokens:
            self._class_tokens[key] = token(full_name(type(obj)))
        return self._class_tokens[key]

    def class_tokens(self, objects: list[Any]) -> list[int]:
        classes = list(map(id, map(type, objects)))
        for obj in dict(zip(classes, objects, strict=True)).values():
            self.class_token(obj)
        return list(map(self._class_tokens.__getitem__, classes))

    def forms(self, objects: list[Any]) -> list[Form]:
        """Return each object's form. Equal forms are one object."""
        classes = list(map(id, map(type, objects)))
        for key, obj in dict(zip(classes[::-1], objects[::-1], strict=True)).items():  # The first.
            if key not in self._forms:
                storages, detail = tuple(baseline.storages_of(obj)), _detail_reader(type(obj))
                if detail is _pickled_arguments and storage.COMPILED_ATTRIBUTES in storages:
                    detail = None  # They may include the attributes, which can be changed in place.
                form = Form(storages, detail)
                self._forms[key] = self._distinct_forms.setdefault(form, form)
        forms = list(map(self._special.get, map(id, objects), map(self._forms.get, classes)))
        for index in compress(count(), map(issubclass, map(type, objects), repeat(type))):
            if not baseline.is_mutable_class(objects[index]):
                forms[index] = _IMMUTABLE_CLASS
        return forms  # type: ignore[return-value]

    def kind(self, obj: object) -> int:
        return token((self.class_token(obj), _detail_or_none(self.forms([obj])[0].detail, obj)))

    def kinds(self, objects: list[Any]) -> Iterator[int]:
        """Yield `kind` of each object."""
        details = map(_detail_or_none, (form.detail for form in self.forms(objects)), objects)
        return tokens(zip(self.class_tokens(objects), details, strict=True))

    def outline(self, form: Form, objects: list[Any], tables: Tables) -> Outlines:
        """Outline objects of one form. `tables` has their rows, for each of its storages."""
        details = (
            map(_detail_or_none, repeat(form.detail), objects) if form.detail else repeat(None)
        )
        kinds = list(zip(self.class_tokens(objects), details, strict=False))
        columns: list[list[Row]] = []
        for how, (keys, values) in zip(form.storages, tables, strict=True):
            if isinstance(how, (storage.CopiedState, storage.VirtualSubclasses)):
                rows = map(comparable, objects, repeat(how), keys, values)
                keys, values = map(list, zip(*rows, strict=True))
            columns += [keys, values] if has_keys(how) else [values]
        parts: list[Row] = columns[0] if columns else [()] * len(objects)
        for rows_of_one in columns[1:]:
            parts = list(map(add, parts, rows_of_one))
        lengths: list[Row] = list(zip(*(map(len, c) for c in columns), strict=True)) or parts
        everything = self._all_plain(list(chain.from_iterable(parts)))
        ends = list(accumulate(map(len, parts)))
        plain = list(map(everything.__getitem__, map(slice, [0, *ends], ends)))
        in_order = map(sorted, map(tokens, plain)) if form.is_unordered else plain
        shapes = list(tokens(zip(kinds, lengths, in_order, strict=True)))
        return Outlines(kinds, shapes, lengths, parts, plain)


def read(form: Form, objects: list[Any]) -> Tables:
    return [baseline.read(how, objects) for how in form.storages]


def comparable(obj: Any, how: Storage, keys: Row, values: Row) -> tuple[Row, Row]:
    """Return rows with their summaries, and their classes that may be unrecorded, as text."""
    if how is storage.VIRTUAL_SUBCLASSES:
        return tuple(full_name(k) if isinstance(k, type) else k for k in keys), values
    if how is storage.BUFFER and storage.is_array_of_objects(obj):
        values = (storage.summarise(obj),)
    if how is storage.TENSOR:
        return keys, (_checksum_of_tensor(obj),)
    return (keys, (repr(values),)) if isinstance(how, storage.CopiedState) else (keys, values)


def _detail_or_none(detail: Callable[[Any], object] | None, obj: object) -> object:
    try:
        return None if detail is None else detail(obj)
    except Exception:  # Compiled code may refuse in any way, as it does in the other process.
        return None


def _checksum_of_tensor(tensor: Any) -> object:
    """The baseline has a tensor's address and version, which mean nothing to another process."""
    import ctypes

    try:
        if tensor.device.type != "cpu":
            return tensor._version
        dense = tensor.detach().contiguous()
        size = dense.numel() * dense.element_size()
        return crc32((ctypes.c_char * size).from_address(dense.data_ptr())) if size else 0
    except Exception:  # It has no memory of its own.
        return None


def _name_of_referent(reference: Any) -> str:
    referent = weakref.ref.__call__(reference)
    is_named = type(referent) is types.FunctionType or issubclass(type(referent), type)
    return ".".join(name_of(referent if is_named else type(referent)))


def _detail_reader(cls: type) -> Callable[[Any], object] | None:
    """Return what reads the rest of an instance's kind, where its class is not all of that."""
    base: Any = layout.native_base(cls)
    name = full_name(base)
    for kind, reader in _DETAILS_BY_CLASS:
        if issubclass(cls, kind):
            return reader
    if layout.module_name_of(cls) == "typing" or full_name(cls) == "inspect.Signature":
        return _repr
    if name in _DETAILS_BY_NAME:
        return _DETAILS_BY_NAME[name]
    if issubclass(base, _WITHOUT_DETAIL):
        return None
    has_repr = layout.defining_class(base, "__repr__") is not object
    if has_repr and (baseline.is_value_type(base) or base in (io.TextIOWrapper, io.FileIO)):
        return _native_repr
    return None if layout.defining_class(base, "__reduce__") is object else _pickled_arguments


def _name_in(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__"))


def _repr(obj: object) -> str:
    return str.__str__(repr(obj))


def _native_repr(obj: object) -> str:
    return str.__str__(layout.native_base(type(obj)).__repr__(obj))  # type: ignore[call-arg]


def _pickled_arguments(obj: object) -> object:
    """Return a compiled object's name, or the arguments from which pickle would make it."""
    parts = (part for part in gc.get_referents(obj) if not isinstance(part, type))
    if not callable(obj) and not SCALARS.issuperset(map(id, map(type, parts))):
        return None  # Its rows tell enough, and pickling might fill its parts' caches.
    reduced = layout.native_base(type(obj)).__reduce__(obj)  # type: ignore[call-arg]
    if isinstance(reduced, str) or callable(obj):
        return storage.summarise(reduced if isinstance(reduced, str) else reduced[1])
    pickler = pickle.Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # With no memo, the bytes do not depend on which strings are one object.
    pickler.dump(reduced[1])
    return crc32(pickled.getbuffer())


def _detail_of_function(function: Any) -> str:
    code = function.__code__
    place = f"{function.__globals__.get('__name__')} {function.__qualname__} {code.co_firstlineno}"
    if code.co_name != "<lambda>":
        return place
    return f"{place} {code.co_names} {crc32(code.co_code)}"  # One line may have several.


def _detail_of_defaultdict(table: Any) -> str:
    factory = table.default_factory
    if type(factory) is types.FunctionType:
        return _detail_of_function(factory)
    return str(getattr(factory, "__qualname__", ""))


def _detail_of_wrapper(wrapper: object) -> str | None:
    functions = (part for part in gc.get_referents(wrapper) if type(part) is types.FunctionType)
    return next(map(_detail_of_function, functions), None)


def _detail_of_class(cls: type) -> object:
    """Return what no assignment to `__bases__` changes, and tells a class from its namesakes."""
    names = list(map(_QUALIFIED_NAME.__get__, layout.class_field(cls, "__mro__")))
    return full_name(cls), names.count(names[0]), layout.class_field(cls, "__basicsize__")


def _detail_of_array(array: Any) -> object:
    """An array that cannot be read as a buffer, or written, is replaced if its contents differ."""
    is_fixed = array.dtype.kind in "mM" or not array.flags.writeable
    is_read = is_fixed and array.flags.owndata and not array.dtype.hasobject
    return array.shape, str(array.dtype), crc32(array.tobytes()) if is_read else None


_IMMUTABLE_CLASS = Form((), _detail_of_class)
_DETAILS_BY_CLASS: list[tuple[type | tuple[type, ...], Callable[[Any], object]]] = [
    (types.FunctionType, _detail_of_function),
    ((types.MethodType, types.MethodWrapperType, functools.partial), _detail_of_wrapper),
    ((property, classmethod, staticmethod), _detail_of_wrapper),
    (types.BuiltinFunctionType, lambda function: f"{function.__module__} {function.__qualname__}"),
    (type, _detail_of_class),
    (types.ModuleType, lambda module: _name_in(namespace_of(module))),
    (weakref.ref, _name_of_referent),
    (collections.deque, lambda queue: repr(queue.maxlen)),
    (collections.defaultdict, _detail_of_defaultdict),
    (BaseException, lambda error: storage.summarise(_EXCEPTION_ARGUMENTS.__get__(error))),
    (struct_access.LRU_CACHE, lambda c: f"{vars(c).get('__qualname__')} {c.cache_info().maxsize}"),
    (struct.Struct, lambda packer: packer.format),
]
_DETAILS_BY_NAME: dict[str, Callable[[Any], object] | None] = {
    "numpy.ndarray": _detail_of_array,
    "torch._C.TensorBase": lambda tensor: f"{tensor.shape} {tensor.dtype} {tensor.device}",
    "array.array": lambda array: array.typecode,
    "itertools.count": lambda counter: _native_repr(counter).partition(",")[2],  # Its step.
    "_random.Random": None,
}
