"""Finds IPython's shell and a kernel's streams, without importing either."""

from __future__ import annotations

import sys
from typing import Any

from .._ownership import module_name_of, namespace_of
from . import layout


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
