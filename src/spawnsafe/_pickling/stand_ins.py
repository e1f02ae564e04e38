"""Stand-ins, which serve the Python part of an object whose compiled part is not in this worker.

For `class Window(QObject)`, a stand-in has the window's attributes and runs `Window`'s methods, and
its `__class__` is `Window`. It is no real instance, since compiled code might crash on one that was
never initialised. Each use of the compiled part goes to the stand-in's `part` function. That raises
`NotCarriedError`, or for a reader (see `reopening`) returns the object that has been opened again.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

from .. import _state
from .._compat import layout, struct_access
from .._inspect import graph, names, ownership
from .._known_libraries import FILLING_ON_DEMAND
from . import instances, placeholder
from .placeholder import REAL_CLASS, Obstacle
from .recipes import Call, Recipe, attempt

Part = Callable[[Any, str], Any]  # Takes the stand-in, and the name of the attribute that is used.

NOTE = "stand-ins"  # The key in `Attachments.notes` for the ids of the objects sent as stand-ins.
_ABSENT: Any = object()
_TP_GETATTRO, _TP_SETATTRO = 58, 69  # From CPython's typeslots.h.
# The special methods that Python does not look up on the type, or that a stand-in must not have.
_NOT_FORWARDED = frozenset(
    f"__{name}__"
    for name in (
        *("new", "init", "del", "class", "getattribute", "getattr", "setattr", "delattr"),
        *("init_subclass", "subclasshook", "class_getitem", "sizeof"),
    )
)
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")

_classes: dict[tuple[int, int], type] = _state.container({}, _state.AT_SNAPSHOT_END)


def real_class(obj: object) -> type:
    """Return the class that an object had in the parent."""
    cls: type = layout.class_dict(type(obj)).get(REAL_CLASS, (type(obj),))[0]
    return cls


def special_methods(cls: type) -> tuple[str, ...]:
    """Name a class's special methods. The parent does so, since in a cycle a class loads late."""
    found: dict[str, Any] = {}
    for base in reversed(layout.class_field(cls, "__mro__")[:-1]):
        found.update(layout.class_dict(base))
    return tuple(
        name
        for name, value in found.items()
        if type(name) is str and name[:2] == name[-2:] == "__" and name not in _NOT_FORWARDED
        if callable(value) and hasattr(type(value), "__get__")
    )


def has_python_part(obj: object) -> bool:
    """Whether an object has a compiled base, and attributes or methods that work without that."""
    cls = type(obj)
    if layout.native_base(cls) is object or issubclass(cls, type):
        return False
    if not ownership.package_of(layout.module_name_of(cls)) and not ownership.is_user_class(cls):
        return False  # The standard library's, such as `SSLContext`, only wrap their compiled part.
    members = map(layout.class_dict, layout.class_field(cls, "__mro__"))
    has_methods = any(type(v) is FunctionType for member in members for v in member.values())
    has_attributes = next(graph.attributes(obj), None) is not None
    return has_methods or has_attributes or _is_users_subclass(cls)


def _is_users_subclass(cls: type) -> bool:
    return ownership.is_user_class(cls) and not layout.is_native(cls)


def reduce_without_compiled_part(obj: object, attributes: instances.NamedValues) -> Recipe:
    """Return the recipe of a stand-in whose compiled part raises."""
    cls = real_class(obj)
    arguments = (cls, special_methods(cls), _raise_for_part, object)
    steps = [Call(instances.set_attributes, obj, attributes)]
    return Recipe(attempt, (names.describe(cls), make, arguments), steps)


def obstacle_for(obj: object, use: str) -> Obstacle:
    """Say why a stand-in cannot serve for a use of its compiled part."""
    what = names.describe(real_class(obj))
    if not lacks_compiled_part(obj):
        return Obstacle(
            f"It stands for {what} that is opened on first use, and {use} needs the real type.",
            "Call the object's own methods, or open it in the worker.",
            outcome="cannot be passed to compiled code in this worker",
        )
    return Obstacle(
        f"It is {what}. Its Python attributes and methods are here, but {use} needs the compiled"
        " part, which cannot leave its process.",
        "Read what the worker needs into a plain attribute first, and send results back through a"
        " queue or a pool.",
        outcome="reached this worker without its compiled part",
    )


def _raise_for_part(obj: object, name: str) -> Any:
    placeholder.fail(obstacle_for(obj, name), obj)


def lacks_compiled_part(obj: object) -> bool:
    """Whether an object is a stand-in whose compiled part raises."""
    return bool(layout.class_dict(type(obj)).get(REAL_CLASS, ())[1:2] == (_raise_for_part,))


def make(cls: type, specials: tuple[str, ...], part: Part, base: type) -> object:
    """Return a stand-in. All that `base` defines is compiled part, even if it is in Python."""
    if placeholder.is_placeholder(cls):
        return cls
    placeholder.any_made.value = True
    key = (id(cls), id(base))
    if key not in _classes:
        body: dict[str, Any] = {name: _special_method(name) for name in specials}
        if part is _raise_for_part:  # Like a placeholder, it can be held and printed with `repr`.
            body.update((name, _harmless_method(name)) for name in ("__hash__", "__repr__"))
            body.setdefault("__str__", _special_method("__repr__"))
        body[REAL_CLASS] = (cls, part, base)
        body["__module__"], body["__qualname__"] = names.name_of(cls)
        _classes[key] = _StandInType(layout.class_field(cls, "__name__"), (_StandIn,), body)
    return object.__new__(_classes[key])


def _is_python_method(cls: type, name: str) -> bool:
    return type(layout.class_dict(layout.defining_class(cls, name) or object)[name]) is FunctionType


def _special_method(name: str) -> Callable[..., Any]:
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        owner, value = _find(self, name)
        return _bind(self, name, owner, value)(*args, **kwargs)

    return method


def _harmless_method(name: str) -> Callable[..., Any]:
    """Return a `__hash__` or `__repr__` that does not raise where the class's own is compiled."""

    def method(self: object) -> Any:
        owner, value = _find(self, name)
        if owner is not None and type(value) is FunctionType:
            return value(self)
        if name == "__hash__":
            return object.__hash__(self)
        return f"<{layout.class_field(type(self), '__name__')} without its compiled part>"

    return method


class _StandInType(type):
    """Makes `type(stand_in).count` and `type(stand_in)()` act on the real class."""

    def __getattr__(cls, name: str) -> Any:
        if REAL_CLASS not in layout.class_dict(cls):
            raise AttributeError(name)
        return getattr(layout.class_dict(cls)[REAL_CLASS][0], name)

    def __setattr__(cls, name: str, value: object) -> None:
        setattr(layout.class_dict(cls)[REAL_CLASS][0], name, value)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return layout.class_dict(cls)[REAL_CLASS][0](*args, **kwargs)


class _StandIn:
    """Looks attributes up as `object` does, but in the real class."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return _class_for(self, sys._getframe().f_back)
        if name in _PICKLING:  # `object`'s would make an instance with no compiled part.
            return getattr(_part(self, name), name)
        try:
            owner, value = _find(self, "__getattribute__")
            if type(value) is FunctionType:
                return value(self, name)
            return _get(self, name)
        except AttributeError:
            owner, value = _find(self, "__getattr__")
            if owner is None or not _is_python(self, owner, value):
                raise
        return value(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        _change(self, "__setattr__", name, value)

    def __delattr__(self, name: str) -> None:
        _change(self, "__delattr__", name)


def _class_for(obj: object, caller: FrameType | None) -> type:
    """Return a stand-in's `__class__`.

    `super()` reads that too, and then binds the next method in that class's MRO to the stand-in.
    Cython's methods would crash, since they do not check the type of `self`. So `super()` gets a
    subclass whose MRO has a guard in front of the compiled classes.
    """
    cls = real_class(obj)
    if caller is None or "super" not in caller.f_code.co_names:
        return cls
    import opcode

    if opcode.opname[caller.f_code.co_code[caller.f_lasti]] in ("LOAD_ATTR", "LOAD_METHOD"):
        return cls
    key = (id(type(obj)), 0)
    if key not in _classes:
        _classes[key] = _guarded_subclass(obj, cls)
    return _classes[key]


def _guarded_subclass(obj: object, cls: type) -> type:
    def guard(name: str) -> property:
        return property(lambda self: getattr(_part(self, name), name))

    bases = layout.class_field(cls, "__mro__")[:-1]
    mro: list[type] = []
    for base in bases:
        members = layout.class_dict(base).items()
        body: dict[str, Any] = {k: guard(k) for k, v in members if not _is_python(obj, base, v)}
        for name in ("__dict__", "__weakref__", "__doc__", "__module__", "__qualname__"):
            body.pop(name, None)
        if "__setattr__" in body or "__getattribute__" in body:  # They would end in `object`'s.
            body.update(__setattr__=_set, __delattr__=_set, __getattribute__=_get)
        mro += [type("Guard", (), {**body, "__slots__": ()}), base] if body else [base]
    metaclass = type("Guarded", (type(cls),), {"mro": lambda made: [made, *mro, object]})
    return layout.empty_class(metaclass, layout.class_field(cls, "__name__"), (cls,), {})


def _dict_of(obj: object) -> dict[str, Any]:
    own: dict[str, Any] = vars(_StandIn)["__dict__"].__get__(obj)
    return own


def _part(obj: object, name: str) -> Any:
    return layout.class_dict(type(obj))[REAL_CLASS][1](obj, name)


def _find(obj: object, name: str) -> tuple[type | None, Any]:
    """Return the class that defines a name, and the value. Slots count as `__dict__` entries."""
    owner = layout.defining_class(real_class(obj), name)
    value = _ABSENT if owner is None else layout.class_dict(owner)[name]
    if owner is None or (type(value) is MemberDescriptorType and value in layout.own_slots(owner)):
        return None, _ABSENT
    return owner, value


def _is_python(obj: object, owner: type, value: Any) -> bool:
    """Whether a class's attribute can be used with a stand-in as its `self`."""
    base = layout.class_dict(type(obj))[REAL_CLASS][2]
    if owner is not object and owner in layout.class_field(base, "__mro__"):
        return False
    if type(value) is property:  # pybind11 makes these from compiled functions.
        value = value.fget
        return type(value) is not BuiltinFunctionType and _is_python(obj, owner, value)
    binder = layout.defining_class(type(value), "__get__")
    if binder is None or owner is object:
        return True
    safe = (FunctionType, MethodType, staticmethod, classmethod, struct_access.LRU_CACHE)
    return binder in (*safe, property, functools.partial) or _is_python_method(binder, "__get__")


def _bind(obj: object, name: str, owner: Any, value: Any) -> Any:
    if not _is_python(obj, owner, value):
        return getattr(_part(obj, name), name)
    binder = layout.defining_class(type(value), "__get__")
    if binder is None:
        return value
    return layout.class_dict(binder)["__get__"](value, obj, real_class(obj))


def _get(obj: object, name: str) -> Any:
    own = _dict_of(obj)
    if name == "__dict__" and (lacks_compiled_part(obj) or own):
        return own
    owner, value = _find(obj, name)
    if name in own and layout.defining_class(type(value), "__set__") is None:
        return own[name]
    if owner is not None:
        return _bind(obj, name, owner, value)
    if _may_be_compiled(obj, name, _TP_GETATTRO):
        return getattr(_part(obj, name), name)
    class_name = layout.class_field(type(obj), "__name__")
    raise AttributeError(f"{class_name!r} object has no attribute {name!r}")


def _change(obj: object, hook: str, name: str, *value: object) -> None:
    owner, method = _find(obj, hook)
    if type(method) is FunctionType and owner is not None and _is_python(obj, owner, method):
        method(obj, name, *value)
    else:
        _set(obj, name, *value)


def _set(obj: object, name: str, *value: object) -> None:
    """Set an attribute, or without a `value` delete it."""
    hook, descriptor_hook = ("__setattr__", "__set__") if value else ("__delattr__", "__delete__")
    own = _dict_of(obj)
    owner, found = _find(obj, name)
    if owner is not None and layout.defining_class(type(found), descriptor_hook) is not None:
        if _is_python(obj, owner, found):
            getattr(type(found), descriptor_hook)(found, obj, *value)
            return
    elif name in own or not _may_be_compiled(obj, name, _TP_SETATTRO):
        getattr(object, hook)(obj, name, *value)
        return
    (setattr if value else delattr)(_part(obj, name), name, *value)


def _may_be_compiled(obj: object, name: str, slot: int) -> bool:
    """Whether the compiled part may handle a name that is in no class's dict."""
    cls = real_class(obj)
    if not lacks_compiled_part(obj):  # A reader has all but a subclass's attributes.
        return slot == _TP_GETATTRO or cls is layout.class_dict(type(obj))[REAL_CLASS][2]
    bases = layout.class_field(cls, "__mro__")
    if any(layout.module_name_of(base) in FILLING_ON_DEMAND for base in bases):
        return slot == _TP_GETATTRO and hasattr(cls, name)  # sip fills its classes on demand.
    hooks = ("__getattribute__", "__getattr__") if slot == _TP_GETATTRO else ("__setattr__",)
    return any(_slot_of(base, slot) != _slot_of(object, slot) for base in _with_c_hook(cls, hooks))


def _with_c_hook(cls: type, hooks: tuple[str, ...]) -> Iterator[type]:
    for base in layout.class_field(cls, "__mro__")[:-1]:
        members = layout.class_dict(base)
        if any(hook in members and type(members[hook]) is not FunctionType for hook in hooks):
            yield base


def _slot_of(cls: type, slot: int) -> int:
    """Return the address of a type's C function. Many types name `object`'s own as theirs."""
    import ctypes

    get_slot = layout.c_api("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    address: int = get_slot(ctypes.py_object(cls), slot)
    return address
