"""Walks a worker's objects in step with its parent's picture, and lists where they part."""

from __future__ import annotations

import _thread
import abc
import binascii
import collections
import contextlib
import contextvars
import functools
import gc
import io
import itertools
import re
import sys
import types
import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from .._compat import layout, struct_access
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._compat.records import NamedTuple
from .._inspect.ownership import is_process_local
from .._libraries import baseline
from .._libraries.baseline import belongs_to_tool
from .._pickling.placeholder import is_placeholder

# SECTION: Says what one object is and what it holds, in terms that mean the same in two processes.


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
    elif base is struct_access.LRU_CACHE:
        calls = struct_access.cache_contents(obj)[1]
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


# SECTION: Writes down, in the parent, all that can be reached from `sys.modules`.


# An object's label and its parts. Each part is a label, a node's number, or None if not compared.
# The flag says that it is a library's, and as its import left it.
Node = tuple[str, dict[str, str | int | None], bool]
# Those that a worker is meant to have for itself.
_OWN_CLASSES = (
    *(
        "multiprocessing.",
        "multiprocess.",
        "threading.",
        "concurrent.futures.",
        "_frozen_importlib",
    ),
    *(
        "logging.Manager",
        "logging.PlaceHolder",
        "zipimport.",
        "typing.",
        "weakref.finalize",
        "ctypes.CDLL",
        "billiard.",
    ),
)


class Exemptions:
    """The paths that are declared to differ, by an adapter or by `exclude`."""

    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths
        self._objects = {id(found) for found in map(_at, paths) if not is_scalar(found)}
        self._objects.update((id(sys.modules), id(sys.stdout), id(sys.stderr), id(sys.stdin)))
        self._objects.discard(id(()))
        self._last_words = {f".{path.rpartition('.')[2]}" for path in paths}

    def has_module(self, name: str) -> bool:
        words = name.split(".")
        prefixes = (".".join(words[:end]) for end in range(1, len(words) + 1))
        return is_process_local(name) or any(prefix in self._paths for prefix in prefixes)

    def has_step(self, owner: object, step: str) -> bool:
        """Whether an attribute is exempt, whatever its value."""
        if step not in self._last_words:
            return False
        if namespace_of(owner):
            names = [str(namespace_of(owner).get("__name__"))]
        else:
            cls: Any = owner if issubclass(type(owner), type) else type(owner)
            names = list(map(name_of, layout.class_field(cls, "__mro__")))
        return any(f"{name}{step}" in self._paths for name in ("*", *names))

    def has_value(self, value: object) -> bool:
        if id(value) in self._objects or name_of(type(value)).startswith(_OWN_CLASSES):
            return True
        if issubclass(type(value), type) and self.has_module(name_of(value)):  # type: ignore[arg-type]
            return True
        classes = layout.class_field(type(value), "__mro__")
        return belongs_to_tool(value) or any(f"{name_of(c)}.*" in self._paths for c in classes)


def _at(path: str) -> object:
    words = path.split(".")
    for end in range(len(words) - 1, 0, -1):
        module: object = sys.modules.get(".".join(words[:end]))
        if module is not None:
            return functools.reduce(_attribute, words[end:], module)
    return None


def _attribute(owner: object, name: str) -> object:
    with contextlib.suppress(TypeError):
        return vars(owner).get(name)
    return None


def take(
    extra: Iterable[tuple[str, object]], exemptions: Exemptions
) -> tuple[dict[str, int], list[Node]]:
    """Return the nodes, and by name the numbers of those of the modules and some other roots."""
    modules: dict[str, object] = {
        name: module
        for name, module in sys.modules.copy().items()
        if namespace_of(module).get("__name__") == name and not exemptions.has_module(name)
    }
    modules = {**dict.fromkeys(["__main__"]), **dict(sorted(modules.items(), key=_depth))}
    roots = [*modules.items(), *extra]
    objects = [obj for _, obj in roots]
    numbers = {id(obj): at for at, obj in enumerate(objects)}
    changed = {id(entry.obj) for entry in baseline.suspects()}
    nodes: list[Node] = []
    for at, obj in enumerate(objects):
        held: dict[str, str | int | None] = {}
        for step, part in globals_of(obj) if at < len(modules) else parts(obj):
            if exemptions.has_step(obj, step):
                held[step] = None
            elif is_scalar(part) or namespace_of(part):
                held[step] = label(part)
            elif id(part) in numbers:
                held[step] = numbers[id(part)]
            elif exemptions.has_value(part):
                held[step] = None
            else:
                held[step] = numbers[id(part)] = len(objects)
                objects.append(part)
        key = id(namespace_of(obj)) if at < len(modules) else id(obj)
        nodes.append((label(obj), held, key in baseline.holders and key not in changed))
    return {name: at for at, (name, _) in enumerate(roots)}, nodes


def _depth(entry: tuple[str, object]) -> int:
    return entry[0].count(".")


ABSENT, NOT_CARRIED = "nothing", "a placeholder, which raises when it is used"
_MUTABLE = (dict, list, set)


class Difference(NamedTuple):
    path: str
    in_parent: str
    in_worker: str
    # Whether both have a value here from an import: a time, say, or the order of a set.
    is_from_import: bool = False


def differences(
    roots: dict[str, int], nodes: list[Node], extra: dict[str, object], exemptions: Exemptions
) -> Iterator[Difference]:
    """Yield each at its shortest path. Nothing beneath a difference is compared."""
    own = {**sys.modules, **extra}
    pending = collections.deque((name, at, own[name]) for name, at in roots.items() if name in own)
    met = {at: (path, obj) for path, at, obj in pending}
    while pending:
        path, at, obj = pending.popleft()
        theirs = nodes[at][1]
        is_module = roots.get(path) == at and path not in extra
        ours = dict(globals_of(obj) if is_module else parts(obj))
        for step in (step for step in ours if step not in theirs):
            if _is_extra(obj, step, ours[step], exemptions):
                yield Difference(_joined(path, step), ABSENT, label(ours[step]), nodes[at][2])
        for step, expected in theirs.items():
            if expected is None:
                continue
            part = ours.get(step, ours)
            if step.startswith(".<result") and (part is ours or is_scalar(part)) and nodes[at][2]:
                continue
            wanted = nodes[expected][0] if isinstance(expected, int) else expected
            if type(expected) is int and expected in met and met[expected][1] is part:
                continue
            found = ABSENT if part is ours else NOT_CARRIED if is_placeholder(part) else label(part)
            if found != wanted:
                if part is ours or not exemptions.has_value(part) or found is NOT_CARRIED:
                    yield Difference(
                        _joined(path, step),
                        wanted,
                        found,
                        (nodes[at][2] or (type(expected) is int and nodes[expected][2]))
                        and found not in (ABSENT, NOT_CARRIED),
                    )
            elif type(expected) is int and expected not in met:
                met[expected] = (_joined(path, step), part)
                pending.append((met[expected][0], expected, part))
            elif type(expected) is int and type(part) in _MUTABLE:
                yield Difference(
                    _joined(path, step), f"the same as {met[expected][0]}", "a copy", nodes[at][2]
                )


def _is_extra(owner: Any, step: str, value: object, exemptions: Exemptions) -> bool:
    """Loading a snapshot makes calls and imports, and so adds to caches and to ABCs."""
    if step.startswith((".<result", ".<registered")) or namespace_of(value):
        return False
    return not exemptions.has_step(owner, step) and not exemptions.has_value(value)


def _joined(path: str, step: str) -> str:
    return step[1:] if path == "__main__" else path + step
