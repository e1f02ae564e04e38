"""Classes by value: an empty shell, filled with what the original holds now."""

from __future__ import annotations

import abc
import os
import weakref
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from .. import _lifetime
from .._cpython import layout
from .._ownership import module_name_of
from .recipes import Call, Recipe, attempt
from .shells import blank_class
from .tombstone import Tombstone, is_tombstone

_BLANK = "_spawnsafe_blank"
# What the shell needs from the start: ctypes lays a class out as it is made.
_IN_SHELL = ("__doc__", "_type_", "_length_", "_pack_", "_align_", "_layout_", "_anonymous_")
_REMADE = ("_abc_impl", "__slotnames__", "__pointer_type__", _BLANK)

# A token is a class's identity across processes, so that one that comes back is the original.
_tokens: dict[int, bytes] = {}
_classes: dict[bytes, weakref.ref[type]] = {}
_lifetime.at_end(_tokens.clear)
_lifetime.at_end(_classes.clear)


def token_of(cls: type) -> bytes:
    """Return a class's token, giving it one if need be."""
    token = _tokens.get(id(cls))
    return _remember(cls, os.urandom(12)) if token is None else token


def class_with(token: bytes) -> type | None:
    """Return this process's class with a token, if it has one."""
    reference = _classes.get(token)
    return None if reference is None else reference()


def _remember(cls: type, token: bytes) -> bytes:
    key, tokens, classes = id(cls), _tokens, _classes

    def forget(_reference: object) -> None:
        tokens.pop(key, None)
        classes.pop(token, None)

    token = _tokens.setdefault(key, token)
    _classes[token] = weakref.ref(cls, forget)
    return token


def reduce_class(cls: type, twin: object = None) -> Recipe:
    """Return the recipe of a class.

    `twin` may load as the receiver's own class from the same line of source, which is then used.
    """
    namespace = dict(layout.class_dict(cls))
    body = {
        "__module__": module_name_of(cls),
        "__qualname__": layout.class_field(cls, "__qualname__"),
    }
    is_ctypes = module_name_of(layout.native_base(type(cls))) == "_ctypes"
    is_ctypes |= module_name_of(layout.native_base(cls)) == "_ctypes"
    if is_ctypes:
        body.update({name: namespace[name] for name in _IN_SHELL if name in namespace})
    if "__slots__" in namespace:
        body["__slots__"] = slots_of(cls)
    carried = [name for name, value in namespace.items() if not is_remade(cls, name, value)]
    carried.sort(key=lambda name: urgency(name, namespace[name]))
    steps = [Call(_set_attribute, cls, name, namespace[name]) for name in carried]
    steps.append(Call(_finish_class, cls, tuple(namespace), layout.virtual_subclasses(cls)))
    bases = layout.class_field(cls, "__bases__")
    shell = (token_of(cls), type(cls), layout.class_field(cls, "__name__"), bases, body, twin)
    return Recipe(attempt, (f"the class {body['__qualname__']}", _make_class, shell), steps, False)


def slots_of(cls: type) -> tuple[str, ...]:
    """Return the slots that a class really has: its `__slots__` may have changed since."""
    names = [slot.__name__ for slot in layout.own_slots(cls)]
    for name, offset in (("__dict__", "__dictoffset__"), ("__weakref__", "__weakrefoffset__")):
        inherited = layout.class_field(layout.class_field(cls, "__base__"), offset)
        if layout.class_field(cls, offset) and not inherited:
            names.append(name)
    return tuple(dict.fromkeys(names))


def is_remade(cls: type, name: str, value: Any) -> bool:
    """Whether making the class makes this entry of its dict."""
    kind = type(value)
    if kind is MemberDescriptorType or kind is GetSetDescriptorType:
        return value.__name__ == name and (value.__objclass__ is cls or name.startswith("__"))
    if kind.__name__ == "CField" and layout.is_native(kind):
        return True
    return name in _REMADE or name in ("__ctype_le__", "__ctype_be__")


def urgency(name: str, value: object) -> int:
    """Order the attributes so that an instance met on the way can be hashed and built."""
    if name in ("__hash__", "__eq__", "_fields_"):
        return 0
    return 1 if type(value) in (FunctionType, staticmethod, classmethod, property) else 2


def _make_class(
    token: bytes,
    metaclass: type,
    name: str,
    bases: tuple[type, ...],
    body: dict[str, Any],
    twin: Any,
) -> object:
    known = class_with(token)
    if known is not None:
        return known
    if isinstance(twin, type) and twin.__name__ == name and id(twin) not in _tokens:
        _remember(twin, token)
        return twin
    for part in (metaclass, *bases):
        if is_tombstone(part):
            return part
    cls = blank_class(metaclass, name, bases, {**body, _BLANK: True})
    if issubclass(metaclass, abc.ABCMeta):
        layout.start_abstract_class(cls)
    _remember(cls, token)
    return cls


def is_blank(cls: Any) -> bool:
    """Whether a class is a shell that is still being filled."""
    return type(cls) is not Tombstone and _BLANK in layout.class_dict(cls)


def _set_attribute(cls: type, name: str, value: Any) -> None:
    if not is_blank(cls):
        return
    if name == "__abstractmethods__":  # Its descriptor also sets the flag that forbids instances.
        layout.class_dict(type)[name].__set__(cls, value)
    elif name != "_fields_" or name not in layout.class_dict(cls):
        layout.set_class_attribute(cls, name, value)


def _finish_class(cls: Any, order: tuple[str, ...], virtual: list[Any]) -> None:
    if not is_blank(cls):
        return
    layout.delete_class_attribute(cls, _BLANK)
    put_in_order(layout.proxied_mapping(layout.class_dict(cls)), order)
    for subclass in virtual:
        register_virtual(cls, subclass)


def register_virtual(base: Any, subclass: Any) -> None:
    """Repeat `base.register(subclass)`."""
    if type(base) is not Tombstone and type(subclass) is not Tombstone:
        layout.register_virtual_subclass(base, subclass)


def put_in_order(namespace: dict[str, Any], order: tuple[str, ...]) -> None:
    """Give a dict's keys the order that they had in the parent."""
    for name in order:
        if name in namespace:
            namespace[name] = namespace.pop(name)
