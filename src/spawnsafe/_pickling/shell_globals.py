"""The globals that IPython puts among the user's."""

from __future__ import annotations

import io
import re
from types import FunctionType
from typing import Any

from .._cpython import notebook
from .tombstone import Obstacle

CAUSE = "It belongs to the interactive shell, which is never sent to a worker."
REMEDY = "Keep the value that the worker needs in a variable of your own."
_NAMES = re.compile(r"In|Out|exit|quit|get_ipython|_+|_i+|_i?\d+|_[iod]h")


def obstacle(namespace: dict[str, Any], name: str) -> Obstacle | None:
    """Return why a global stays behind, if it is the shell's or another name for its history."""
    shell, held = notebook.shell_of(namespace), namespace[name]
    if shell is None:
        return None
    is_its_own = _NAMES.fullmatch(name) and shell.user_ns_hidden.get(name, shell) is held
    is_alias = any(held is part for part in (shell, namespace["_ih"], namespace.get("_oh", shell)))
    return Obstacle(CAUSE, REMEDY, name) if is_its_own or is_alias else None


def value(namespace: dict[str, Any], name: str) -> object:
    """Return what to send for any other. For IPython's own `open`, a worker would import it."""
    held = namespace[name]
    is_wrapper = name == "open" and type(held) is FunctionType
    return io.open if is_wrapper and held.__code__.co_name == "_modified_open" else held
