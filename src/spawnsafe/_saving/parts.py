"""How a reducer names a part of the stored format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _stored
from .._ownership import MAIN_NAMES, is_user_module
from .._pickling import horizon, names
from .._pickling.recipes import Call

Reduced = tuple[Any, ...]


def part(kind: str, *arguments: object) -> Call:
    """Return the stand-in for what `loading.KINDS[kind]` answers."""
    return Call(_stored.build, _stored.VERSION, kind, *arguments)


def reduced(made: Call, steps: Sequence[Call] = ()) -> Reduced:
    """Steps run once the object exists, so they may refer to it. In a cycle they may run twice."""
    if not steps:
        return made.function, made.args
    return made.function, made.args, tuple(steps), None, None, _stored.finish


def is_importable(module: str) -> bool:
    """Whether another program could import a module, given the same path."""
    if module in MAIN_NAMES or not module:
        return False
    return not is_user_module(module) or horizon.is_importable(module)


def has_name(obj: Any) -> bool:
    """Whether stock pickle's reference to a function or class would lead another program to it."""
    module, qualified = names.name_of(obj)
    return names.look_up(module, qualified) is obj and is_importable(module)
