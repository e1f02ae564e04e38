"""absl: the flags that the program has defined, and the values of all flags."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..._compat import imports
from ..._inspect.ownership import is_user_module
from ..._libraries.paths import deny
from ..registry import Undo, register

_FLAG_FIELDS = ("_value", "present", "using_default_value", "default", "default_unparsed")


def _flag_registry() -> Any:
    return vars(sys.modules["absl.flags"].FLAGS)


def _capture_absl() -> tuple[Any, ...]:
    """Read the flags. For a library's, take only the values: its import defines them again."""
    registry = _flag_registry()
    by_module = registry["__flags_by_module"]
    libraries = {m: by_module[m] for m in by_module if m in sys.modules and not is_user_module(m)}
    library_ids = {id(flag) for flags in libraries.values() for flag in flags}
    changed = [
        (module, flag.name, flag.value, {k: v for k, v in vars(flag).items() if k in _FLAG_FIELDS})
        for module, flags in libraries.items()
        for flag in flags
        if flag.present or flag.value != flag.default
    ]
    user_flags = {k: flag for k, flag in registry["__flags"].items() if id(flag) not in library_ids}
    user_flags_by_module = {m: flags for m, flags in by_module.items() if m not in libraries}
    return registry["__flags_parsed"], user_flags, user_flags_by_module, changed


def _restore_absl(state: tuple[Any, ...]) -> None:
    registry = _flag_registry()
    registry["__flags_parsed"], user_flags, user_flags_by_module, changed = state
    registry["__flags"].update(user_flags)
    registry["__flags_by_module"].update(user_flags_by_module)
    for module, name, value, fields in changed:
        imports.when_imported(module, functools.partial(_set_flag, name, value, fields))


def _set_flag(name: str, value: object, fields: dict[str, Any]) -> None:
    flag = _flag_registry()["__flags"].get(name)
    if flag is not None:
        flag.value = value  # The flags of absl.logging take effect in this property's setter.
        vars(flag).update(fields)


def _make_undo_for_absl() -> Undo:
    registry = _flag_registry()
    was_parsed = registry["__flags_parsed"]
    before = {k: (flag.value, vars(flag).copy()) for k, flag in registry["__flags"].items()}

    def undo() -> None:
        _, user_flags, user_flags_by_module, changed = _capture_absl()
        registry["__flags_parsed"] = was_parsed
        for name in user_flags.keys() - before.keys():
            del registry["__flags"][name]
        for module in user_flags_by_module:
            del registry["__flags_by_module"][module]
        for _, name, *_ in changed:
            unset = (registry["__flags"][name].default, {"present": 0, "using_default_value": True})
            _set_flag(name, *before.get(name, unset))

    return undo


register("absl.flags", _capture_absl, _restore_absl, make_undo=_make_undo_for_absl)
deny("Its keys are the parent's addresses.", "absl.flags._flagvalues", "FLAGS.__flags_by_module_id")
