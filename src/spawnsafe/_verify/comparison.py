"""Records all that the parent can reach from `sys.modules`, and compares a worker with that.

Objects of two processes cannot be compared directly. So `record_graph`, in the parent, reduces each
to a *label* ("a builtins.dict") and *parts*, each reached by a *step* (".name", "[0]"). In the
worker, `differences` follows the same steps. This walk shares no rules with the snapshot's or with
`_inspect.graph`, on purpose: it must notice the state that they overlook.
"""

from __future__ import annotations

import _thread
import abc
import binascii
import collections
import contextlib
import contextvars
import enum
import functools
import gc
import io
import itertools
import re
import sys
import types
import weakref
from collections.abc import Collection, Iterator
from typing import Any

from .._check import fingerprints
from .._compat import layout, struct_access
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._compat.records import NamedTuple
from .._inspect.names import full_name
from .._inspect.ownership import defining_module, is_process_local, is_user_namespace
from .._libraries import baseline
from .._pickling.placeholder import REAL_CLASS, is_placeholder
from .._pickling.stand_ins import lacks_compiled_part

_Parts = Iterator[tuple[str, Any]]  # Steps, and the objects that they lead to.

ABSENT, NOT_CARRIED = "nothing", "a placeholder, which raises when it is used"
_LONGEST_SHOWN = 60
_ORDER = ".<order>"  # The step to the order in which a set yields its members.
_CHECKSUM = re.compile(r", 'checksum \w+'")  # In the label of an array.
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque)
# These are not entered: their contents describe the process, or the way in which they were made.
_OPAQUE: tuple[Any, ...] = (
    *(types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, types.GeneratorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType, io.IOBase, BaseException),
    *(_thread.LockType, _thread.RLock, *weakref.ProxyTypes, weakref.ref, contextvars.Context),
)
# Prefixes of the names of classes whose instances are meant to differ in each process.
_PER_PROCESS_CLASSES = (
    *("multiprocessing.", "multiprocess.", "billiard.", "threading.", "concurrent.futures."),
    *("_frozen_importlib", "zipimport.", "typing.", "weakref.finalize", "ctypes.CDLL"),
    *("logging.Manager", "logging.PlaceHolder"),
)


class Node(NamedTuple):
    """One object of the parent's."""

    label: str
    parts: dict[str, str | int | None]  # By step: a label, a node's index, or None if exempt.
    is_as_imported: bool  # It is a library's, and as its import left it.
    is_opaque: bool = False  # It has a library's compiled base, whose state the label lacks.
    is_shared: bool = False  # It is an array in shared memory.


class Difference(NamedTuple):
    path: str
    in_parent: str
    in_worker: str
    # Whether each process got its value from its own import: a time, say, or the order of a set.
    is_from_import: bool = False


def is_scalar(value: object) -> bool:
    return id(type(value)) in SCALARS


def label(obj: Any) -> str:
    """Return what an object is, apart from the other objects that it holds."""
    kind = type(obj)
    if id(kind) in SCALARS:
        return _scalar_label(obj)
    if issubclass(kind, type):
        return f"the class {full_name(obj)}"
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
    if _may_have_compiled_state(kind):
        with contextlib.suppress(Exception):  # Compiled code may refuse in any way.
            state = _compiled_state(obj, layout.native_base(kind))
    text = _label_of_instances(kind)
    return text if state is None else f"{text} ({_ADDRESS.sub('', str(state))})"


@layout.per_class
def _label_of_instances(cls: type) -> str:
    return f"a {full_name(cls)}"


@layout.per_class
def _may_have_compiled_state(cls: type) -> bool:
    base = layout.native_base(cls)
    is_read_by_parts = base is object or issubclass(base, (dict, set, frozenset, *_SEQUENCES))
    return base in (io.BytesIO, io.StringIO) or not (is_read_by_parts or issubclass(base, _OPAQUE))


def _is_shared_array(obj: object) -> bool:
    try:
        return fingerprints.is_array(obj) and fingerprints.is_shared(obj)
    except RuntimeError:  # A sparse tensor, say, has no storage to ask.
        return False


def _label_for(obj: Any, is_shared: bool) -> str:
    """Leave out the contents of shared memory, to which any process may write at any time."""
    return _CHECKSUM.sub("", label(obj)) if is_shared else label(obj)


def _scalar_label(value: Any) -> str:
    if type(value) is int and value == _thread.get_ident():
        return "the thread's ident"
    if type(value) is int and abs(value) >> 32:
        # Ids, and hashes made of them, differ by process. A Unix time in ms is as large.
        # An address fits in 48 bits, and is a multiple of 8 or, as a hash, still very large.
        is_id = abs(value) < 1 << 48 and (value % 8 == 0 or value >> 40)
        is_time = 1e12 < value < 4e12
        return "an address" if is_id and not is_time else hex(value)[:_LONGEST_SHOWN]
    text = repr(value)
    if "0x" in text:
        text = _ADDRESS.sub("0x...", text)
    if len(text) <= _LONGEST_SHOWN:
        return text
    return f"{text[:_LONGEST_SHOWN]}... (checksum {binascii.crc32(text.encode()):x})"


def _checksum(buffer: Any) -> str:
    return f"checksum {binascii.crc32(buffer):x}"


def _compiled_state(obj: Any, base: Any) -> object:
    """Summarise what an object keeps in its compiled base class, or return None."""
    name = full_name(base)
    if base in (io.BytesIO, io.StringIO):
        return obj.getvalue() and _scalar_label(obj.getvalue())
    if id(base) in SCALARS:
        return _scalar_label(base(*base.__getnewargs__(obj)))
    if name == "_random.Random":
        return f"at {hash(base.getstate(obj)):x}"
    if name == "torch._C.TensorBase":
        return obj.dtype, tuple(obj.shape), _checksum(obj.detach().contiguous().numpy())
    if name == "numpy.ndarray":
        plain = base.view(obj, base)
        checksum = None if plain.dtype.hasobject else _checksum(plain.tobytes())
        return plain.dtype, plain.shape, checksum
    if name in ("builtins.bytearray", "array.array"):
        return _checksum(obj)
    if name == "sqlite3.Connection":
        file = obj.execute("pragma database_list").fetchone()[2]
        return None if file else _checksum("".join(base.iterdump(obj)).encode())
    is_value = layout.defining_class(base, "__hash__") is not object and base.__hash__ is not None
    if base is itertools.count or (is_value and not callable(obj) and not gc.is_tracked(obj)):
        return _scalar_label(base.__repr__(obj))
    return None


def parts(obj: Any) -> _Parts:
    """Yield what an object holds."""
    kind = type(obj)
    if issubclass(kind, type):
        yield from _attributes(layout.class_dict(obj))
        if issubclass(kind, abc.ABCMeta):
            registered = map(full_name, layout.virtual_subclasses(obj))
            yield from ((f".<registered {name}>", True) for name in registered)
    elif kind is types.FunctionType:
        yield from _function_parts(obj)
    elif kind is types.BuiltinFunctionType:
        yield ".__self__", obj.__self__
    elif _is_entered(kind):
        yield ".__class__", kind
        yield from _items(obj, layout.native_base(kind))
        descriptor = layout.dict_descriptor(kind)
        if descriptor is not None and not issubclass(kind, _thread._local):
            yield from _attributes(descriptor.__get__(obj))
        for slot in layout.all_slots(kind):
            with contextlib.suppress(AttributeError):
                yield f".{slot.__name__}", slot.__get__(obj)


@layout.per_class
def _is_entered(cls: type) -> bool:
    return not issubclass(cls, _OPAQUE)


def globals_of(module: object) -> _Parts:
    """Yield a module's globals, less its submodules, which are compared by themselves."""
    namespace = namespace_of(module)
    for step, value in _attributes(namespace):
        if value is not sys.modules.get(f"{namespace.get('__name__')}{step}", namespace):
            yield step, value


def _attributes(table: Any) -> _Parts:
    return ((f".{name}", value) for name, value in list(table.items()))


def _function_parts(function: types.FunctionType) -> _Parts:
    """Functions are a third of all objects, so they have as few parts as can be."""
    yield ".__code__", f"{function.__code__.co_name} at line {function.__code__.co_firstlineno}"
    if function.__defaults__ is not None:
        yield ".__defaults__", function.__defaults__
    if function.__kwdefaults__ is not None:
        yield ".__kwdefaults__", function.__kwdefaults__
    if function.__closure__:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__, strict=True):
            with contextlib.suppress(ValueError):
                yield f".<closure {name}>", cell.cell_contents
    if function.__dict__:
        yield from _attributes(function.__dict__)


def _items(obj: Any, base: Any) -> _Parts:
    if issubclass(base, dict):
        yield from _by_label("[{}]", [(_key_label(k), v) for k, v in list(dict.items(obj))])
    elif issubclass(base, (set, frozenset)):
        members = list(base.__iter__(obj))
        yield from _by_label(".<member {}>", [(label(member), True) for member in members])
        is_plain = all(type(one) in (str, int, bytes) for one in members)
        if members[1:] and is_plain and not any(map(layout.is_address, members)):
            yield _ORDER, _checksum(repr(members).encode())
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
        results = [(", ".join(map(label, call.args)), call.result) for call in plain]
        yield from _by_label(".<result for {}>", results)
    elif base is property:
        for name in ("fget", "fset", "fdel"):
            yield f".{name}", vars(base)[name].__get__(obj)
    elif base is types.MappingProxyType:
        yield "", layout.proxied_mapping(obj)
    elif id(base) in SCALARS:
        return  # Its label has the value. From 3.13 its referents are its attributes.
    elif module_name_of(base) in ("builtins", "functools") and base is not object:
        held = (part for part in gc.get_referents(obj) if part is not type(obj))
        yield from ((f".<part {n}>", part) for n, part in enumerate(held) if type(part) is not dict)


def _key_label(key: Any) -> str:
    """Label a patch of ours as the function that it wraps, since only one process may have it."""
    is_patch = type(key) is types.FunctionType and "__wrapped__" in vars(key)
    is_ours = is_patch and defining_module(key).startswith("spawnsafe.")
    return label(key.__wrapped__ if is_ours else key)


def _by_label(form: str, pairs: list[tuple[str, Any]]) -> _Parts:
    """Yield a step for each key's label. Where keys share a label, yield only how many do."""
    counts = collections.Counter(key for key, _ in pairs)
    for key, value in pairs:
        yield (form.format(key), value) if counts[key] == 1 else (form.format(key), counts[key])


class Exemptions:
    """The dotted paths, such as "torch.cuda._initialized", that an adapter or `exclude` exempts."""

    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths
        self._objects = {id(obj) for obj in map(_look_up, paths) if not is_scalar(obj)}
        self._objects.update((id(sys.modules), id(sys.stdout), id(sys.stderr), id(sys.stdin)))
        self._objects.discard(id(()))  # There is only one empty tuple.
        self.last_steps = {f".{path.rpartition('.')[2]}" for path in paths}
        self._has_instances_of = layout.per_class(self._lists_class)
        self._is_of_tool = functools.cache(is_process_local)

    def has_module(self, name: str) -> bool:
        words = name.split(".")
        prefixes = (".".join(words[:end]) for end in range(1, len(words) + 1))
        return is_process_local(name) or any(prefix in self._paths for prefix in prefixes)

    def has_step(self, owner: object, step: str) -> bool:
        """Whether an attribute is exempt, whatever its value."""
        if step not in self.last_steps:
            return False
        if namespace_of(owner):
            names = [str(namespace_of(owner).get("__name__"))]
        else:
            cls: Any = owner if issubclass(type(owner), type) else type(owner)
            names = list(map(full_name, layout.class_field(cls, "__mro__")))
        return any(f"{name}{step}" in self._paths for name in ("*", *names))

    def has_value(self, value: object) -> bool:
        if id(value) in self._objects or self._has_instances_of(type(value)):
            return True
        if issubclass(type(value), type) and self.has_module(full_name(value)):  # type: ignore[arg-type]
            return True
        if type(value) is types.FunctionType and value.__name__ == "reduce_connection":
            return True  # spawnsafe imports `multiprocessing.connection` in the parent alone.
        return self._is_of_tool(defining_module(value)) and baseline.belongs_to_tool(value)

    def _lists_class(self, cls: type) -> bool:
        bases = layout.class_field(cls, "__mro__")
        is_listed = any(f"{full_name(base)}.*" in self._paths for base in bases)
        return is_listed or full_name(cls).startswith(_PER_PROCESS_CLASSES)


def _look_up(path: str) -> object:
    """Return the object at a dotted path, or None, with no `getattr` that might import or raise."""
    words = path.split(".")
    for end in range(len(words) - 1, 0, -1):
        obj: object = sys.modules.get(".".join(words[:end]))
        if obj is not None:
            with contextlib.suppress(TypeError):  # A step on the way has no `__dict__`.
                return functools.reduce(lambda owner, name: vars(owner).get(name), words[end:], obj)
            break
    return None


def record_graph(
    extra_roots: dict[str, object], exemptions: Exemptions
) -> tuple[dict[str, int], list[Node]]:
    """Return the index of each root by name, and the nodes. The modules are the first roots."""
    # The order decides which of two paths of equal length is reported.
    modules: dict[str, object] = {"__main__": None}
    for name, module in sorted(sys.modules.copy().items(), key=lambda item: item[0].count(".")):
        if namespace_of(module).get("__name__") == name and not exemptions.has_module(name):
            modules[name] = module
    roots = {**modules, **extra_roots}
    objects = list(roots.values())  # It grows as the walk goes.
    indexes = {id(obj): index for index, obj in enumerate(objects)}
    changed = {id(entry.obj) for entry in baseline.suspects()}
    nodes: list[Node] = []
    for index, obj in enumerate(objects):
        is_module = index < len(modules)
        recorded: dict[str, str | int | None] = {}
        for step, part in globals_of(obj) if is_module else parts(obj):
            if step in exemptions.last_steps and exemptions.has_step(obj, step):
                recorded[step] = None
            elif id(type(part)) in SCALARS:
                recorded[step] = _scalar_label(part)
            elif issubclass(type(part), types.ModuleType):
                recorded[step] = label(part)
            elif id(part) in indexes:
                recorded[step] = indexes[id(part)]
            elif exemptions.has_value(part):
                recorded[step] = None
            else:
                recorded[step] = indexes[id(part)] = len(objects)
                objects.append(part)
        key = id(namespace_of(obj) if is_module else obj)
        is_as_imported = key in baseline.holders and key not in changed
        text = label(obj)
        is_shared = text.endswith(")") and _is_shared_array(obj)  # An array's label has its state.
        text = _CHECKSUM.sub("", text) if is_shared else text
        nodes.append(Node(text, recorded, is_as_imported, _is_opaque(obj, text), is_shared))
    return {name: index for index, name in enumerate(roots)}, nodes


def unseen_parts(roots: dict[str, int], nodes: list[Node]) -> dict[str, str]:
    """Return, by label, a path to each kind of the program's objects that `is_opaque`."""
    pending = collections.deque(
        (name, index)
        for name, index in roots.items()
        if name.startswith("<") or is_user_namespace(namespace_of(sys.modules.get(name)))
    )
    seen, found = {index for _, index in pending}, dict[str, str]()
    while pending:
        path, index = pending.popleft()
        for step, part in nodes[index].parts.items():
            if isinstance(part, int) and part not in seen and step != ".__class__":
                seen.add(part)
                node = nodes[part]
                if node.is_opaque:
                    found.setdefault(node.label, _joined(path, step))
                if not node.is_as_imported and not node.label.startswith("the "):  # A definition.
                    pending.append((_joined(path, step), part))
    return found


def _is_opaque(obj: object, its_label: str) -> bool:
    if not its_label.startswith("a ") or its_label.endswith(")"):  # The label has its state.
        return False
    return not callable(obj) and _has_base_in_library(type(obj))


@layout.per_class
def _has_base_in_library(cls: type) -> bool:
    package = module_name_of(layout.native_base(cls)).partition(".")[0]
    return package not in sys.stdlib_module_names


def differences(
    roots: dict[str, int], nodes: list[Node], extra_roots: dict[str, object], exemptions: Exemptions
) -> Iterator[Difference]:
    """Yield each difference from the parent, at its shortest path, and none from beneath it."""
    ours = {**sys.modules, **extra_roots}
    pending = collections.deque((name, n, ours[name]) for name, n in roots.items() if name in ours)
    matched = {index: (path, obj) for path, index, obj in pending}  # Each node's counterpart.
    missing = object()
    while pending:
        path, index, obj = pending.popleft()
        node = nodes[index]
        is_module = roots.get(path) == index and path not in extra_roots
        our_parts = dict(globals_of(obj) if is_module else parts(obj))
        for step in itertools.filterfalse(node.parts.__contains__, our_parts):
            if _is_unexpected(obj, step, part := our_parts[step], exemptions):
                yield Difference(_joined(path, step), ABSENT, label(part), node.is_as_imported)
        for step, expected in node.parts.items():
            part = our_parts.get(step, missing)
            if isinstance(expected, int):
                if expected in matched and matched[expected][1] is part:
                    continue
            elif id(type(part)) in SCALARS and _scalar_label(part) == expected:
                continue
            is_cached = step.startswith(".<result") and (part is missing or is_scalar(part))
            if expected is None or ((is_cached or step == _ORDER) and node.is_as_imported):
                continue
            child = nodes[expected] if isinstance(expected, int) else Node(expected, {}, False)
            part_path = _joined(path, step)
            if part is missing:
                yield Difference(part_path, child.label, ABSENT)
            elif is_placeholder(part):
                yield Difference(part_path, child.label, NOT_CARRIED)
            elif REAL_CLASS in layout.class_dict(type(part)):  # To look at a reader would open it.
                if lacks_compiled_part(part):
                    yield Difference(part_path, child.label, NOT_CARRIED)
            elif (our_label := _label_for(part, child.is_shared)) != child.label:
                if not exemptions.has_value(part):
                    # The program may have put one of a library's objects in another's place.
                    is_alike = our_label.partition(" (")[0] == child.label.partition(" (")[0]
                    is_from_import = node.is_as_imported or (child.is_as_imported and is_alike)
                    yield Difference(part_path, child.label, our_label, is_from_import)
            elif isinstance(expected, int) and expected not in matched:
                matched[expected] = (part_path, part)
                pending.append((part_path, expected, part))
            elif isinstance(expected, int) and type(part) in (dict, list, set):
                in_parent = f"the same as {matched[expected][0]}"  # One object has become two.
                yield Difference(part_path, in_parent, "a copy", node.is_as_imported)


def _is_unexpected(owner: Any, step: str, value: object, exemptions: Exemptions) -> bool:
    """Whether a part that the parent lacks counts. Loading adds cache entries, ABCs and modules."""
    if step.startswith((".<result", ".<registered")) or namespace_of(value):
        return False
    if issubclass(type(value), enum.Flag) and step.startswith("["):
        return False  # An enum keeps each combination of flags that has been made.
    if issubclass(type(value), type) and "__getattr__" in namespace_of(owner):
        return False  # The module makes it on demand, as `concurrent.futures` does its executors.
    holder = layout.defining_class(type(owner), step[1:]) if is_scalar(value) else None
    if holder is not None and label(layout.class_dict(holder)[step[1:]]) == label(value):
        return False  # A `__setstate__` has given the instance what it had from its class.
    return not exemptions.has_step(owner, step) and not exemptions.has_value(value)


def _joined(path: str, step: str) -> str:
    return step[1:] if path == "__main__" else path + step
