"""MuJoCo: an array such as `data.qvel`, or a slice of one, stays a view of its model or data."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from typing import Any

from ..._compat import interpreter
from ..._pickling import buffers
from ..._pickling.recipes import Attachments, Call, attempt

_View = tuple[Call, int, int]  # What loads as one of an owner's arrays, its address and its size.


def _owners() -> list[Any]:
    """Return the live models and data. The collector tracks neither, nor a dict of only those."""
    mujoco = sys.modules["mujoco"]
    parts = gc.get_referents(*gc.get_objects())
    untracked = (
        p for p in interpreter.instances_of_types(parts, (dict, tuple)) if not gc.is_tracked(p)
    )
    parts += gc.get_referents(*untracked)
    owners = interpreter.instances_of_types(parts, (mujoco.MjModel, mujoco.MjData))
    return list({id(owner): owner for owner in owners}.values())


def _views_of(owner: Any, loaded: object) -> Iterator[_View]:
    for name in (name for name in dir(owner) if name[0] != "_"):
        value = getattr(owner, name)
        if type(value) is sys.modules["numpy"].ndarray and value.size and value.flags.forc:
            address = value.__array_interface__["data"][0]
            yield Call(attempt, f"MuJoCo's {name}", getattr, (loaded, name)), address, value.nbytes
        elif name == "opt":
            yield from _views_of(value, Call(attempt, "MuJoCo's options", getattr, (loaded, name)))


def _find_lender(attachments: Attachments, address: int, size: int) -> tuple[Call, int] | None:
    if "mujoco" not in attachments.notes:
        attachments.notes["mujoco"] = [v for owner in _owners() for v in _views_of(owner, owner)]
    views: list[_View] = attachments.notes["mujoco"]
    return next(((c, at) for c, at, n in views if at <= address <= at + n - size), None)


buffers.CAPSULE_LENDERS.append(_find_lender)
