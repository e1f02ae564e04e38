"""Finds, in a worker, its own counterparts of things that no plain name leads to."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from .._cpython import layout
from .._records import NamedTuple
from . import names
from .tombstone import Tombstone, load_failure

if TYPE_CHECKING:
    from .._libraries.paths import Path


class SharedContainer(NamedTuple):
    """A library's dict, list or set that the program's data holds."""

    path: Path
    kind: type
    contents: Any  # A copy, if they are plain and the worker's own may differ. Otherwise None.

    def counterpart(self) -> object:
        """Return this process's container."""
        try:
            found: Any = follow(self.path, self.kind.__name__)
        except Exception as error:
            if self.contents is not None:
                return self.contents
            return Tombstone(load_failure(f"a {self.kind.__name__} of {self.path[0]}'s", error))
        if self.contents is not None and found != self.contents:
            found.clear()
            (found.extend if self.kind is list else found.update)(self.contents)
        return found


def follow(path: Path, kind: str) -> object:
    """Return the object at a path in a library, if it is of the kind that the parent has there."""
    from .._libraries import paths

    found = paths.follow(path)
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
