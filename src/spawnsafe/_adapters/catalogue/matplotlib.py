"""matplotlib: rcParams, read through `dict` since asking for the backend would choose one."""

from __future__ import annotations

import sys
from typing import Any

from ..._compat.interpreter import no_warnings
from ..._libraries.paths import deny
from ..registry import BY_ADAPTER, Undo, register


def _capture_matplotlib() -> dict[str, Any]:
    matplotlib = sys.modules["matplotlib"]
    current, original = dict.items(matplotlib.rcParams), dict(dict.items(matplotlib.rcParamsOrig))
    changed = {name: value for name, value in current if repr(value) != repr(original.get(name))}
    backend = dict(current)["backend"]
    changed.pop("backend", None)
    if isinstance(backend, str) and "inline" not in backend:  # A worker has no notebook to draw in.
        changed["backend"] = backend
    return changed


def _restore_matplotlib(changed: dict[str, Any]) -> None:
    with no_warnings():
        sys.modules["matplotlib"].rcParams.update(changed)


def _make_undo_for_matplotlib() -> Undo:
    settings = sys.modules["matplotlib"].rcParams
    before = dict(dict.items(settings))
    return lambda: dict.update(settings, before)


register(
    "matplotlib", _capture_matplotlib, _restore_matplotlib, make_undo=_make_undo_for_matplotlib
)
deny(BY_ADAPTER, "matplotlib", "rcParams")
deny(
    "It caches loaded files, which a worker loads on demand.",
    "matplotlib.font_manager",
    "_get_font",
)
