"""Chooses what a file holds by value. All else is left to pickle."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import pathlib
import typing
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from .._cpython import layout, peek
from .._pickling import exceptions, names
from .._pickling.recipes import Call
from . import classes, functions
from .parts import Reduced, has_name, is_importable, part, reduced

_VARIABLES = ("TypeVar", "ParamSpec", "TypeVarTuple")


class Reducer:
    """Gives `reducer_override` its answers for one pickler."""

    def __init__(self) -> None:
        self._functions = functions.Functions()
        self._is_plain = True  # So far, the pickle is the one that stock pickle would write.

    def __call__(self, obj: Any) -> Any:
        answer = (None if self._is_plain else _by_lasting_name(obj)) or self._reduce(obj)
        self._is_plain &= answer is NotImplemented
        return answer

    def _reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            if has_name(obj):
                return NotImplemented
            return _reduce_dispatcher(obj) or self._functions.reduce_function(obj)
        if issubclass(kind, type):
            is_plain = has_name(obj) or layout.is_native(obj)
            return NotImplemented if is_plain else classes.reduce_class(obj, self._functions)
        if kind is MethodType:
            return (
                NotImplemented
                if _is_found_again(obj)
                else reduced(part("method", obj.__func__, obj.__self__))
            )
        if issubclass(kind, ModuleType):
            return self._functions.reduce_module(obj)
        if kind is CodeType:
            return reduced(functions.code_part(obj))
        return _reduce_trapping(obj, kind) or NotImplemented


def _by_lasting_name(obj: Any) -> Reduced | None:
    """Pickle's own names for these exist only in some Pythons, or on some systems."""
    if obj is enum.EnumMeta:
        return reduced(Call(getattr, enum, "EnumMeta"))
    if type(obj) is pathlib.PosixPath or type(obj) is pathlib.WindowsPath:
        return reduced(part("path", obj.as_posix()))
    return None


def _reduce_dispatcher(function: Any) -> Reduced | None:
    """What `singledispatch` makes holds a cache of weak references."""
    is_one = function.__globals__ is vars(functools) and "dispatch" in function.__code__.co_freevars
    if not is_one or "registry" not in vars(function):
        return None
    cases = function.registry.items()
    steps = [Call(operator.methodcaller("register", *case), function) for case in cases]
    names_ = ("__name__", "__qualname__", "__module__", "__doc__")
    steps += (part("attribute", function, name, getattr(function, name)) for name in names_)
    return reduced(Call(functools.singledispatch, function.registry[object]), steps)


def _is_found_again(method: MethodType) -> bool:
    """Pickle asks the owner for the method's name, which may be shadowed, mangled or missing."""
    owner = method.__self__
    found = inspect.getattr_static(owner, getattr(method.__func__, "__name__", ""), None)
    is_same = (found.__func__ if isinstance(found, classmethod) else found) is method.__func__
    return is_same and has_name(owner if isinstance(owner, type) else type(owner))


def _reduce_trapping(obj: Any, kind: type) -> Reduced | None:
    """Reduce what classes and decorated functions are made of."""
    if issubclass(kind, staticmethod | classmethod):
        return reduced(part("descriptor", kind, obj.__func__))
    if issubclass(kind, property):
        made = part("descriptor", kind, obj.fget, obj.fset, obj.fdel, obj.__doc__)
        return reduced(made, _attributes(obj))
    if kind is peek.LRU_CACHE:
        if hasattr(obj, "__qualname__") and has_name(obj):
            return None
        made = part("cache", obj.__wrapped__, obj.cache_parameters())
        return reduced(
            made, _attributes(obj, "cache_parameters", "__annotate__", "__type_params__")
        )
    if kind is functools.cached_property:
        return reduced(part("cached_property", obj.func, obj.attrname))
    if kind is functools.singledispatchmethod:
        return reduced(Call(kind, obj.func), [part("attribute", obj, "dispatcher", obj.dispatcher)])
    if kind is functools.partialmethod:
        return reduced(Call(functools.partial(kind, **obj.keywords), obj.func, *obj.args))
    if issubclass(kind, BaseException) and not has_name(kind) and exceptions.needs_help(kind):
        answer = exceptions.reduce_for_message(obj)  # Pickle would call __init__ with its `args`.
        return None if answer[0] is exceptions.make else answer
    if kind is MappingProxyType:
        return reduced(part("mappingproxy", dict(obj)))
    return (
        _reduce_annotation(obj, kind.__name__)
        if kind.__module__ in ("typing", "annotationlib")
        else None
    )


def _attributes(obj: object, *skipped: str) -> list[Any]:
    own = getattr(obj, "__dict__", {}).items()
    return [part("attribute", obj, name, value) for name, value in own if name not in skipped]


def _reduce_annotation(obj: Any, kind: str) -> Reduced | None:
    if kind == "ForwardRef":
        return reduced(part("typing", kind, (obj.__forward_arg__,), {}))
    if kind not in (*_VARIABLES, "NewType", "TypeAliasType"):
        return None
    module = str(getattr(obj, "__module__", ""))
    if names.look_up(module, obj.__name__) is obj and is_importable(module):
        return None
    if kind == "TypeAliasType":  # It may name itself, and an older Python has none.
        return reduced(part("same", typing.Any))
    if kind == "NewType":
        return reduced(part("typing", kind, (obj.__name__, obj.__supertype__), {}))
    given = {
        name: getattr(obj, f"__{name}__", None) for name in ("bound", "covariant", "contravariant")
    }
    arguments = (obj.__name__, *getattr(obj, "__constraints__", ()))
    return reduced(part("typing", kind, arguments, {k: v for k, v in given.items() if v}))
