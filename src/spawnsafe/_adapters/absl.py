"""absl: the flags that the program has defined, and the values that all were given."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._compat import imports
from .._inspect.ownership import is_user_module
from .registry import register

_STATE = ("_value", "present", "using_default_value", "default", "default_unparsed")


def _registry() -> dict[str, Any]:
    registry: dict[str, Any] = vars(sys.modules["absl.flags"].FLAGS)
    return registry


def _capture() -> tuple[Any, ...]:
    """A library defines its flags again as it is imported, and would fail if they were there."""
    registry = _registry()
    by_module = registry["__flags_by_module"]
    libraries = {m: by_module[m] for m in by_module if m in sys.modules and not is_user_module(m)}
    theirs = {id(flag) for flags in libraries.values() for flag in flags}
    changed = [
        (module, flag.name, flag.value, {k: v for k, v in vars(flag).items() if k in _STATE})
        for module, flags in libraries.items()
        for flag in flags
        if flag.present or flag.value != flag.default
    ]
    own = {name: flag for name, flag in registry["__flags"].items() if id(flag) not in theirs}
    own_by_module = {m: flags for m, flags in by_module.items() if m not in libraries}
    return registry["__flags_parsed"], own, own_by_module, changed


def _restore(state: tuple[Any, ...]) -> None:
    registry = _registry()
    registry["__flags_parsed"], own, own_by_module, changed = state
    registry["__flags"].update(own)
    registry["__flags_by_module"].update(own_by_module)
    for module, *setting in changed:
        imports.when_imported(module, functools.partial(_set, *setting))


def _set(name: str, value: object, state: dict[str, Any]) -> None:
    flag = _registry()["__flags"].get(name)
    if flag is not None:
        flag.value = value  # Those of absl.logging act as they are set.
        vars(flag).update(state)


def _mark() -> Callable[[], None]:
    registry = _registry()
    was_parsed = registry["__flags_parsed"]
    before = {k: (flag.value, vars(flag).copy()) for k, flag in registry["__flags"].items()}

    def undo() -> None:
        _, own, own_by_module, changed = _capture()
        registry["__flags_parsed"] = was_parsed
        for name in own.keys() - before.keys():
            del registry["__flags"][name]
        for module in own_by_module:
            del registry["__flags_by_module"][module]
        for _, name, *_ in changed:
            default = registry["__flags"][name].default
            _set(name, *before.get(name, (default, {"present": 0, "using_default_value": True})))

    return undo


register("absl.flags", _capture, _restore, _mark)
