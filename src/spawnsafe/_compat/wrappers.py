"""Wraps functions of the standard library and of other packages so that a program cannot tell.

A recorder must see a call that is not ours. Its wrapper stays in place until `remove_all`, even if
`install()` is called again with another start method.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from types import FunctionType, MethodType
from typing import Any

from .. import _state
from . import layout

# Called in place of a function, with that function and then the arguments.
Around = Callable[..., Any]

_ABSENT = object()
_CALL = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__
# Each class and attribute that `set_in_class` has set, with the former value.
_in_classes: list[tuple[type, str, object]] = _state.container([], _state.AT_EXIT)


class Wrapper:
    """Passes for a compiled function in `isinstance`, `==`, `repr`, `inspect` and pickle.

    `place` is the module and the qualified name at which it is found.
    """

    def __init__(self, place: tuple[str, str], stock: Any, around: Around) -> None:
        self.place, self.__wrapped__, self._around = place, stock, around
        self.__module__ = getattr(stock, "__module__", None) or place[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return self.__wrapped__.__doc__  # PySide6 warns if this is read during its import.

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


class MethodWrapper(Wrapper):
    """The same for a compiled method, which binds `self`."""

    __doc__ = vars(Wrapper)["__doc__"]

    def __get__(self, instance: object, _owner: object = None) -> object:
        return self if instance is None else MethodType(self, instance)


def wrap_globals(functions: Iterable[tuple[str, str, Around]], *, has_aliases: bool = True) -> None:
    """Wrap compiled functions, each given by its module and name, unless they are wrapped already.

    With `has_aliases`, other modules may have imported them, and get the wrappers too.
    """
    wrappers = {}
    for module, name, around in functions:
        namespace = layout.namespace_of(sys.modules.get(module))
        stock = namespace.get(name)
        if stock is not None and type(stock) is not Wrapper:
            namespace[name] = wrappers[id(stock)] = Wrapper((module, name), stock, around)
    if wrappers and has_aliases:
        for namespace, name, stock in _globals_where(id, wrappers):
            namespace[name] = wrappers[id(stock)]


def _globals_where(
    key: Callable[[Any], object], wanted: Any
) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Yield the globals, other than our own, for whose values `key` gives something in `wanted`."""
    for module_name, module in sys.modules.copy().items():
        if not str(module_name).startswith("spawnsafe."):
            namespace = layout.namespace_of(module)
            present = namespace.copy()
            for name in compress(present, map(wanted.__contains__, map(key, present.values()))):
                yield namespace, name, present[name]


def set_in_class(cls: type, name: str, wrapper: object) -> None:
    """Put a wrapper in a class, even in an immutable one."""
    before = layout.class_dict(cls).get(name, _ABSENT)
    _assign(cls, name, wrapper)
    _in_classes.append((cls, name, before))


def _assign(cls: type, name: str, value: object) -> None:
    try:
        delattr(cls, name) if value is _ABSENT else setattr(cls, name, value)
    except (TypeError, AttributeError):  # The class is immutable. The latter is SWIG's error.
        members = layout.proxied_mapping(layout.class_dict(cls))
        if name.startswith("__") and type(members.get(name)) is not FunctionType:
            from .struct_access import made_mutable

            with made_mutable(cls):  # Only `setattr` points a slot in C at a method in Python.
                setattr(cls, name, value)
        else:
            members.pop(name) if value is _ABSENT else members.update({name: value})
            layout.forget_lookups(cls)


def like(stock: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `functools.wraps`, and for `inspect.getfullargspec` too, which ignores `__wrapped__`."""
    import inspect

    def decorate(wrapper: Any) -> Any:
        functools.update_wrapper(wrapper, stock)
        if inspect.isfunction(stock) and not hasattr(stock, "__wrapped__"):
            # From Python 3.14 annotations are evaluated on demand, and may name what is not there.
            lazily = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}  # FORWARDREF.
            wrapper.__signature__ = inspect.signature(stock, **lazily)  # type: ignore[arg-type,unused-ignore]
        return wrapper

    return decorate


def called_by_program(stock: Any) -> Any:
    """Return a compiled function whose warnings name the line that has called its `Wrapper`.

    Such a warning names the innermost frame, so this adds one with that file, line and globals.
    """
    caller = sys._getframe(3)  # Past an `Around`, and `Wrapper.__call__`.
    place: Any = {"co_filename": caller.f_code.co_filename, "co_firstlineno": caller.f_lineno}
    return functools.partial(FunctionType(_CALL.replace(**place), caller.f_globals), stock)


def remove_all() -> None:
    """Put back every function that has been wrapped, in each module that has imported it too."""
    while _in_classes:
        _assign(*_in_classes.pop())
    for namespace, name, wrapper in _globals_where(lambda value: id(type(value)), {id(Wrapper)}):
        namespace[name] = wrapper.__wrapped__
