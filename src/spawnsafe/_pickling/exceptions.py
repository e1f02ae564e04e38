"""Exceptions without their `__init__`, which pickle would call with the wrong arguments."""

from __future__ import annotations

import builtins
import contextlib
from types import FunctionType, MemberDescriptorType
from typing import Any

from .._cpython import layout
from . import graph, names
from .instances import make_blank, set_attributes
from .recipes import Call, Recipe, attempt, reducer
from .tombstone import Tombstone

Pairs = list[tuple[str, Any]]

_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())
_HOOKS = ("__reduce_ex__", "__reduce__", "__setstate__")
# A group's parts go to `__new__`. What an AttributeError was about stays, as it does with pickle.
_NOT_FIELDS = {"message", "exceptions", "obj", "__suppress_context__", "__dict__", "__weakref__"}
_CHAIN = ("__cause__", "__context__", "__suppress_context__")


def is_built_in(cls: type) -> bool:
    """Whether all that an exception holds outside its attributes can be read and set."""
    return names.name_of(layout.native_base(cls))[0] == "builtins"


def needs_help(cls: type) -> bool:
    """Whether pickle would get a class's instances wrong, and their author has not seen to that."""
    if not is_built_in(cls) or any(_is_python(cls, hook) for hook in _HOOKS):
        return False
    if names.name_of(cls)[1] == "MaybeEncodingError":  # Its text stays as it is under fork.
        return False
    return _is_python(cls, "__init__") or _is_python(cls, "__new__") or bool(layout.all_slots(cls))


def _is_python(cls: type, name: str) -> bool:
    found = layout.class_dict(layout.defining_class(cls, name) or object).get(name)
    return type(found) in (FunctionType, staticmethod)


def seed_of(error: Any) -> tuple[Any, ...]:
    """Return what `make` needs beside the class."""
    if isinstance(error, _GROUP):
        return error.message, list(error.exceptions)
    native: Any = layout.native_base(type(error))
    return () if is_built_in(native) else tuple(native.__reduce__(error)[1])


def fields_of(error: BaseException) -> Pairs:
    """Return the arguments, and what else the built-in base holds, such as `errno`."""
    found = [("args", vars(BaseException)["args"].__get__(error))]
    for base in layout.native_base(type(error)).__mro__:
        for name, field in vars(base).items() if is_built_in(base) else ():
            is_field = type(field) is MemberDescriptorType or name == "characters_written"
            if is_field and name not in _NOT_FIELDS:
                with contextlib.suppress(AttributeError):
                    found.append((name, field.__get__(error)))
    return [pair for pair in found if pair[1] is not None]  # An OSError prints a None that is set.


def make(cls: type, seed: tuple[Any, ...]) -> Any:
    """Return an exception that is still to be filled."""
    error = make_blank(cls, *seed)
    if not is_built_in(cls):
        layout.native_base(cls).__init__(error, *seed)  # type: ignore[misc]
    return error


def fill(error: Any, state: tuple[Pairs, Pairs]) -> None:
    """Give an exception its fields and its attributes."""
    if type(error) is not Tombstone:
        native = layout.native_base(type(error))
        for name, value in state[0]:
            getattr(native, name).__set__(error, value)
        set_attributes(error, state[1])


def reduce_for_message(error: BaseException) -> tuple[Any, ...]:
    """Return what `__reduce__` should have."""
    cls, fields, attributes = type(error), fields_of(error), list(graph.attributes(error))
    if _is_python(cls, "__setattr__") or layout.defining_class(cls, "args") is not BaseException:
        return make, (cls, seed_of(error)), (fields, attributes), None, None, fill
    # This names nothing of ours, as a connection or a manager may lead to any other program.
    return layout.native_base(cls).__new__, (cls, *seed_of(error)), dict(fields + attributes)


@reducer(BaseException)
def _reduce_exception(error: BaseException, _cargo: object) -> Recipe:
    fields = [*fields_of(error), *((name, getattr(error, name)) for name in _CHAIN)]
    made = ("an exception", make, (type(error), seed_of(error)))
    return Recipe(attempt, made, [Call(fill, error, (fields, []))])
