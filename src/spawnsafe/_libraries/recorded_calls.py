"""Records the calls of compiled setters, such as `numexpr.set_num_threads`, for workers to repeat.

What such a call stores in C cannot be read back. A setter is known by its name and by how it is
called: a function that is missed here keeps state that nothing reveals.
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
from .._compat.layout import SCALARS, namespace_of
from .._compat.records import NamedTuple
from .._inspect.ownership import is_definition, is_process_local, package_of
from .storage import identity

_VERBS = (
    "set",
    "register",
    "unregister",
    "enable",
    "disable",
    "use",
    "seed",
    "srand",
    "redirect",
    "install",
    "configure",
)
# These call their setters in inner loops, or know them by identity. Adapters read their settings.
_READ_BY_ADAPTERS = {"", "torch", "numpy"}


class RecordedCall(NamedTuple):
    module: str
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def repeat(self) -> None:
        """Make the call in this process."""
        getattr(importlib.import_module(self.module), self.name)(*self.args, **self.kwargs)


# In the order of their last occurrence. A later call replaces one that set the same thing.
calls: dict[object, RecordedCall] = _state.own({}, _state.AT_EXIT)


class Setter:
    """Stands in a compiled module for one of its functions."""

    def __init__(self, module: str, name: str, function: Any, skip: Callable[[], bool]) -> None:
        self._place = (module, name)
        self._skip = skip
        self.__wrapped__ = function
        self.__doc__ = function.__doc__
        self.__module__ = getattr(function, "__module__", None) or module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        if not self._skip() and sets_process_state(args, result):
            key = (self._place, *_subject(self._place[1], args), *kwargs)
            calls.pop(key, None)
            calls[key] = RecordedCall(*self._place, args, kwargs)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


def sets_process_state(args: tuple[Any, ...], result: object) -> bool:
    """Tell `set_level("x", 2)` from `set_row(matrix, 2)`, and from `set_union(a, b)`."""

    def is_simple(value: object) -> bool:
        return id(type(value)) in SCALARS or is_definition(value)

    def is_data(value: object) -> bool:
        return not is_simple(value) and layout.native_base(type(value)) is not object

    return is_simple(result) and (len(args) < 2 or not is_data(args[0]))


def _subject(name: str, args: tuple[Any, ...]) -> list[object]:
    if _verb_of(name) in ("register", "unregister"):
        return list(map(identity, args))
    return list(map(identity, args[:-1] if args[1:] and type(args[0]) is not float else ()))


@functools.cache
def _verb_of(name: str) -> str | None:
    words = "".join(f"_{c.lower()}" if c.isupper() else c for c in name).strip("_").split("_")
    return next((word for word in words[:2] if word in _VERBS), None)


def is_setter(name: str, value: object) -> bool:
    """Whether a compiled module's global is a function with a setter's name."""
    is_function = "function" in type(value).__name__ or "_func" in type(value).__name__
    is_function &= callable(value) and not is_definition(value)
    return is_function and not name.startswith(("__", "_unpickle")) and _verb_of(name) is not None


def wrap_setters(spec: ModuleSpec, skip: Callable[[], bool]) -> None:
    """Do so in a module that has just been loaded, if it is compiled. `skip()` exempts a call."""
    if not isinstance(spec.loader, ExtensionFileLoader) or is_process_local(spec.name):
        return
    if package_of(spec.name) not in _READ_BY_ADAPTERS:
        namespace = namespace_of(sys.modules.get(spec.name))
        for name, value in list(namespace.items()):
            if is_setter(name, value):
                namespace[name] = Setter(spec.name, name, value, skip)
