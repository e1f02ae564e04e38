"""The adapter for ctypes: its generated classes, and its values, which may be in shared memory.

Each `_reduce_*` runs in the parent, and its recipe in a worker. See `registry`.
"""

from __future__ import annotations

import ctypes
import operator
from typing import Any

from .._compat import layout, memory_maps, mp
from .._libraries.paths import deny
from .._pickling import buffers, instances, recipes
from .._pickling.recipes import Attachments, Call, Recipe, Refusal, attempt, never_carried, reducer

_POINTER, _FUNCTION = ctypes._Pointer, ctypes._CFuncPtr  # type: ignore[attr-defined,unused-ignore]
_VALUE_TYPES: Any = (ctypes._SimpleCData, ctypes.Array, ctypes.Structure, ctypes.Union)


def _reduce_class(cls: Any) -> Recipe | None:
    """Reduce a class such as `c_int * 3` to the same expression, since ctypes caches the result."""
    bases = layout.class_field(cls, "__bases__")
    if len(bases) != 1 or layout.module_name_of(bases[0]) != "_ctypes":
        return None
    if bases[0] is ctypes.Array and cls._type_ * cls._length_ is cls:
        # ctypes names as the class's module whichever one computes the product first.
        naming = Call(setattr, cls, "__module__", layout.module_name_of(cls))
        return Recipe(operator.mul, (cls._type_, cls._length_), [naming])
    if bases[0] is _POINTER and cls.__name__.startswith("LP_"):
        return Recipe(ctypes.POINTER, (cls._type_,))
    if bases[0] is _FUNCTION and cls.__name__ == "CFunctionType":
        return Recipe(ctypes.CFUNCTYPE, (cls._restype_, *cls._argtypes_))
    return None


def _has_pointers(cls: Any) -> bool:
    if issubclass(cls, (_POINTER, _FUNCTION)):
        return True
    if issubclass(cls, ctypes.Array):
        return _has_pointers(cls._type_)
    if issubclass(cls, ctypes._SimpleCData):
        return cls._type_ in "zZPOX"  # c_char_p, c_wchar_p, c_void_p, py_object and BSTR.
    fields = (field for base in cls.__mro__ for field in vars(base).get("_fields_", ()))
    return any(_has_pointers(field[1]) for field in fields)


def _points_somewhere(value: Any) -> bool:
    """Whether a value may hold an address. A value of all zeros has only null pointers.

    A library may keep a handle in an integer type, such as `c_size_t`.
    """
    address, size = ctypes.addressof(value), ctypes.sizeof(value)
    if issubclass(type(value), ctypes._SimpleCData) and not _has_pointers(type(value)):
        is_private = bool(value._b_needsfree_)  # A shared `Value` holds the program's own number.
        return is_private and layout.is_address(value.value) and memory_maps.is_pointer(value.value)
    return _has_pointers(type(value)) and any(ctypes.string_at(address, size))


@reducer(*_VALUE_TYPES)
def _reduce_value(value: Any, attachments: Attachments) -> Recipe:
    # `_b_needsfree_` says that the value has allocated its memory, and not borrowed it.
    if type(value) in (ctypes.c_char_p, ctypes.c_wchar_p) and value._b_needsfree_:
        return Recipe(type(value), (value.value,))
    if _points_somewhere(value):
        if instances.has_hooks(type(value)):  # A subclass knows what its pointers lead to.
            return instances.reduce_by_hooks(value, None)
        raise _refuse_address(value)
    address, size = ctypes.addressof(value), ctypes.sizeof(value)
    steps = [Call(mp.allow_sending, value)] if mp.heap_block_of(value) else []
    owner = None if value._b_needsfree_ else _memory_owner(value)
    memory = buffers.memory_for(attachments, address, size, value, owner)
    return Recipe(attempt, ("a ctypes value", _make_value, (type(value), memory)), steps)


def _stays_behind(value: Any) -> bool:
    return _points_somewhere(value) and not instances.has_hooks(type(value))


def _memory_owner(value: Any) -> object:
    """Return the object that a value borrows its memory from, as far as ctypes records that."""
    while value._b_base_ is not None and not isinstance(value._b_base_, _POINTER):
        value = value._b_base_
    kept_alive = value._objects
    for part in kept_alive.values() if type(kept_alive) is dict else [kept_alive]:
        if type(part) is memoryview:
            return part
    return value


def _make_value(cls: Any, memory: memoryview) -> object:
    return cls.from_buffer(memory)


@never_carried(_POINTER, _FUNCTION)
def _refuse_address(value: object) -> Refusal:
    return Refusal(
        f"It is a ctypes {type(value).__name__}, and an address means nothing in another process.",
        "Create it in the worker, or at the top level of a module, outside the main guard.",
    )


@never_carried(ctypes.CDLL)
def _refuse_library(library: Any) -> Refusal:
    return Refusal(
        f"It is the C library {library._name!r}, whose state cannot be copied.",
        "Load it in the worker, or at the top level of a module, outside the main guard.",
    )


recipes.CLASS_REDUCERS.append(_reduce_class)
for _cls in _VALUE_TYPES:
    recipes.SIZES[_cls] = lambda value: ctypes.sizeof(value) if value._b_needsfree_ else 0
    recipes.REFUSAL_CHECKS[_cls] = _stays_behind


for _module in ("ctypes", "ctypes._endian"):
    _functions = ("memmove", "memset", "_cast", "_string_at", "_wstring_at", "_memoryview_at")
    deny("Each process has these C functions at addresses of its own.", _module, *_functions)
