"""Instances as fork sees them: their `__dict__`, slots and items, with none of their hooks run."""

from __future__ import annotations

import collections
import enum
import gc
import io
import types
from collections.abc import Callable
from typing import Any

from .. import _lifetime
from .._cpython import layout
from .._cpython.layout import SCALARS
from . import graph, object_ids
from .recipes import Call, Recipe, reducer
from .tombstone import Tombstone

_set_attribute = object.__setattr__
_new = object.__new__
# Bases written in C that add no state of their own.
STATELESS = frozenset(
    map(id, (object, types.SimpleNamespace, *(cls.__base__ for cls in (io.IOBase, io.RawIOBase))))
) | {id(io.BufferedIOBase.__base__), id(io.TextIOBase.__base__)}


def raw_reducer(cls: type) -> Callable[[Any], Any]:
    """Return the function that reduces instances of a class with no hidden state."""
    hash_owner = layout.defining_class(cls, "__hash__") or object
    hashed_by_state = layout.class_dict(hash_owner)["__hash__"] and not layout.is_native(hash_owner)
    finalised = layout.defining_class(cls, "__del__") is not None
    if not (hashed_by_state or finalised) and _has_plain_dict(cls):
        state_of, arguments = layout.dict_descriptor(cls).__get__, (cls,)
        return lambda obj: (_make_plain, arguments, state_of(obj), None, None, _set_dict)

    def reduce(obj: object) -> Recipe:
        # A set in a cycle hashes its member before that is filled, so some state goes ahead.
        early = [pair for pair in graph.attributes(obj) if hashed_by_state and _is_simple(pair[1])]
        return Recipe(_make_instance, (cls, early, finalised))

    return reduce


def _has_plain_dict(cls: type) -> bool:
    descriptor = layout.dict_descriptor(cls)
    return (
        layout.native_base(cls) is object
        and type(descriptor) is types.GetSetDescriptorType
        and layout.class_dict(layout.defining_class(cls, "__dict__") or cls)["__dict__"]
        is descriptor
        and not layout.all_slots(cls)
    )


def _is_simple(value: Any, depth: int = 3) -> bool:
    """Whether a value is small, and cannot lead back to what holds it."""
    kind = type(value)
    if id(kind) in SCALARS or issubclass(kind, (type, enum.Enum)) or kind is Tombstone:
        return True
    if not gc.is_tracked(value):
        return True
    if depth == 0 or kind is types.FunctionType:
        return False
    parts = [part for _, part in graph.edges(value, 65)]
    return len(parts) <= 64 and all(_is_simple(part, depth - 1) for part in parts)


def _make_plain(cls: Any) -> object:
    if type(cls) is Tombstone:
        return cls
    try:
        return _new(cls)
    except TypeError:
        return make_blank(cls)


def _set_dict(obj: object, state: dict[str, Any]) -> None:
    if type(obj) is not Tombstone:
        _set_attribute(obj, "__dict__", state)


def make_blank(cls: Any, *args: Any) -> Any:
    """Make an instance with its native base's `__new__` alone."""
    if type(cls) is Tombstone:
        return cls
    native: Any = layout.native_base(cls)
    abstract = layout.class_dict(cls).get("__abstractmethods__")
    if not abstract:
        return native.__new__(cls, *args)
    flag = layout.class_dict(type)["__abstractmethods__"]
    flag.__set__(cls, frozenset())
    try:
        return native.__new__(cls, *args)
    finally:
        flag.__set__(cls, abstract)


def _make_instance(cls: Any, early: list[tuple[str, Any]], finalised: bool) -> object:
    obj = make_blank(cls)
    if finalised:  # A cycle can make pickle build an instance twice, and drop the spare.
        _lifetime.kept.append(obj)
    set_attributes(obj, early)
    return obj


def set_attributes(obj: object, pairs: list[tuple[str, Any]]) -> None:
    """Put values in an instance's slots or `__dict__`, whichever has their names."""
    cls = type(obj)
    if cls is Tombstone or not pairs:
        return
    slots = {slot.__name__: slot for slot in layout.all_slots(cls)}
    for name, value in pairs:
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            layout.dict_descriptor(cls).__get__(obj)[name] = value


def attribute_reader(cls: type) -> Callable[[Any], list[Call]]:
    """Return the function that gives the steps which restore an instance's dict and slots."""
    descriptor, slots = layout.dict_descriptor(cls), layout.all_slots(cls)
    shares_dict = not layout.is_native(cls)

    def steps(obj: object) -> list[Call]:
        found = []
        state = None if descriptor is None else descriptor.__get__(obj)
        if state is not None and (shares_dict or state):
            found.append(Call(_adopt_dict, obj, state))
        for slot in slots:
            try:
                found.append(
                    Call(
                        _set_slot, obj, slot, object_ids.portable(slot.__get__(obj), slot.__name__)
                    )
                )
            except AttributeError:
                continue
        return found

    return steps


def _adopt_dict(obj: object, state: dict[str, Any]) -> None:
    """Use the very dict where possible: instances may share one, or be their own."""
    if type(obj) is Tombstone:
        return
    descriptor = layout.dict_descriptor(type(obj))
    if descriptor is None:
        return
    made = descriptor.__get__(obj)
    if made is state:
        return
    try:
        descriptor.__set__(obj, state)
    except (AttributeError, TypeError):
        made.update(state)
    else:
        for name, value in made.items():
            dict.setdefault(state, name, value)


def _set_slot(obj: object, slot: Any, value: object) -> None:
    if type(obj) is not Tombstone:
        slot.__set__(obj, value)


def _reduce_immutable(base: Any, copy: Callable[[Any], object]) -> None:
    def reduce(obj: object, _cargo: object) -> Recipe:
        # An enum's members are hashed by a name that they hold beside their value.
        early = [pair for pair in graph.attributes(obj) if id(type(pair[1])) in SCALARS]
        if early:
            return Recipe(_make_immutable, (type(obj), copy(obj), early))
        return Recipe(make_blank, (type(obj), copy(obj)))

    reducer(base)(reduce)


def _make_immutable(cls: type, value: object, early: list[tuple[str, Any]]) -> object:
    obj = make_blank(cls, value)
    set_attributes(obj, early)
    return obj


for _base in (int, float, complex, str, bytes):
    _reduce_immutable(_base, lambda obj, base=_base: base(*base.__getnewargs__(obj)))  # type: ignore[misc]
_reduce_immutable(tuple, lambda obj: tuple(map(object_ids.portable, tuple.__iter__(obj))))
_reduce_immutable(frozenset, lambda obj: list(frozenset.__iter__(obj)))


@reducer(list, set, dict, collections.OrderedDict, collections.defaultdict, collections.deque)
def _reduce_container(obj: Any, _cargo: object) -> Recipe:
    native: Any = layout.native_base(type(obj))
    items = list(native.items(obj) if issubclass(native, dict) else native.__iter__(obj))
    setting = None
    if native is collections.defaultdict:
        setting = vars(native)["default_factory"].__get__(obj)
    elif native is collections.deque:
        setting = vars(native)["maxlen"].__get__(obj)
    early = [pair for pair in graph.attributes(obj) if id(type(pair[1])) in SCALARS]
    steps = [Call(_fill_container, obj, items, setting)] if items or setting is not None else []
    return Recipe(_make_instance, (type(obj), early, False), steps)


def _fill_container(obj: Any, items: list[Any], setting: Any) -> None:
    if type(obj) is Tombstone:
        return
    native: Any = layout.native_base(type(obj))
    if native is collections.OrderedDict:
        for key, value in items:
            native.__setitem__(obj, key, value)
    elif native is collections.defaultdict:
        native.__init__(obj, setting, items)
    elif native is collections.deque:
        native.__init__(obj, items, setting)
    else:
        native.__init__(obj, items)
