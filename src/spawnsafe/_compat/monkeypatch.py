"""Replaces attributes of other modules, and records how `uninstall()` puts them back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _state

_ABSENT = object()

_undo: list[Callable[[], object]] = _state.own([])


def replace(owner: Any, name: str, value: object) -> None:
    """Set an attribute, or a dict's item, and remember how to put back what was there."""
    is_dict = type(owner) is dict
    before = (
        (owner if is_dict else vars(owner)).get(name, _ABSENT)
        if name != "__code__"
        else owner.__code__
    )
    assign, delete = (dict.__setitem__, dict.__delitem__) if is_dict else (setattr, delattr)
    assign(owner, name, value)
    if before is _ABSENT:
        _undo.append(lambda: delete(owner, name))
    else:
        _undo.append(lambda: assign(owner, name, before))


def on_undo(callback: Callable[[], object]) -> None:
    """Have something else undone with the patches."""
    _undo.append(callback)


def undo_all() -> None:
    """Put everything back."""
    while _undo:
        _undo.pop()()
