"""Records the calls of compiled setters, such as `numexpr.set_num_threads`, for workers to repeat.

What such a call stores in C cannot be read back. So as a compiled module is imported, `importing`
has each function with a setter's name wrapped in a `Setter`. A snapshot carries the `calls`. State
that a function with any other name keeps in C goes unseen.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from .. import _state
from .._compat import layout
from .._compat.records import NamedTuple
from .._inspect.ownership import is_definition, is_process_local, package_of
from .storage import identity

_REGISTERING = ("register", "unregister")
_SEEDING = ("seed", "srand")
_SETTING = ("set", "enable", "disable", "use", "redirect", "install", "configure")
# These packages ("" is the standard library) call their setters in inner loops, or would not take a
# wrapper for the original function object. Adapters read their settings instead.
_NEVER_WRAPPED = {"", "torch", "numpy"}


class RecordedCall(NamedTuple):
    module: str
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def is_seeding(self) -> bool:
        return "seed" in self.name.lower() or "srand" in self.name

    def repeat(self) -> None:
        getattr(importlib.import_module(self.module), self.name)(*self.args, **self.kwargs)


# In the order of their last occurrence. A later call replaces one that set the same thing.
calls: dict[object, RecordedCall] = _state.container({}, _state.AT_EXIT)


class Setter:
    """Wraps a compiled function, and records its calls, except in an import (`skip()` is true)."""

    def __init__(self, module: str, name: str, function: Any, skip: Callable[[], bool]) -> None:
        self._place = (module, name)
        self._skip = skip
        self.__wrapped__ = function
        self.__module__ = getattr(function, "__module__", None) or module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        if not self._skip() and _sets_process_state(args, result):
            module, name = self._place
            key = (self._place, *map(identity, _what_is_set(name, args)), *kwargs)
            calls.pop(key, None)
            calls[key] = RecordedCall(module, name, args, kwargs)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return self.__wrapped__.__doc__  # PySide6 warns if this is read during its import.

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


def _sets_process_state(args: tuple[Any, ...], result: object) -> bool:
    """Tell `set_level("x", 2)` from `set_row(matrix, 2)`, and from `c = set_union(a, b)`."""
    if not _is_simple(result):
        return False
    return len(args) < 2 or _is_simple(args[0]) or layout.native_base(type(args[0])) is object


def _is_simple(value: object) -> bool:
    return id(type(value)) in layout.SCALARS or is_definition(value)


def _what_is_set(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the arguments that select a setting, such as "x" in `set_level("x", 2)`."""
    if _verb_of(name) in _REGISTERING:
        return args
    # A leading float is taken for a part of the value, as in `set_range(0.5, 2.0)`.
    return args[:-1] if args[1:] and type(args[0]) is not float else ()


@functools.cache
def _verb_of(name: str) -> str | None:
    """Return the verb among the first two words of a name: "set" for `mj_setOption`."""
    words = "".join(f"_{c.lower()}" if c.isupper() else c for c in name).strip("_").split("_")
    return next((word for word in words[:2] if word in (*_REGISTERING, *_SEEDING, *_SETTING)), None)


def _is_setter(name: str, value: object) -> bool:
    # Cython and each binding generator have a type of their own for functions.
    is_function = "_func" in type(value).__name__ or "function" in type(value).__name__
    is_function &= callable(value) and not is_definition(value)
    return is_function and not name.startswith(("__", "_unpickle")) and _verb_of(name) is not None


def wrap_setters(spec: ModuleSpec, skip: Callable[[], bool]) -> None:
    """Wrap the setters of a module that has just been loaded, if it is compiled."""
    if not isinstance(spec.loader, ExtensionFileLoader) or is_process_local(spec.name):
        return
    if package_of(spec.name) not in _NEVER_WRAPPED:
        namespace = layout.namespace_of(sys.modules.get(spec.name))
        for name, value in list(namespace.items()):
            if _is_setter(name, value):
                namespace[name] = Setter(spec.name, name, value, skip)
