"""Builds the parts of a saved file: `_stored.build(1, kind, *args)` calls `KINDS[kind](*args)`.

Existing files depend on the kinds and on the order of their arguments, so neither may change.
A class is made empty, gets a "member" step for each attribute, and is finished by "done". Its
`__init_subclass__` and metaclass do not run, except an enum's, and no existing class is changed.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import functools
import importlib
import marshal
import operator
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
from .._inspect import function_source
from .._pickling import builtin_types, definitions, instances, recipes

# This attribute marks a class as unfinished. It lists the "done" steps of subclasses that wait.
_WAITING = "_spawnsafe_waiting"
_PSEUDO_TYPES = {"field_classvar": typing.ClassVar, "field_initvar": dataclasses.InitVar}


def _unless_known(make: Callable[..., type]) -> Callable[..., type]:
    """Wrap a maker of classes, so that the process that saved a class gets the original back."""

    def load(token: bytes, name: str, module: str, qualname: str, *parts: Any) -> type:
        # `token` is a random id that the class was given in the process that saved it.
        cls = definitions.class_with(token)
        if cls is None:
            cls = make(name, {"__module__": module, "__qualname__": qualname}, *parts)
            layout.set_class_attribute(cls, _WAITING, [])
        return cls

    return load


def _make_class(
    name: str, body: dict[str, Any], metaclass: type, bases: tuple[type, ...], slots: Any
) -> type:
    body = body if slots is None else {**body, "__slots__": slots}
    cls = layout.empty_class(metaclass, name, bases, body)
    if issubclass(metaclass, abc.ABCMeta):
        layout.start_abstract_class(cls)
    return cls


def _make_namedtuple(name: str, body: dict[str, Any], fields: Any, defaults: Any) -> type:
    make: Any = collections.namedtuple
    cls: type = make(name, fields, rename=True, defaults=defaults)
    cls.__module__, cls.__qualname__ = body["__module__"], body["__qualname__"]
    return cls


def _make_enum(
    name: str, body: dict[str, Any], metaclass: Any, bases: tuple[type, ...], members: list[Any]
) -> type:
    """Make an enum, bypassing its `__new__` and `__init__`. Members are (name, args, value)."""

    def new(cls: type, new_args: tuple[Any, ...], value: object) -> object:
        member = instances.make_empty(cls, *new_args)
        member._value_ = value
        return member

    namespace = metaclass.__prepare__(name, bases)
    hooks = {"__new__": new, "__init__": lambda *_: None} if members else {}
    for key, value in [*body.items(), *hooks.items(), *((row[0], row[1:]) for row in members)]:
        namespace[key] = value
    cls: type = metaclass(name, bases, namespace)
    for key in ("__init__", "__new_member__") if members else ():  # What is left of `hooks`.
        layout.delete_class_attribute(cls, key)
    return cls


def _is_unfinished(cls: type) -> bool:
    """Whether this load is building a class. Steps must leave an existing class unchanged."""
    return _WAITING in layout.class_dict(cls)


def _fill_enum_members(cls: Any, states: dict[str, dict[str, Any]]) -> None:
    for name, state in states.items() if _is_unfinished(cls) else ():
        instances.set_attributes(cls.__members__[name], list(state.items()))


def _set_class_attribute(cls: type, name: str, value: Any) -> None:
    if _is_unfinished(cls) and name in ("__abstractmethods__", "__annotations__"):
        layout.class_dict(type)[name].__set__(cls, value)  # `type` has setters for these two.
    elif _is_unfinished(cls):
        layout.set_class_attribute(cls, name, value)


def _finish_class(cls: type, order: tuple[str, ...], virtual: list[type], dataclass: Any) -> None:
    """Finish a class after its bases, whose fields a dataclass needs. A cycle can delay a base."""
    if not _is_unfinished(cls):
        return
    base = next(filter(_is_unfinished, layout.class_field(cls, "__mro__")[1:]), None)
    if base is not None:
        again = functools.partial(_finish_class, cls, order, virtual, dataclass)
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
    """Have this Python generate a dataclass's methods. `fields` has (kind, options) by name."""
    before, annotations = dict(layout.class_dict(cls)), dict(getattr(cls, "__annotations__", {}))
    slots = layout.slots_by_name(cls)
    for name, (kind, given) in fields.items():
        given = dict(given)
        # `__init__` would leave such a default to a class attribute, whose place the slot takes.
        # The factory is no function of ours, so that the class can be saved again.
        if name in slots and "default" in given and not given["init"]:
            given["default_factory"] = functools.partial(
                operator.getitem, [given.pop("default")], 0
            )
        if kind == "field_classvar":  # `dataclass` refuses a ClassVar that has `kw_only`.
            given.pop("kw_only", None)
        layout.set_class_attribute(cls, name, dataclasses.field(**given))
    # `dataclass` resolves string annotations in `sys.modules[cls.__module__]`, which here may be
    # another module or none. So the class has real types and our module during that call.
    cls.__annotations__ = {k: _PSEUDO_TYPES.get(kind, object) for k, (kind, _) in fields.items()}
    module, cls.__module__ = cls.__module__, __name__
    dataclasses.dataclass(**options)(cls)
    cls.__module__, cls.__annotations__ = module, annotations
    for name in fields:
        cls.__dataclass_fields__[name].type = annotations[name]
        if name in before:
            layout.set_class_attribute(cls, name, before[name])
        elif name in layout.class_dict(cls):
            layout.delete_class_attribute(cls, name)


def _compile_source(filename: str, *fields: Any) -> CodeType:
    definition = function_source.Definition(*fields)
    try:
        return function_source.adopt_definition(definition, filename)
    except (SyntaxError, ValueError, StopIteration) as error:
        raise UnpicklingError(
            f"The function that was saved from {filename}:{definition.line} cannot be compiled by"
            f" Python {platform.python_version()}: {error}. Load it with the Python that saved it."
        ) from None


def _load_bytecode(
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


def _make_function(code: CodeType, module: ModuleType, cells: dict[str, CellType]) -> FunctionType:
    closure = tuple(cells[name] if name in cells else CellType() for name in code.co_freevars)
    return FunctionType(code, vars(module), None, None, closure)


def _make_module(name: str, package: str | None) -> ModuleType:
    """Return a module for the globals of loaded functions. It is never put in `sys.modules`."""
    module = ModuleType(name)
    vars(module).update(__package__=package, __builtins__=__builtins__)
    return module


def _try_import(name: str) -> None:
    with contextlib.suppress(ImportError):  # `reducers._submodule_imports` only guesses.
        importlib.import_module(name)


def _make_cached_property(function: Any, name: str | None) -> object:
    descriptor = functools.cached_property(function)
    descriptor.attrname = name
    return descriptor


def _make_typing_object(kind: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
    """Call `typing.<kind>`. Python 3.10 has no TypeVarTuple, and gets a TypeVar in its place."""
    return getattr(typing, kind, typing.TypeVar)(*arguments, **options)


KINDS: dict[str, Callable[..., Any]] = {
    "source": _compile_source,
    "bytecode": _load_bytecode,
    "function": _make_function,
    "cell": CellType,
    "module": _make_module,
    "import": _try_import,
    "same": recipes.identity,
    "attribute": setattr,
    "method": MethodType,
    "descriptor": builtin_types.initialised,
    "cache": lambda function, parameters: functools.lru_cache(**parameters)(function),
    "cached_property": _make_cached_property,
    "mappingproxy": MappingProxyType,
    "typing": _make_typing_object,
    "path": pathlib.Path,
    "class": _unless_known(_make_class),
    "namedtuple": _unless_known(_make_namedtuple),
    "enum": _unless_known(_make_enum),
    "members": _fill_enum_members,
    "member": _set_class_attribute,
    "done": _finish_class,
}
