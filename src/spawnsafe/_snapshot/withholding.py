"""Decides which of the libraries' changed globals cannot travel, and says why."""

from __future__ import annotations

import _socket
import contextlib
import functools
import io
import pickle
import sys
from importlib.machinery import ExtensionFileLoader
from types import FunctionType, ModuleType
from typing import Any

from .._cpython import bytecode, layout, mp
from .._cpython.layout import SCALARS
from .._cpython.warning_filters import no_warnings
from .._libraries import baseline, compiled_state, paths, storage
from .._libraries.classification import functions_in, home_of, is_definition, is_users
from .._libraries.packages import package_of
from .._libraries.recorded_calls import Setter
from .._ownership import namespace_of
from .._pickling.cargo import Cargo
from .._pickling.pickler import Reducer
from .._pickling.recipes import Call
from .._pickling.survey import Survey
from . import choices
from .library_changes import ChangedGlobal, Difference

_SOCKET = "It holds an open socket, which a worker must not share with its parent."
_NO_PATH = "No path leads to the part that has changed: it is in a set, or under a key like `id()`."
_UNREADABLE = "It is compiled, and will not give up its state."
_FLAG = "It says that compiled code has been set up, which in a new process would be untrue."


def causes(changed: list[ChangedGlobal], survey: Survey) -> dict[str, str]:
    """Return by name the globals that stay behind, each with the cause."""
    found = {}
    for one in changed:
        if any(paths.path_of(difference.entry.obj) is None for difference in one.differences):
            found[one.name] = _NO_PATH
        elif not one.is_kept and (cause := next(filter(None, map(unsafe, one.differences)), None)):
            found[one.name] = cause
    doubtful = [one for one in changed if not one.is_kept and one.name not in found]
    if obstacle_in([[d.edit for d in one.differences] for one in doubtful], survey):
        for one in doubtful:
            if cause := obstacle_in([difference.edit for difference in one.differences], survey):
                found[one.name] = cause
    for one in doubtful:
        if one.name not in found and (other := _vouches_for(one, found)):
            found[one.name] = f"It says that {other} has been set up, and that stays behind."
    return found


def is_harmless(changed: ChangedGlobal) -> bool:
    """Whether a global that stays behind is as good as it would be after a fork."""
    return _is_reset_after_fork(changed) or _is_only_handles(changed)


def _is_reset_after_fork(changed: ChangedGlobal) -> bool:
    """Whether its module has given `os.register_at_fork` a function that names it."""
    name = changed.name.removeprefix(f"{changed.module}.")
    own = (hook for _, hook in choices.library_fork_hooks if type(hook) is FunctionType)
    return any(home_of(h) == changed.module and name in bytecode.names(h.__code__) for h in own)


def _is_only_handles(changed: ChangedGlobal) -> bool:
    """Whether all that is new is C libraries and their functions, which a worker loads in turn."""
    ctypes: Any = sys.modules.get("ctypes")
    edits = [difference.edit for difference in changed.differences]
    if ctypes is None or any(edit.deleted or edit.items is not None for edit in edits):
        return False
    kinds = (type(value) for edit in edits for _, value in edit.assigned)
    return all(issubclass(kind, (ctypes.CDLL, ctypes._CFuncPtr)) for kind in kinds)


def unsafe(difference: Difference) -> str | None:
    """Return why a difference must not simply be made, or undone, in another process."""
    entry, edit = difference
    is_compiled = entry.storage is compiled_state.COMPILED_PARTS or not entry.storage.leads_on
    if is_compiled and any(value is storage.Empty for _, value in edit.assigned):
        return _UNREADABLE
    for flag in _raised_flags(difference):
        if any(map(_calls_compiled_code, _writers(entry, flag))):
            return _FLAG
    return None


def _raised_flags(difference: Difference) -> list[str]:
    """Return the attributes that have gone from False or None to True."""
    entry, edit = difference
    if not isinstance(entry.storage, storage.Entries) or entry.storage.form != ".{}":
        return []
    raised = [key for key, value in edit.assigned if value is True]
    before = dict(zip(*entry.recorded, strict=False)) if raised else {}
    return [key for key in raised if before.get(key) is None or before.get(key) is False]


def _writers(entry: baseline.Entry, name: str) -> list[FunctionType]:
    """Return the library's functions that assign a global or an attribute."""
    if entry.storage is storage.GLOBALS:
        naming = (f for f in functions_in(entry.obj) if name in bytecode.names(f.__code__))
        return [function for function in naming if name in bytecode.rebound(function.__code__)]
    cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
    methods = (f for base in cls.__mro__ for f in functions_in(layout.class_dict(base)))
    naming = (f for f in methods if name in bytecode.names(f.__code__) and f.__name__ != "__init__")
    return [f for f in naming if name in bytecode.assigned_attributes(f.__code__)]


@functools.cache
def _calls_compiled_code(function: FunctionType) -> bool:
    """Whether a function, or one that it names, names its package's compiled code or ctypes'."""
    package = package_of(home_of(function))
    pending, seen = [function], {function}
    for one in pending if package else ():
        named, namespace = bytecode.names(one.__code__), one.__globals__
        values = [namespace[name] for name in named if name in namespace]
        values += (sys.modules.get(f"{namespace.get('__package__')}.{name}") for name in named)
        values += map(sys.modules.get, named)
        for module in [value for value in values if issubclass(type(value), ModuleType)]:
            values += (namespace_of(module)[name] for name in named & namespace_of(module).keys())
        if any(_is_compiled(value, package) for value in values):
            return True
        functions = {value for value in values if type(value) is FunctionType} - seen
        seen |= functions
        pending += (new for new in functions if package_of(home_of(new)) == package)
    return False


def _is_compiled(value: Any, package: str) -> bool:
    """A recorded setter does not count, since the worker repeats its calls."""
    if type(value) is Setter or value is None:
        return False
    if home_of(value).startswith(("ctypes", "_cffi_backend")) and not is_definition(value):
        return True
    if not callable(value) or type(value) is FunctionType or not layout.is_native(type(value)):
        return False
    home = str(getattr(value, "__module__", None) or "")
    loader = namespace_of(sys.modules.get(home)).get("__loader__")
    is_own = package_of(home).lstrip("_").startswith(package)
    return is_own and isinstance(loader, ExtensionFileLoader)


def _vouches_for(changed: ChangedGlobal, withheld: dict[str, str]) -> str | None:
    """Return a withheld global that is named by a function which raises this one, a flag."""
    for difference in changed.differences if withheld else ():
        for flag in _raised_flags(difference):
            for function in _writers(difference.entry, flag):
                named = (f"{changed.module}.{name}" for name in bytecode.names(function.__code__))
                if other := next(filter(withheld.__contains__, named), None):
                    return other
    return None


def obstacle_in(value: object, survey: Survey) -> str | None:
    """Pickle a value on trial, and return why a part of it would stay behind, if one would.

    The user's objects are not entered. As anywhere else, a part of one raises when it is used.
    """
    cargo = Cargo(concurrent=True)
    leaves, sockets = cargo.leaves, []

    def reference(obj: Any) -> int | None:
        kind = type(obj)
        if id(kind) in SCALARS or kind is tuple or kind is Call:
            return None
        if issubclass(kind, _socket.socket) and obj.fileno() >= 0:
            sockets.append(obj)
        is_elsewhere = obj is cargo or survey.note_if_shared(obj) or survey.is_libraries(obj)
        return 0 if is_elsewhere or (kind not in (list, dict) and is_users(obj)) else None

    with contextlib.closing(Reducer(cargo, survey)) as reducer, mp.spawning(cargo):
        body = {"reducer_override": staticmethod(reducer), "persistent_id": staticmethod(reference)}
        pickler = type("Pickler", (pickle.Pickler,), body)(io.BytesIO(), 5, buffer_callback=_drop)
        try:
            with no_warnings():
                pickler.dump(value)
        except RecursionError:  # The snapshot has a pickler for deep graphs.
            pass
        except Exception as error:
            return f"Pickling it raised {type(error).__name__}: {error}"
    lost = (leaf.obstacle.cause.replace("It is ", "It holds ", 1) for leaf in leaves)
    return _SOCKET if sockets else next(lost, None)


def _drop(_buffer: object) -> None:
    """Take a buffer out of band, so that it is not copied."""
