"""Records the calls of compiled setters, such as `numexpr.set_num_threads`, for workers to repeat.

What such a call stores in C cannot be read back. So as a compiled module is imported, `importing`
has each function with a setter's name wrapped. A snapshot carries the `calls`. State that a
function with any other name keeps in C is left to `_snapshot.library_settings`.
"""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from collections.abc import Callable, Container, Iterator
from importlib.machinery import ExtensionFileLoader
from typing import Any

from .. import _state
from .._compat import layout, wrappers
from .._compat.records import NamedTuple
from .._inspect.ownership import is_definition, is_process_local, package_of
from .._known_libraries import NEVER_WRAPPED

REGISTERING = ("register", "unregister")
_SEEDING = ("seed", "srand")
_STARTING = ("init",)  # Whole names. With arguments, such a function sets up only those.
_SETTING = ("set", "enable", "disable", "use", "redirect", "install", "configure")
_MOST_CALLS = 10_000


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


class _Receiver(weakref.ref[Any]):
    """Stands for the object that a call has set something on. The record ends with that object."""


# In the order of their last occurrence. A later call replaces one that set the same thing.
calls: dict[object, RecordedCall] = _state.container({}, _state.AT_EXIT)
# The modules and names of the setters with calls for which `calls` had no room.
unrecorded: set[tuple[str, str]] = _state.container(set())
_watched_from_import: set[str] = _state.container(set())  # Compiled modules.


def calls_to_repeat() -> Iterator[RecordedCall]:
    """Yield the `calls`, with their receivers in place."""
    for call in list(calls.values()):
        if not call.args or type(call.args[0]) is not _Receiver:
            yield call
        elif (receiver := call.args[0]()) is not None:
            yield call._replace(args=(receiver, *call.args[1:]))


def _call_setter(
    module: str, name: str, skip: Callable[[], bool], stock: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Call a compiled function, and record that, except in an import (`skip()` is true)."""
    result = stock(*args, **kwargs)
    if skip() or not _sets_process_state(args, result) or (name in _STARTING and args):
        return result
    selectors = _what_is_set(name, args)
    is_method = bool(args) and _is_swig_method(name, type(args[0]))
    if is_method:
        if args[0].thisown:  # Otherwise it may be a singleton, as QuantLib's `Settings` is.
            return result
        selectors = ()
    key = (module, name, *map(layout.identity, selectors), *kwargs)
    if args[1:] and not is_method and not _is_simple(args[0]) and type(args[0]).__weakrefoffset__:
        args = (_Receiver(args[0], functools.partial(calls.pop, key)), *args[1:])
    if calls.pop(key, None) or len(calls) < _MOST_CALLS:
        calls[key] = RecordedCall(module, name, args, kwargs)
    else:
        unrecorded.add((module, name))
    return result


def _is_swig_method(name: str, cls: type) -> bool:
    """SWIG compiles the method `opt.set_maxeval` as a function, `opt_set_maxeval`."""
    if layout.defining_class(cls, "thisown") is None:
        return False
    return any(name.startswith(f"{base.__name__}_") for base in cls.__mro__)


def _sets_process_state(args: tuple[Any, ...], result: object) -> bool:
    """Tell `set_level("x", 2)` from `set_row(matrix, 2)`, and from `c = set_union(a, b)`."""
    if not _is_simple(result):
        return False
    return len(args) < 2 or _is_simple(args[0]) or layout.native_base(type(args[0])) is object


def _is_simple(value: object) -> bool:
    return id(type(value)) in layout.SCALARS or is_definition(value)


def _what_is_set(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the arguments that select a setting, such as "x" in `set_level("x", 2)`."""
    if verb_of(name) in REGISTERING:
        return args
    # A leading float is taken for a part of the value, as in `set_range(0.5, 2.0)`.
    return args[:-1] if args[1:] and type(args[0]) is not float else ()


@functools.cache
def verb_of(name: str) -> str | None:
    """Return the verb that begins a name, or follows a prefix: "set" for `mj_setOption`."""
    if name in _STARTING:
        return name
    after_prefix = name.strip("_").partition("_")[2]  # As in SWIG's `GlobalOptions_setMaxNumDir`.
    words = [*_words_in(name)[:2], *_words_in(after_prefix)[:1]]
    return next((word for word in words if word in (*REGISTERING, *_SEEDING, *_SETTING)), None)


def _words_in(name: str) -> list[str]:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).strip("_").split("_")


def _is_setter(name: str, value: object) -> bool:
    # Cython and each binding generator have a type of their own for functions.
    is_function = "_func" in type(value).__name__ or "function" in type(value).__name__
    is_function &= callable(value) and not is_definition(value)
    is_function |= type(value) is wrappers.Wrapper
    return is_function and not name.startswith(("__", "_unpickle")) and verb_of(name) is not None


def _setters(module: str) -> list[str]:
    """Return the names of a module's compiled setters, be they wrapped or not."""
    namespace = layout.namespace_of(sys.modules.get(module))
    if not isinstance(namespace.get("__loader__"), ExtensionFileLoader):
        return []
    if package_of(module) in NEVER_WRAPPED or is_process_local(module):
        return []
    return [name for name, value in list(namespace.items()) if _is_setter(name, value)]


def _recorders(module: str, skip: Callable[[], bool]) -> list[tuple[str, str, wrappers.Around]]:
    return [(module, n, functools.partial(_call_setter, module, n, skip)) for n in _setters(module)]


def wrap_setters(module: str, skip: Callable[[], bool]) -> None:
    """Wrap the setters of a module that has just been loaded, if it is compiled."""
    _watched_from_import.add(module)
    wrappers.wrap_globals(_recorders(module, skip), has_aliases=False)


def wrap_loaded_setters(skip: Callable[[], bool]) -> None:
    """Do the same for the modules that were imported before `install()`."""
    wrappers.wrap_globals(one for module in list(sys.modules) for one in _recorders(module, skip))


def setters_watched_late(packages: Container[str]) -> Iterator[tuple[str, str]]:
    """Yield some packages' setters, by module and name, whose only calls may have been missed."""
    recorded = {(call.module, call.name) for call in calls.copy().values()}
    for module in sys.modules.keys() - _watched_from_import:
        if type(module) is str and package_of(module).lstrip("_") in packages:
            yield from {(module, name) for name in _setters(module)} - recorded
