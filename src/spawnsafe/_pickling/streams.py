"""Tells the standard streams, of which a worker has its own, from those that must be carried."""

from __future__ import annotations

import sys

from .._libraries.packages import is_process_local, package_of
from .._ownership import is_user_class, module_name_of

relayed: set[str] = set()  # The streams for which workers get a pipe to a notebook's cell.


def standard_streams() -> dict[int, str]:
    """Map the standard streams to the names by which a worker finds its own."""
    found = {}
    for name in ("stdin", "stdout", "stderr"):
        original, current = getattr(sys, f"__{name}__"), getattr(sys, name)
        if not is_redirection(current):
            found[id(current)] = f"__{name}__"
        found[id(original)] = f"__{name}__"
        found[id(getattr(original, "buffer", None))] = f"__{name}__.buffer"
    found.pop(id(None), None)
    return found


def is_redirection(stream: object) -> bool:
    """Whether a stream is the program's doing, and not that of a notebook, IDE or test runner."""
    kind = type(stream)
    return is_user_class(kind) or module_name_of(kind) in ("_io", "codecs", "tempfile")


def wrappers() -> dict[str, object]:
    """Return by name the output streams that a library, and no tool, has replaced."""
    homes = {name: module_name_of(type(getattr(sys, name))) for name in ("stdout", "stderr")}
    return {
        name: getattr(sys, name)
        for name, home in homes.items()
        if package_of(home)
        and not is_process_local(home)
        and not is_redirection(getattr(sys, name))
    }
