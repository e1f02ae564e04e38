"""Saves a class. What the standard library has generated is left for the loader's to make again."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import sys
from types import FunctionType
from typing import Any

from .._cpython import layout
from .._ownership import module_name_of
from .._pickling import classes, graph
from .._pickling.recipes import Call
from .functions import Functions, annotations_of
from .parts import Reduced, has_name, part, reduced

# These differ from one Python to the next.
_INTERNAL = {"__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"}
_INTERNAL |= {"__classdictcell__", "__type_params__", "__static_attributes__", "__firstlineno__"}
_OF_DATACLASSES = {"__dataclass_fields__", "__dataclass_params__"}
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_OF_MEMBERS = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}
_OF_NAMEDTUPLES = {"_fields", "_field_defaults", "__new__", "__slots__", "__match_args__"}
_OF_NAMEDTUPLES |= {"__orig_bases__"}
_DATACLASS_METHODS = {
    f"__{name}__" for name in ("init", "repr", "eq", "hash", "setattr", "delattr")
}
_DATACLASS_METHODS |= {"__lt__", "__le__", "__gt__", "__ge__"}
_GENERATING = {"dataclasses", "reprlib", "collections", "enum", "typing"}


def reduce_class(cls: type, functions: Functions) -> Reduced:
    own = layout.class_dict(cls)
    members = {
        k: v for k, v in own.items() if k not in _INTERNAL and not classes.is_remade(cls, k, v)
    }
    identity = (
        classes.token_of(cls),
        layout.class_field(cls, "__name__"),
        module_name_of(cls),
        cls.__qualname__,
    )
    bases = layout.class_field(cls, "__bases__")
    dataclass, before_members = None, []
    if issubclass(cls, enum.Enum):
        made = part(
            "enum", *identity, type(cls), bases, [_member(*p) for p in cls.__members__.items()]
        )
        members = {k: v for k, v in members.items() if _is_written_in_enum(cls, k, v)}
        before_members = [
            part("members", cls, {k: _own_state(v) for k, v in cls.__members__.items()})
        ]
    elif bases[:1] == (tuple,) and "_fields" in own and "_field_defaults" in own:
        made = part("namedtuple", *identity, own["_fields"], cls.__new__.__defaults__)
        members = {k: v for k, v in members.items() if _is_added_to_namedtuple(cls, k, v)}
    else:
        made = part(
            "class",
            *identity,
            type(cls),
            bases,
            classes.slots_of(cls) if "__slots__" in own else None,
        )
        if "__dataclass_params__" in own:
            members, dataclass = _split_dataclass(cls, members)
        if _is_generated(members.get("__subclasshook__")):  # A Protocol's.
            del members["__subclasshook__"]
    if annotations := annotations_of(cls):
        members["__annotations__"] = annotations
    done = part("done", cls, tuple(own), layout.virtual_subclasses(cls), dataclass)
    return reduced(made, [*before_members, *_filling(cls, members, functions), done])


def _filling(cls: type, members: dict[str, Any], functions: Functions) -> list[Call]:
    """Order the steps so that the class can be used by what is loaded on the way."""
    early = []
    for name, value in members.items():
        if type(value) is FunctionType and not has_name(value):
            made, steps = functions.early(value, cls)
            early += [part("member", cls, name, made), *steps]
        elif name in ("__parameters__", "__abstractmethods__") or graph.is_plain(value, 10):
            early.append(part("member", cls, name, value))
    ordered = sorted(members.items(), key=lambda pair: classes.urgency(*pair))
    return [*early, *(part("member", cls, name, value) for name, value in ordered)]


def _is_generated(value: Any) -> bool:
    """Whether it is a function that the standard library has put in the class."""
    function = getattr(value, "__func__", value)
    if type(function) is not FunctionType:
        return False
    function = inspect.unwrap(function) if function.__name__ == "__repr__" else function
    code = function.__code__
    if code.co_filename != "<string>":
        return function.__globals__.get("__name__") in _GENERATING
    if sys.version_info >= (3, 11):
        return "__create_fn__" in code.co_qualname
    else:
        return code.co_name in _DATACLASS_METHODS and bool(code.co_flags & inspect.CO_NESTED)


def _member(name: str, member: enum.Enum) -> tuple[str, tuple[Any, ...], object]:
    native: Any = layout.native_base(type(member))
    return name, () if native is object else native.__getnewargs__(member), member._value_


def _own_state(member: enum.Enum) -> dict[str, Any]:
    return {name: value for name, value in graph.attributes(member) if name not in _OF_MEMBERS}


def _is_written_in_enum(cls: Any, name: str, value: Any) -> bool:
    if name in cls.__members__ or name in ("__new__", "__new_member__", "_new_member_"):
        return False
    is_code = type(getattr(value, "__func__", value)) is FunctionType
    is_reserved = name.startswith("_") and name.endswith("_") and name != "__doc__"
    return not is_reserved or (is_code and not _is_generated(value))


def _is_added_to_namedtuple(cls: Any, name: str, value: object) -> bool:
    return name not in (*_OF_NAMEDTUPLES, *cls._fields) and not _is_generated(value)


def _split_dataclass(cls: Any, members: dict[str, Any]) -> tuple[dict[str, Any], object]:
    """Return what the class's author wrote, and how to make it a dataclass again."""
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    own = annotations_of(cls)
    fields = {name: _field(one) for name, one in cls.__dataclass_fields__.items() if name in own}
    written = {
        k: v
        for k, v in members.items()
        if k not in _OF_DATACLASSES and not (k[:2] == "__" and _is_generated(v))
    }
    if "__slots__" in members and options["frozen"]:
        written.update({k: members[k] for k in ("__getstate__", "__setstate__") if k in members})
    if written.get("__hash__", cls) is None:
        del written["__hash__"]
        written.update({} if options["eq"] else {"__hash__": None})
    return written, (options, fields)


def _field(field: dataclasses.Field[Any]) -> tuple[str, dict[str, Any]]:
    given = {name: getattr(field, name) for name in _FIELD_OPTIONS}
    options = {name: value for name, value in given.items() if value is not dataclasses.MISSING}
    kind: str = field._field_type.name  # type: ignore[attr-defined]
    return kind.removeprefix("_").lower(), {**options, "metadata": dict(field.metadata)}
