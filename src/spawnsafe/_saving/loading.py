"""What each kind of part in a saved file makes. Files count on these kinds and their arguments."""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import functools
import importlib
import marshal
import pathlib
import platform
import sys
import typing
import zlib
from collections.abc import Callable
from importlib.util import MAGIC_NUMBER
from pickle import UnpicklingError
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from .._compat import layout
from .._compat.layout import empty_class
from .._inspect import function_source
from .._pickling import definitions
from .._pickling.builtin_types import initialised
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import identity

# SECTION: Makes the classes of a saved file. It runs none of their hooks, and changes no other class.


# While a class is being filled, this attribute lists what waits for that to end.
_WAITING = "_spawnsafe_waiting"
_PSEUDO_TYPES = {"field_classvar": typing.ClassVar, "field_initvar": dataclasses.InitVar}


def shell(make: Callable[..., type]) -> Callable[..., type]:
    """In the process that has saved a class, it is the very class, as with stock pickle."""

    def load(token: bytes, name: str, module: str, qualified: str, *parts: Any) -> type:
        cls = definitions.class_with(token)
        if cls is None:
            cls = make(name, {"__module__": module, "__qualname__": qualified}, *parts)
            layout.set_class_attribute(cls, _WAITING, [])
        return cls

    return load


def make_class(
    name: str, body: dict[str, Any], metaclass: type, bases: tuple[type, ...], slots: Any
) -> type:
    cls = empty_class(
        metaclass, name, bases, body if slots is None else {**body, "__slots__": slots}
    )
    if issubclass(metaclass, abc.ABCMeta):
        layout.start_abstract_class(cls)
    return cls


def make_namedtuple(name: str, body: dict[str, Any], fields: Any, defaults: Any) -> type:
    make: Any = collections.namedtuple
    cls: type = make(name, fields, rename=True, defaults=defaults)
    cls.__module__, cls.__qualname__ = body["__module__"], body["__qualname__"]
    return cls


def make_enum(
    name: str, body: dict[str, Any], metaclass: Any, bases: tuple[type, ...], members: list[Any]
) -> type:
    def new(cls: type, content: tuple[Any, ...], value: object) -> object:
        member = make_empty(cls, *content)
        member._value_ = value
        return member

    namespace = metaclass.__prepare__(name, bases)
    hooks = {"__new__": new, "__init__": lambda *_: None} if members else {}
    for key, value in [*body.items(), *hooks.items(), *((one[0], one[1:]) for one in members)]:
        namespace[key] = value
    cls: type = metaclass(name, bases, namespace)
    for key in ("__init__", "__new_member__") if members else ():
        layout.delete_class_attribute(cls, key)
    return cls


def _is_open(cls: type) -> bool:
    return _WAITING in layout.class_dict(cls)


def fill_members(cls: Any, states: dict[str, dict[str, Any]]) -> None:
    for name, state in states.items() if _is_open(cls) else ():
        set_attributes(cls.__members__[name], list(state.items()))


def set_member(cls: type, name: str, value: Any) -> None:
    if _is_open(cls) and name in ("__abstractmethods__", "__annotations__"):
        layout.class_dict(type)[name].__set__(cls, value)
    elif _is_open(cls):
        layout.set_class_attribute(cls, name, value)


def finish_class(cls: type, order: tuple[str, ...], virtual: list[type], dataclass: Any) -> None:
    """In a cycle, a class may be complete before its base is, whose fields a dataclass needs."""
    if not _is_open(cls):
        return
    base = next(filter(_is_open, layout.class_field(cls, "__mro__")[1:]), None)
    if base is not None:
        again = functools.partial(finish_class, cls, order, virtual, dataclass)
        layout.class_dict(base)[_WAITING].append(again)
        return
    waiting = layout.class_dict(cls)[_WAITING]
    layout.delete_class_attribute(cls, _WAITING)
    if dataclass is not None:
        _make_dataclass(cls, *dataclass)
    definitions.put_in_order(layout.proxied_mapping(layout.class_dict(cls)), order)
    for subclass in virtual:
        layout.register_virtual_subclass(cls, subclass)
    for finish in waiting:
        finish()


def _make_dataclass(cls: Any, options: dict[str, bool], fields: dict[str, Any]) -> None:
    before, annotations = dict(layout.class_dict(cls)), dict(getattr(cls, "__annotations__", {}))
    slots = {slot.__name__ for slot in layout.all_slots(cls)}
    for name, (kind, given) in fields.items():
        if name in slots and "default" in given and not given["init"]:  # No class attribute has it.
            given = {**given, "default_factory": functools.partial(_same, given["default"])}
            del given["default"]
        given = {k: v for k, v in given.items() if k != "kw_only" or kind != "field_classvar"}
        layout.set_class_attribute(cls, name, dataclasses.field(**given))
    # A type that is written as text would be looked up in the loader's module of that name.
    cls.__annotations__ = {name: _PSEUDO_TYPES.get(one[0], object) for name, one in fields.items()}
    module, cls.__module__ = cls.__module__, __name__
    dataclasses.dataclass(**options)(cls)
    cls.__module__, cls.__annotations__ = module, annotations
    for name in fields:
        cls.__dataclass_fields__[name].type = annotations[name]
        if name in before:
            layout.set_class_attribute(cls, name, before[name])
        elif name in layout.class_dict(cls):
            layout.delete_class_attribute(cls, name)


def _same(value: object) -> object:
    return value


def _source(filename: str, *fields: Any) -> CodeType:
    definition = function_source.Definition(*fields)
    try:
        return function_source.adopt_definition(definition, filename)
    except (SyntaxError, ValueError, StopIteration) as error:
        raise UnpicklingError(
            f"The function that was saved from {filename}:{definition.line} cannot be compiled by"
            f" Python {platform.python_version()}: {error}. Load it with the Python that saved it."
        ) from None


def _bytecode(
    where: str, implementation: str, version: str, magic: bytes, compiled: bytes, checksum: int
) -> CodeType:
    if (implementation, magic) != (sys.implementation.name, MAGIC_NUMBER):
        raise UnpicklingError(
            f"The function {where} was saved by Python {version} with no source, since it had none"
            f" or that no longer matched the code. Python {platform.python_version()} cannot run"
            " its bytecode. Load it with the Python that saved it, or save it again from a file"
            " that has not been edited since it was run."
        )
    if zlib.crc32(compiled) != checksum:
        raise UnpicklingError(f"This file is damaged, in the code of the function {where}.")
    code: CodeType = marshal.loads(compiled)
    return code


def _function(code: CodeType, module: ModuleType, cells: dict[str, CellType]) -> FunctionType:
    closure = tuple(cells[name] if name in cells else CellType() for name in code.co_freevars)
    return FunctionType(code, vars(module), None, None, closure)


def _module(name: str, package: str | None) -> ModuleType:
    """It holds some functions' globals, and is never put in `sys.modules`."""
    module = ModuleType(name)
    vars(module).update(__package__=package, __builtins__=__builtins__)
    return module


def _import(name: str) -> None:
    with contextlib.suppress(ImportError):  # Only the names in some code have suggested it.
        importlib.import_module(name)


def _cache(function: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _cached_property(function: Any, name: str | None) -> object:
    made = functools.cached_property(function)
    made.attrname = name
    return made


def _typing(kind: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
    return getattr(typing, kind, typing.TypeVar)(*arguments, **options)


KINDS: dict[str, Callable[..., Any]] = {
    "source": _source,
    "bytecode": _bytecode,
    "function": _function,
    "cell": CellType,
    "module": _module,
    "import": _import,
    "same": identity,
    "attribute": setattr,
    "method": MethodType,
    "descriptor": initialised,
    "cache": _cache,
    "cached_property": _cached_property,
    "mappingproxy": MappingProxyType,
    "typing": _typing,
    "path": pathlib.Path,
    "class": shell(make_class),
    "namedtuple": shell(make_namedtuple),
    "enum": shell(make_enum),
    "members": fill_members,
    "member": set_member,
    "done": finish_class,
}
