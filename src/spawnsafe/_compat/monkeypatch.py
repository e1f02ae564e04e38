"""Applies the patches of `install()` and of reports, and records how `uninstall()` undoes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _state

_ABSENT = object()
_undo: list[Callable[[], object]] = _state.container([])


def replace(owner: Any, name: str, value: object) -> None:
    """Set an attribute, or a dict's item, and remember how to put back what was there."""
    is_dict = type(owner) is dict
    namespace = owner if is_dict else vars(owner)
    before = owner.__code__ if name == "__code__" else namespace.get(name, _ABSENT)
    assign, delete = (dict.__setitem__, dict.__delitem__) if is_dict else (setattr, delattr)
    assign(owner, name, value)
    if before is _ABSENT:
        _undo.append(lambda: delete(owner, name))
    else:
        _undo.append(lambda: assign(owner, name, before))


def on_undo(callback: Callable[[], object]) -> None:
    """Have `undo_all` call a function too."""
    _undo.append(callback)


def undo_all() -> None:
    """Undo every replacement, the latest first."""
    while _undo:
        _undo.pop()()
