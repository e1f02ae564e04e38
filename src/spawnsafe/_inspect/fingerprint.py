"""Tells quickly whether any of many Python objects has changed, down to the identity of its parts.

The parent and reusable workers use it for cached definitions (see `_snapshot.definition_cache`).
It sees what the garbage collector sees, so it suits no object that keeps other state in C.
"""

from __future__ import annotations

import abc
import gc
from collections.abc import Collection
from itertools import chain
from types import FunctionType
from typing import Any

from .._compat import interpreter, layout, struct_access

_NAME, _QUALIFIED = (vars(type)[field].__get__ for field in ("__name__", "__qualname__"))


class Fingerprint:
    """The parts that some objects have now. It keeps them alive, so that their ids stay theirs."""

    def __init__(self, objects: list[Any], unwatched: Collection[int]) -> None:
        """`unwatched` has the ids of the dicts that are the globals of functions among them."""
        self._objects = objects
        self._unwatched = unwatched
        self._others = [obj for obj in objects if type(obj) is not dict]
        self._classes = [obj for obj in objects if issubclass(type(obj), type)]
        self._abstract = [cls for cls in self._classes if issubclass(type(cls), abc.ABCMeta)]
        self._sequences = interpreter.instances_of_types(objects, [list, set])
        self._dicts = list(chain.from_iterable(map(self._dicts_of, objects)))
        self._rows = list(map(self._row, objects))
        self._stamp = self._take_stamp()

    def is_unchanged(self) -> bool:
        return self._take_stamp() == self._stamp

    def changed_objects(self) -> list[Any]:
        rows = zip(self._objects, self._rows, map(self._row, self._objects), strict=True)
        return [obj for obj, old, new in rows if list(map(id, old)) != list(map(id, new))]

    def _dicts_of(self, obj: Any) -> list[dict[Any, Any]]:
        """Return the dicts that belong to an object. The collector does not show a dict's keys."""
        kind = type(obj)
        if kind is dict:
            return [obj]
        if issubclass(kind, type):
            return [layout.proxied_mapping(layout.class_dict(obj))]
        if kind is FunctionType:
            held = interpreter.instances_of_types(gc.get_referents(obj), [dict])
            return [d for d in held if id(d) not in self._unwatched and d is not obj.__builtins__]
        descriptor = layout.dict_descriptor(kind)
        return [] if descriptor is None else [descriptor.__get__(obj)]

    def _row(self, obj: Any) -> list[Any]:
        row = gc.get_referents(obj)
        for table in self._dicts_of(obj):
            row += (*table, *table.values())
        if issubclass(type(obj), type):
            row += (_NAME(obj), _QUALIFIED(obj))
        if issubclass(type(obj), abc.ABCMeta):
            row += layout.virtual_subclasses(obj)
        return row

    def _take_stamp(self) -> object:
        """Return what `_row` would for all the objects, with the loops in C."""
        filled = list(filter(None, self._dicts))
        parts = gc.get_referents(*self._others)
        parts += chain.from_iterable(filled)
        parts += chain.from_iterable(map(dict.values, filled))
        parts += chain(map(_NAME, self._classes), map(_QUALIFIED, self._classes))
        registered = list(map(layout.virtual_subclasses, self._abstract))
        parts += chain.from_iterable(registered)
        sized = chain(self._dicts, registered, self._sequences)
        return struct_access.addresses_in(parts), list(map(len, sized))
