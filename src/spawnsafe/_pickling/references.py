"""Finds, in a worker, its own counterparts of things that no plain name leads to."""

from __future__ import annotations

import contextlib
from typing import Any

from .._cpython import layout
from .._libraries import places
from . import names


def follow(path: places.Path, kind: str) -> object:
    """Return the object at a path in a library, if it is of the kind that the parent has there."""
    found = places.follow(path)
    if names.name_of(type(found))[1] != kind:
        raise TypeError(f"a fresh import has {names.describe(type(found))} there")
    return found


def native_class(base: type, module: str, qualified: str) -> type:
    """Find a class written in C that its module does not offer, or that has been patched away."""
    with contextlib.suppress(ImportError):
        names.load_module(module)
    (found,) = (
        cls
        for cls in layout.subclasses(base)
        if names.name_of(cls) == (module, qualified) and layout.is_native(cls)
    )
    return found


def bind(owner: Any, name: str) -> object:
    """Return a built-in method, even if a subclass or the instance has shadowed it."""
    if not isinstance(owner, type):
        for base in type(owner).__mro__:
            if layout.is_native(base) and name in vars(base):
                return vars(base)[name].__get__(owner, type(owner))
    elif name != "__new__" and name not in dir(owner):
        return vars(type)[name].__get__(owner)
    return getattr(owner, name)
