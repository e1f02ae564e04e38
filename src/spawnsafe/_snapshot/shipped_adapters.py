"""Calls, in the parent, the functions by which libraries tell spawnsafe about themselves.

Such a function is an entry point in the group `spawnsafe.adapters`, under the name of a module. It
is called once, before the first snapshot that finds the module imported.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
from typing import Any

from .. import _state
from .._adapters.registry import is_imported
from .._pickling.placeholder import error_summary
from .reporting import Loss, warn_of_losses

GROUP = "spawnsafe.adapters"
_called: set[tuple[str, str]] = _state.container(set(), _state.AT_SNAPSHOT_END)
_failures: list[Loss] = _state.container([], _state.AT_SNAPSHOT_END)


def load() -> None:
    for folder in [entry for entry in sys.path if type(entry) is str]:
        for point in _entry_points_in(folder):
            if (point.name, point.value) not in _called and is_imported(point.name):
                _called.add((point.name, point.value))
                try:
                    point.load()()
                except Exception as error:
                    cause = f"Its own adapter, {point.value}, raised {error_summary(error)}"
                    outcome = "may have state that workers do not get."
                    _failures.append(Loss(point.name, outcome, cause, "Report that to its makers."))
    warn_of_losses(_failures)


@functools.cache
def _entry_points_in(folder: str) -> list[Any]:
    """`importlib.metadata` alone would read every package's, which is slow."""
    found: list[Any] = []
    with contextlib.suppress(OSError):
        for name in (name for name in os.listdir(folder) if name.endswith(".dist-info")):
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError), io.FileIO(f"{path}/entry_points.txt") as file:
                if GROUP.encode() in file.readall():
                    from importlib.metadata import Distribution

                    found += (p for p in Distribution.at(path).entry_points if p.group == GROUP)
    return found
