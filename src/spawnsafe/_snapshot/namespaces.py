"""Makes the user's modules in a worker, empty, for the snapshot to fill."""

from __future__ import annotations

import sys
from types import ModuleType

from .. import _lifetime
from .._ownership import namespace_of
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


def add_entries(entries: dict[str, object]) -> None:
    """Put in `sys.modules` what the program has put there by hand: aliases, mocks and None."""
    sys.modules.update(entries)  # type: ignore[arg-type]
