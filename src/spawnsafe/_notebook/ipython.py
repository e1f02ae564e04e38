"""Finds IPython's shell, its streams and its globals, without importing IPython.

The parent uses this to notice a notebook, and to keep the shell's objects out of a snapshot.
"""

from __future__ import annotations

import io
import re
import sys
from types import FunctionType
from typing import Any

from .._compat import layout
from .._compat.layout import module_name_of, namespace_of
from .._pickling.placeholder import Obstacle

CAUSE = "It belongs to the interactive shell, which is never sent to a worker."
REMEDY = "Keep the value that the worker needs in a variable of your own."
# The globals that IPython puts among the user's: `In`, `Out`, `_`, `_ii`, `_7`, `_i7`, `_oh`...
_GLOBALS = re.compile(r"In|Out|exit|quit|get_ipython|_+|_i+|_i?\d+|_[iod]h")


def shell() -> Any:
    """Return the shell that is running in this process, or None."""
    module = namespace_of(sys.modules.get("IPython.core.interactiveshell"))
    return getattr(module.get("InteractiveShell"), "_instance", None)


def cell_numbers() -> dict[str, int]:
    """Return each cell's number by the made-up file name of its code, or nothing with no shell."""
    return dict(getattr(getattr(shell(), "compile", None), "_filename_map", {}))


def is_cell_stream(stream: object) -> bool:
    """Whether what is written to a stream is shown in a cell."""
    bases = layout.class_field(type(stream), "__mro__")
    names = ((module_name_of(base), base.__name__) for base in bases)
    return ("ipykernel.iostream", "OutStream") in names


def obstacle_for_global(namespace: dict[str, Any], name: str) -> Obstacle | None:
    """Return why a global stays behind, if it is IPython's, or holds the shell or its history."""
    value = namespace[name]
    running = shell() if "_ih" in namespace else None  # `_ih` is the input history, `_oh` output.
    if running is None or running.user_ns.get("_ih") is not namespace["_ih"]:
        return None  # These are not the globals of the cells.
    # If the user has rebound such a name, `user_ns_hidden` still has IPython's value for it.
    is_ipythons = _GLOBALS.fullmatch(name) and running.user_ns_hidden.get(name, running) is value
    is_alias = any(value is x for x in (running, namespace["_ih"], namespace.get("_oh", running)))
    return Obstacle(CAUSE, REMEDY, name) if is_ipythons or is_alias else None


def value_to_send(namespace: dict[str, Any], name: str) -> object:
    """Return a global's value, or `io.open` for IPython's `open`, which would import IPython."""
    value = namespace[name]
    is_wrapper = name == "open" and type(value) is FunctionType
    return io.open if is_wrapper and value.__code__.co_name == "_modified_open" else value
