"""Makes the user's modules in a worker, empty, for the snapshot to fill."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from .. import _lifetime
from .._libraries.index import is_users
from .._ownership import module_name_of, namespace_of
from .preface import Shell


def make(shells: list[Shell]) -> list[object]:
    """Put empty modules in `sys.modules`, and return each with its globals."""
    made: list[object] = []
    builtins = sys.modules["builtins"]
    for names, fields in shells:
        module = sys.modules.get(names[0])
        before = namespace_of(module)
        if not before or before.get("__file__") != fields.get("__file__"):
            module = sys.modules["__main__"] if names[0] == "__main__" else ModuleType(names[0])
        namespace = namespace_of(module)
        _lifetime.kept.append(namespace.copy())  # Nothing that it held may be finalised.
        namespace.clear()
        namespace.update(
            fields, __builtins__=builtins if names[0] == "__main__" else vars(builtins)
        )
        sys.modules.update(dict.fromkeys(names, module))  # type: ignore[arg-type]
        made += (module, namespace)
    return made


def stand_ins() -> dict[str, Any]:
    """Return the entries of `sys.modules` that are objects which the program has put there."""
    entries = sys.modules.copy().items()
    return {k: v for k, v in entries if type(v) is not ModuleType and _is_stand_in(v)}


def _is_stand_in(entry: object) -> bool:
    if issubclass(type(entry), ModuleType):
        return False
    return (
        entry is None
        or is_users(entry)
        or module_name_of(type(entry)) in ("unittest.mock", "types")
    )


def add_stand_ins(entries: dict[str, Any]) -> None:
    """Put such objects in `sys.modules`."""
    sys.modules.update(entries)
