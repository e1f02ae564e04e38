"""Says whose an object is, and in which ways the objects of a class store their state."""

from __future__ import annotations

import _thread
import abc
import collections
import contextvars
import functools
import io
import itertools
import sys
import types
import weakref
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

from .._cpython import layout, peek
from .._cpython.layout import SCALARS
from .._ownership import is_user_class, is_user_namespace, module_name_of
from . import compiled_state, storage
from .packages import is_process_local
from .storage import Storage

_MOCK = "unittest.mock"
# A worker makes these for itself, or gets them by value. They are not recorded at all.
NEVER_RECORDED = SCALARS.union(
    map(id, (types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, weakref.ref)),
    map(id, (types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType)),
    map(id, (types.WrapperDescriptorType, types.ClassMethodDescriptorType, *weakref.ProxyTypes)),
)
# What the instances of these modules' classes hold is the process's own, or an adapter's concern.
_OPAQUE_MODULES = {"_frozen_importlib", "_frozen_importlib_external", "zipimport", "typing"}
_OPAQUE_CLASSES = {"logging.Manager", "logging.PlaceHolder", "os._Environ", "inspect.Signature"}
_OPAQUE_TYPES: tuple[type, ...] = (
    *(types.ModuleType, types.BuiltinFunctionType, types.GeneratorType, weakref.ref),
    *(types.GenericAlias, types.UnionType, BaseException, io.TextIOWrapper),
)
_BY_BASE: dict[int, Storage] = {
    id(dict): storage.DICT,
    id(collections.defaultdict): storage.DICT,
    id(collections.OrderedDict): storage.ORDERED_DICT,
    id(list): storage.LIST,
    id(collections.deque): storage.DEQUE,
    id(set): storage.SET,
    id(frozenset): storage.MEMBERS,
    id(tuple): storage.TUPLE,
    id(types.CellType): storage.CELL,
    id(contextvars.ContextVar): storage.CONTEXT_VALUE,
    id(_thread._local): storage.THREAD_LOCAL,
    id(peek.LRU_CACHE): compiled_state.CACHE,
    id(itertools.count): compiled_state.COUNTER,
    id(bytearray): compiled_state.BUFFER,
}
_BY_NAME_OF_BASE: dict[str, Storage] = {
    "array.array": compiled_state.BUFFER,
    "numpy.ndarray": compiled_state.BUFFER,
    "torch._C.TensorBase": compiled_state.TENSOR,
    "_random.Random": compiled_state.RANDOM,
    "_io.BytesIO": compiled_state.PICKLED_STATE,
    "_io.StringIO": compiled_state.PICKLED_STATE,
}


def full_name(cls: type) -> str:
    """Return a class's module and qualified name."""
    return f"{module_name_of(cls)}.{layout.class_field(cls, '__qualname__')}"


def storages_of(cls: type) -> list[Storage]:
    """Return the ways in which a class's instances store state."""
    if cls is FunctionType:
        return [storage.FUNCTION_ATTRIBUTES, storage.FUNCTION]
    if issubclass(cls, type):
        return [storage.CLASS, *[storage.VIRTUAL_SUBCLASSES] * issubclass(cls, abc.ABCMeta)]
    module = module_name_of(cls)
    if module in _OPAQUE_MODULES or full_name(cls) in _OPAQUE_CLASSES or is_process_local(module):
        return []
    if issubclass(cls, _OPAQUE_TYPES):
        return []
    found = _of_base(layout.native_base(cls))
    if not layout.is_native(cls):
        found.append(storage.INSTANCE_CLASS)
    if layout.all_slots(cls):
        found.append(storage.SLOTS)
    if layout.dict_descriptor(cls) is not None and storage.THREAD_LOCAL not in found:
        is_plain = layout.is_native(layout.defining_class(cls, "__getattribute__") or object)
        own = layout.class_dict(layout.defining_class(cls, "__dict__") or object).get("__dict__")
        if is_plain and own is layout.dict_descriptor(cls):
            found.append(storage.ATTRIBUTES)
        elif not layout.is_native(cls):
            found.append(storage.HIDDEN_ATTRIBUTES)
    return found


def _of_base(base: type) -> list[Storage]:
    known = _BY_BASE.get(id(base)) or _BY_NAME_OF_BASE.get(full_name(base))
    known = known or next((_BY_BASE[id(b)] for b in base.__mro__ if id(b) in _BY_BASE), None)
    if known is not None:
        return [known]
    if base is object or base is types.SimpleNamespace or id(base) in SCALARS:
        return []
    found = [storage.PARTS]
    is_standard = module_name_of(base).partition(".")[0] in sys.stdlib_module_names
    if not is_standard and not is_value_type(base) and not layout.defining_class(base, "__call__"):
        if layout.defining_class(base, "__setstate__"):
            found.append(compiled_state.PICKLED_STATE)
        else:
            found = [compiled_state.COMPILED_PARTS]
        if compiled_state.descriptors_of(base):
            found.append(compiled_state.COMPILED_ATTRIBUTES)
    return found


def is_value_type(cls: type) -> bool:
    """Whether instances are compared and hashed by value, as dtypes are, and so never change."""
    owner = layout.defining_class(cls, "__hash__") or object
    return owner is not object and layout.class_dict(owner)["__hash__"] is not None


def is_definition(obj: object) -> bool:
    """Whether an object is a function or a class."""
    return type(obj) is FunctionType or issubclass(type(obj), type)


def is_users(obj: object) -> bool:
    """Whether an object is a function or class of the user's, or an instance of such a class."""
    if type(obj) is FunctionType:
        return is_user_namespace(obj.__globals__)
    kind = type(obj)
    return is_user_class(obj if issubclass(kind, type) else kind)  # type: ignore[arg-type]


def users_among(alike: list[Any]) -> list[Any]:
    """Return the user's objects, mocks included, among many of one type."""
    kind = type(alike[0])
    if kind is FunctionType:
        homes = {id(function.__globals__): function for function in alike}
        own = {home for home, function in homes.items() if is_users(function)}
        return [function for function in alike if id(function.__globals__) in own] if own else []
    if issubclass(kind, type):
        modules = dict(zip(map(module_name_of, alike), alike, strict=True))
        names = {name for name, cls in modules.items() if is_users(cls)}
        return [cls for cls in alike if module_name_of(cls) in names and not _is_stray(cls)]
    is_mock = module_name_of(kind) == _MOCK and hasattr(kind, "assert_called")
    return alike if is_mock or (is_user_class(kind) and not _is_stray(kind)) else []


def _is_stray(cls: type) -> bool:
    """Extension modules make classes that claim a module which does not exist."""
    if module_name_of(cls) in sys.modules:
        return False
    return FunctionType not in map(type, layout.class_dict(cls).values())


def is_tools(value: object) -> bool:
    """Whether a value is a hook of a shell, debugger or test runner, or one of ours."""
    return is_process_local(home_of(value)) and value is not storage.Empty


def home_of(obj: Any) -> str:
    """Return the module that defines a function or class, or that of another object's class."""
    while type(obj) in (functools.partial, MethodType, classmethod, staticmethod):
        obj = obj.func if type(obj) is functools.partial else obj.__func__
    if type(obj) is FunctionType:
        return str(obj.__globals__.get("__name__"))
    return module_name_of(obj if issubclass(type(obj), type) else type(obj))


def functions_in(namespace: Any) -> Iterator[FunctionType]:
    """Yield the functions among a module's globals or a class's attributes, and their methods."""
    for value in list(namespace.values()):
        is_own_class = issubclass(type(value), type) and home_of(value) == namespace.get("__name__")
        for member in layout.class_dict(value).values() if is_own_class else [value]:
            if type(member) in (classmethod, staticmethod):
                member = member.__func__
            while type(member) is FunctionType:
                yield member
                wrapped = member.__dict__.get("__wrapped__")
                member = None if wrapped is member else wrapped
