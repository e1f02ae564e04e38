"""Says what one object is and what it holds, in terms that mean the same in two processes."""

from __future__ import annotations

import _thread
import abc
import binascii
import collections
import contextlib
import contextvars
import gc
import io
import itertools
import re
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

from .._cpython import layout, peek
from .._cpython.layout import SCALARS
from .._ownership import module_name_of, namespace_of

Parts = Iterator[tuple[str, Any]]  # Each with the step that leads to it, as it is written.

_LONGEST_SHOWN = 60
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
# Their contents describe the process, or the way in which they were made.
_CLOSED: tuple[Any, ...] = (
    *(types.ModuleType, types.FrameType, types.TracebackType, types.GeneratorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType, io.IOBase, BaseException),
    *(_thread.LockType, _thread.RLock, *weakref.ProxyTypes, weakref.ref, contextvars.Context),
)
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque)


def is_scalar(value: object) -> bool:
    return id(type(value)) in SCALARS


def name_of(cls: type) -> str:
    return f"{module_name_of(cls)}.{layout.class_field(cls, '__qualname__')}"


def label(obj: Any) -> str:
    """Return what an object is, apart from the other objects that it holds."""
    kind = type(obj)
    if is_scalar(obj):
        return _scalar(obj)
    if issubclass(kind, type):
        return f"the class {name_of(obj)}"
    if kind is types.FunctionType:
        return f"the function {obj.__code__.co_name} of {obj.__globals__.get('__name__')}"
    if kind is types.CodeType:
        return f"the code of {obj.co_name} at line {obj.co_firstlineno}"
    if kind is types.BuiltinFunctionType:
        return f"the compiled function {obj.__name__}"
    if issubclass(kind, types.ModuleType):
        return f"the module {namespace_of(obj).get('__name__')}"
    if kind is weakref.ref or kind is weakref.KeyedRef:
        return f"a weak reference to {label(obj())}"
    state = None
    with contextlib.suppress(Exception):  # Compiled code may refuse in any way.
        state = _compiled_state(obj, layout.native_base(kind))
    return f"a {name_of(kind)}" + ("" if state is None else f" ({_ADDRESS.sub('', str(state))})")


def _scalar(value: Any) -> str:
    if type(value) is int and value == _thread.get_ident():
        return "the thread's ident"
    if type(value) is int and abs(value) >> 32:
        is_id = abs(value) < 1 << 48 and (value % 8 == 0 or value >> 40)
        is_time = 1e12 < value < 4e12  # In milliseconds.
        return "an address" if is_id and not is_time else hex(value)[:_LONGEST_SHOWN]
    text = repr(value)
    if "0x" in text:
        text = _ADDRESS.sub("0x...", text)
    if len(text) <= _LONGEST_SHOWN:
        return text
    return f"{text[:_LONGEST_SHOWN]}... (checksum {binascii.crc32(text.encode()):x})"


def _compiled_state(obj: Any, base: Any) -> object:
    name = name_of(base)
    if base is object or issubclass(base, (*_CLOSED, dict, set, frozenset, *_SEQUENCES)):
        return (
            obj.getvalue() and _scalar(obj.getvalue())
            if base in (io.BytesIO, io.StringIO)
            else None
        )
    if id(base) in SCALARS:
        return _scalar(base(*base.__getnewargs__(obj)))
    if name == "_random.Random":
        return f"at {hash(base.getstate(obj)):x}"
    if name == "torch._C.TensorBase":
        return obj.dtype, tuple(obj.shape), _checksum(obj.detach().contiguous().numpy())
    if name == "numpy.ndarray":
        plain = base.view(obj, base)
        return (
            plain.dtype,
            plain.shape,
            None if plain.dtype.hasobject else _checksum(plain.tobytes()),
        )
    if name in ("builtins.bytearray", "array.array"):
        return _checksum(obj)
    if name == "sqlite3.Connection":
        return _checksum("".join(base.iterdump(obj)).encode()) if _is_in_memory(obj) else None
    is_value = layout.defining_class(base, "__hash__") is not object and base.__hash__ is not None
    if base is itertools.count or (is_value and not callable(obj) and not gc.is_tracked(obj)):
        return _scalar(base.__repr__(obj))
    return None


def _is_in_memory(connection: Any) -> bool:
    return not connection.execute("pragma database_list").fetchone()[2]


def _checksum(buffer: Any) -> str:
    return f"checksum {binascii.crc32(buffer):x}"


def parts(obj: Any) -> Parts:
    """Yield what an object holds."""
    kind = type(obj)
    if issubclass(kind, type):
        yield from _attributes(layout.class_dict(obj))
        if issubclass(kind, abc.ABCMeta):
            registered = map(name_of, layout.virtual_subclasses(obj))
            yield from ((f".<registered {name}>", True) for name in registered)
    elif kind is types.FunctionType:
        yield from _of_function(obj)
    elif kind is types.BuiltinFunctionType:
        yield ".__self__", obj.__self__
    elif not issubclass(kind, _CLOSED) and kind is not types.CodeType:
        yield ".__class__", kind
        yield from _items(obj, layout.native_base(kind))
        descriptor = layout.dict_descriptor(kind)
        if descriptor is not None and not issubclass(kind, _thread._local):
            yield from _attributes(descriptor.__get__(obj))
        for slot in layout.all_slots(kind):
            with contextlib.suppress(AttributeError):
                yield f".{slot.__name__}", slot.__get__(obj)


def globals_of(module: object) -> Parts:
    """Yield a module's globals, less its submodules, which are compared by themselves."""
    namespace = namespace_of(module)
    for step, value in _attributes(namespace):
        if value is not sys.modules.get(f"{namespace.get('__name__')}{step}", namespace):
            yield step, value


def _attributes(table: Any) -> Parts:
    return ((f".{name}", value) for name, value in list(table.items()))


def _of_function(function: types.FunctionType) -> Parts:
    for name in ("__code__", "__defaults__", "__kwdefaults__"):
        yield f".{name}", getattr(function, name)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield f".<closure {name}>", cell.cell_contents
    yield from _attributes(function.__dict__)


def _items(obj: Any, base: Any) -> Parts:
    if issubclass(base, dict):
        yield from _numbered("[{}]", [(label(k), v) for k, v in list(dict.items(obj))])
    elif issubclass(base, (set, frozenset)):
        yield from _numbered(
            ".<member {}>", [(label(one), True) for one in list(base.__iter__(obj))]
        )
    elif issubclass(base, _SEQUENCES):
        yield from ((f"[{at}]", item) for at, item in enumerate(list(base.__iter__(obj))))
    elif base is _thread._local:
        yield from _attributes(layout.thread_local_dict(obj))
    elif base is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            yield ".get()", obj.get()
    elif base is peek.LRU_CACHE:
        calls = peek.cache_contents(obj)[1]
        plain = (call for call in calls if all(map(is_scalar, call.args)) and not call.kwargs)
        yield from _numbered(".<result for {}>", [(_arguments(c.args), c.result) for c in plain])
    elif base is property:
        yield from (
            (f".{name}", vars(base)[name].__get__(obj)) for name in ("fget", "fset", "fdel")
        )
    elif base is types.MappingProxyType:
        yield "", layout.proxied_mapping(obj)
    elif module_name_of(base) in ("builtins", "functools") and base is not object:
        held = (part for part in gc.get_referents(obj) if part is not type(obj))
        yield from (
            (f".<part {at}>", part) for at, part in enumerate(held) if type(part) is not dict
        )


def _arguments(values: tuple[Any, ...]) -> str:
    return ", ".join(map(label, values))


def _numbered(form: str, pairs: list[tuple[str, Any]]) -> Parts:
    """Keys that cannot be told apart across processes are only counted."""
    counts = collections.Counter(key for key, _ in pairs)
    for key, value in pairs:
        yield (form.format(key), value) if counts[key] == 1 else (form.format(key), counts[key])
