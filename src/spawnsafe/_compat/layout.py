"""Reads and writes modules, classes and instances without running the hooks of their authors.

The code that examines the program's objects, in any process, builds on this. Plain `cls.__mro__` or
`vars(obj)` may call a metaclass, a proxy or a lazy module, which could raise, lie or import. So
these functions use the descriptors of `type` and `ModuleType` directly. Tables here and elsewhere
are keyed by `id(cls)`, since a metaclass can make a class unhashable. *Native* means written in C.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import gc
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, TypeVar

from .. import _state

WORD = struct.calcsize("P")  # The size of a pointer.
# The ids of the types whose instances hold no other object. Test with `id(type(x)) in SCALARS`.
SCALARS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes)))
_IMMUTABLETYPE, _HEAPTYPE = 1 << 8, 1 << 9  # Py_TPFLAGS_* in CPython's object.h.
_TYPE = vars(type)
# Not `_thread._local`, which gevent replaces.
THREAD_LOCAL: Any = next(
    c for c in object.__subclasses__() if type.__repr__(c) == "<class '_thread._local'>"
)
_module_dict: Callable[[Any], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__
_T = TypeVar("_T")
_abc: Any = sys.modules["_abc"]  # The C functions behind `ABCMeta`, from Modules/_abc.c.

# Maps (function, id of class) to (result, class). Holding the class stops its id from being reused.
_cache: _state.Value[dict[tuple[object, int], tuple[Any, type]] | None] = _state.Value(None)
_subclass_hooks_lock = _state.Lock()


@functools.cache
def c_api(name: str, result: Any, *arguments: Any) -> Any:
    """Return a function of CPython's, given its types in ctypes. Calling it keeps the GIL."""
    import ctypes

    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def namespace_of(module: object) -> dict[str, Any]:
    """Return a module's dict without loading a lazy module, or an empty dict for a non-module."""
    return _module_dict(module) if issubclass(type(module), ModuleType) else {}


def identity(key: object) -> object:
    """Return a hashable value that tells keys apart without their `__hash__` or `__eq__`."""
    # A number or the like is put in a tuple, so that an int cannot equal another key's id.
    return key if type(key) is str else (key,) if id(type(key)) in SCALARS else id(key)


def module_name_of(cls: type) -> str:
    """Return a class's `__module__`, or "" if that is missing or no string."""
    try:
        name = _TYPE["__module__"].__get__(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


@contextlib.contextmanager
def caching_per_class() -> Iterator[None]:
    """Cache `per_class` results in this block only: a lasting cache would keep classes alive."""
    before, _cache.value = _cache.value, {}
    try:
        yield
    finally:
        _cache.value = before


def per_class(function: Callable[[type], _T]) -> Callable[[type], _T]:
    """Decorate a function of a class's layout alone, to cache it within `caching_per_class()`."""

    def cached(cls: type) -> _T:
        cache = _cache.value
        if cache is None:
            return function(cls)
        key = (function, id(cls))
        if key not in cache:
            cache[key] = (function(cls), cls)
        result: _T = cache[key][0]
        return result

    return functools.wraps(function)(cached)


LOWEST_ADDRESS = 1 << 16  # No system maps what lies below.
# Whether ids may be as small as everyday numbers, as in Debian's python3, which is not relocated.
HEAP_IS_LOW = min(map(id, (object, type("Sample", (), {}), []))) < 1 << 32


def is_address(value: object) -> bool:
    """Whether a value looks like an `id()` and not like data. See also `memory_maps.may_be_id`."""
    return type(value) is int and 1 << 32 <= value < 1 << 48 and value % 8 == 0


def class_dict(cls: type) -> Mapping[str, Any]:
    """Return what the class itself defines."""
    namespace: Mapping[str, Any] = _TYPE["__dict__"].__get__(cls)
    return namespace


def class_field(cls: type, name: str) -> Any:
    """Read `__name__`, `__mro__` or the like, even if the metaclass overrides it."""
    return _TYPE[name].__get__(cls)


def defining_class(cls: type, name: str) -> type | None:
    """Return the first class in the MRO that defines `name`."""
    return next((base for base in class_field(cls, "__mro__") if name in class_dict(base)), None)


def subclasses(cls: type) -> list[type]:
    """Return a class's direct subclasses, even if it is a metaclass."""
    return type.__subclasses__(cls)


def own_slots(cls: type) -> list[MemberDescriptorType]:
    """Return the descriptors that the class's own `__slots__` made."""
    if "__slots__" not in class_dict(cls):
        return []
    members = (value for value in class_dict(cls).values() if type(value) is MemberDescriptorType)
    return [member for member in members if member.__objclass__ is cls]


@per_class
def all_slots(cls: type) -> list[MemberDescriptorType]:
    """Return the descriptors of the slots of a class and all its bases."""
    return [slot for base in class_field(cls, "__mro__") for slot in own_slots(base)]


def slots_by_name(cls: type) -> dict[str, MemberDescriptorType]:
    """Return the slot that each name leads to. A subclass may declare a base's slot again."""
    return {slot.__name__: slot for slot in reversed(all_slots(cls))}


def is_native(cls: type) -> bool:
    """Whether the class is written in C, and so may hold state that Python cannot see."""
    flags = class_field(cls, "__flags__")
    if flags & _IMMUTABLETYPE or not flags & _HEAPTYPE:
        return True
    new = class_dict(cls).get("__new__")
    if type(new) is BuiltinFunctionType and new.__self__ is cls:  # It has its own `tp_new` in C.
        return True
    # A class statement adds a word for each slot, `__dict__` and `__weakref__`. More is C state.
    base = class_field(cls, "__base__")
    extra = class_field(cls, "__basicsize__") - class_field(base, "__basicsize__")
    for pointer in ("__dictoffset__", "__weakrefoffset__"):
        if class_field(cls, pointer) and not class_field(base, pointer):
            extra -= WORD
    return bool(extra > WORD * len(own_slots(cls)))


@per_class
def native_base(cls: type) -> type:
    """Return the nearest ancestor that is written in C; `object` for an ordinary class."""
    while not is_native(cls):
        cls = class_field(cls, "__base__")
    return cls


@per_class
def dict_descriptor(cls: type) -> Any:
    """Return a descriptor for the instances' real `__dict__`, or None if they have none."""
    if not class_field(cls, "__dictoffset__"):
        return None
    for base in class_field(cls, "__mro__"):
        descriptor = class_dict(base).get("__dict__")
        if type(descriptor) is MemberDescriptorType:
            return descriptor
        if type(descriptor) is GetSetDescriptorType and not is_native(base):
            return descriptor
    return _GenericDict


class _GenericDict:
    """Reaches a `__dict__` that its class hides, as transparent proxies do."""

    @staticmethod
    def __get__(obj: object) -> Any:
        return _generic_get_dict()(id(obj), None)

    @staticmethod
    def __set__(obj: object, value: object) -> None:
        raise AttributeError("__dict__ can only be updated")


@functools.cache
def _generic_get_dict() -> Any:
    import ctypes

    return c_api("PyObject_GenericGetDict", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)


def thread_local_dict(local: Any) -> dict[str, Any]:
    """Return what a `threading.local` holds for this thread."""
    values: dict[str, Any] = THREAD_LOCAL.__getattribute__(local, "__dict__")
    return values


def proxied_mapping(proxy: Mapping[Any, Any]) -> Any:
    """Return the mapping behind a `mappingproxy` or a dict view, which is its only referent."""
    return gc.get_referents(proxy)[0]


def set_class(obj: object, cls: type) -> None:
    """Assign an object's `__class__` without running its `__setattr__`."""
    class_dict(object)["__class__"].__set__(obj, cls)


def set_class_attribute(cls: type, name: str, value: object) -> None:
    """Put a value in a class's dict without asking a metaclass written in Python."""
    metaclass = type(cls)
    assign = _native_hook(metaclass, "__setattr__", setattr)
    holder = defining_class(metaclass, name)
    if holder is not None and hasattr(type(class_dict(holder)[name]), "__set__"):
        proxied_mapping(class_dict(cls))[name] = value  # `assign` would call the descriptor.
        # Any real assignment drops the interpreter's cached lookups for this class.
        assign(cls, "_spawnsafe_touch", None)
        delete_class_attribute(cls, "_spawnsafe_touch")
    else:
        assign(cls, name, value)


def forget_lookups(cls: type) -> None:
    """Drop the interpreter's cached lookups for a class whose dict was written directly."""
    import ctypes

    c_api("PyType_Modified", None, ctypes.py_object)(cls)


def delete_class_attribute(cls: type, name: str) -> None:
    """Take a name out of a class's dict without asking a metaclass written in Python."""
    _native_hook(type(cls), "__delattr__", delattr)(cls, name)


def _native_hook(metaclass: type, name: str, builtin: Any) -> Any:
    """Return a metaclass's `__setattr__` or `__delattr__`, less any override in Python.

    PySide's metaclass has a C hook that its dict does not show. Only the builtin reaches that.
    """
    owner = defining_class(metaclass, name)
    return builtin if owner is type else getattr(native_base(metaclass), name)


def start_abstract_class(cls: type) -> None:
    """Do what `ABCMeta.__new__` adds to `type.__new__`."""
    _abc._abc_init(cls)


def register_virtual_subclass(cls: type, subclass: type) -> None:
    """Do what `ABCMeta.register` does."""
    _abc._abc_register(cls, subclass)


def forget_virtual_subclasses(cls: type) -> None:
    """Undo every call of this ABC's `register`, and clear the cached answers of `issubclass`."""
    _abc._reset_registry(cls)
    for base in class_field(cls, "__mro__"):
        if "_abc_impl" in class_dict(base):
            _abc._reset_caches(base)


def virtual_subclasses(cls: type) -> list[type]:
    """Return the classes that were given to this ABC's `register`."""
    if "_abc_impl" not in class_dict(cls):
        return []
    registered = (reference() for reference in _abc._get_dump(cls)[0])
    return [subclass for subclass in registered if subclass is not None]


def empty_class(
    metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, Any], /, **keywords: Any
) -> type:
    """Make a class, skipping every metaclass and `__init_subclass__` that is written in Python.

    What those hooks did to the class, or to a registry, is in the snapshot already. They could
    not be run again anyway: the keywords of the class statement are gone.
    """
    native: Any = native_base(metaclass)
    ancestors = {id(cls): cls for base in bases for cls in class_field(base, "__mro__")}
    with _subclass_hooks_lock:
        hooks = [
            (cls, class_dict(cls)["__init_subclass__"])
            for cls in ancestors.values()
            if "__init_subclass__" in class_dict(cls) and not is_native(cls)
        ]
        try:
            for cls, hook in hooks:
                set_class_attribute(cls, "__init_subclass__", _muted(hook))
            made: type = native.__new__(metaclass, name, bases, body, **keywords)
            native.__init__(made, name, bases, body)
        finally:
            for cls, hook in hooks:
                set_class_attribute(cls, "__init_subclass__", hook)
    return made


def _muted(hook: Any) -> object:
    """Wrap an `__init_subclass__` so that it is skipped in this thread, and runs in the others."""
    thread = _thread.get_ident()

    def init_subclass(cls: type, /, **keywords: object) -> None:
        if _thread.get_ident() != thread:
            hook.__get__(None, cls)(**keywords)

    return classmethod(init_subclass)
