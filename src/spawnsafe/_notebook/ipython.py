"""The globals that IPython puts among the user's."""

from __future__ import annotations

import io
import re
import sys
from types import FunctionType
from typing import Any

from .._compat import layout
from .._compat.layout import module_name_of, namespace_of
from .._pickling.placeholder import Obstacle

# SECTION: Finds IPython's shell and a kernel's streams, without importing either.


def shell() -> Any:
    """Return the shell that is running in this process, or None."""
    module = namespace_of(sys.modules.get("IPython.core.interactiveshell"))
    return getattr(module.get("InteractiveShell"), "_instance", None)


def shell_of(namespace: dict[str, Any]) -> Any:
    """Return the shell whose cells have these globals, or None."""
    found = shell() if "_ih" in namespace else None
    return found if found is not None and found.user_ns.get("_ih") is namespace["_ih"] else None


def is_cell_stream(stream: object) -> bool:
    """Whether what is written to a stream is shown in a cell."""
    bases = layout.class_field(type(stream), "__mro__")
    return any(
        (module_name_of(base), base.__name__) == ("ipykernel.iostream", "OutStream")
        for base in bases
    )


CAUSE = "It belongs to the interactive shell, which is never sent to a worker."
REMEDY = "Keep the value that the worker needs in a variable of your own."
_NAMES = re.compile(r"In|Out|exit|quit|get_ipython|_+|_i+|_i?\d+|_[iod]h")


def obstacle_for_global(namespace: dict[str, Any], name: str) -> Obstacle | None:
    """Return why a global stays behind, if it is the shell's or another name for its history."""
    shell, held = shell_of(namespace), namespace[name]
    if shell is None:
        return None
    is_its_own = _NAMES.fullmatch(name) and shell.user_ns_hidden.get(name, shell) is held
    is_alias = any(held is part for part in (shell, namespace["_ih"], namespace.get("_oh", shell)))
    return Obstacle(CAUSE, REMEDY, name) if is_its_own or is_alias else None


def value_to_send(namespace: dict[str, Any], name: str) -> object:
    """Return what to send for any other. For IPython's own `open`, a worker would import it."""
    held = namespace[name]
    is_wrapper = name == "open" and type(held) is FunctionType
    return io.open if is_wrapper and held.__code__.co_name == "_modified_open" else held
