"""A pickler that does not recurse, for object graphs too deep for the C pickler."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

_ATOMS = {type(None), bool, int, float, str, bytes, bytearray, pickle.PickleBuffer}
_LEVELS_PER_OBJECT = 4  # A graph that is deeper than that is being made as it is pickled.
_Base: Any = pickle._Pickler


class DeepPickler(_Base):  # type: ignore[misc]
    """Writes what the C pickler would, to a depth of millions, and about ten times more slowly.

    Each writer below is a generator that yields the parts to be saved next. A subclass provides
    `reducer_override`. Where that answers `NotImplemented`, the object goes pickle's own way.
    """

    def dump(self, obj: object) -> None:
        self.write(pickle.PROTO + bytes([self.proto]))
        stack: list[Iterator[Any]] = [iter([obj])]
        endless = _LEVELS_PER_OBJECT * (sys.getallocatedblocks() or 2_000_000)
        while stack:
            for part in stack[-1]:
                self.persistent_id(part)  # A subclass may look on, but its answer is not used.
                if type(part) in _ATOMS or id(part) in self.memo:
                    self.save(part)
                else:
                    stack.append(self._writer(part))
                    if len(stack) > endless:
                        raise RecursionError("pickling makes new objects without end")
                    break
            else:
                stack.pop()
        self.write(pickle.STOP)

    def save(self, obj: object) -> None:
        """Write something that has no parts, or that has been written before."""
        if id(obj) in self.memo:
            self.write(self.get(self.memo[id(obj)][0]))
        else:
            self.dispatch[type(obj)](self, obj)

    def _writer(self, obj: Any) -> Iterator[Any]:
        kind = type(obj)
        if kind is list:
            return self._mutable(obj, pickle.EMPTY_LIST, list(obj), pickle.APPENDS)
        if kind is set:
            return self._mutable(obj, pickle.EMPTY_SET, list(obj), pickle.ADDITEMS)
        if kind is dict:
            parts = [part for item in obj.items() for part in item]
            return self._mutable(obj, pickle.EMPTY_DICT, parts, pickle.SETITEMS)
        if kind is tuple or kind is frozenset:
            return self._immutable(obj, pickle.TUPLE if kind is tuple else pickle.FROZENSET)
        return self._reduced(obj)

    def _mutable(self, obj: Any, empty: bytes, parts: list[Any], fill: bytes) -> Iterator[Any]:
        self.write(empty)
        self.memoize(obj)
        if parts:
            self.write(pickle.MARK)
            yield from parts
            self.write(fill)

    def _immutable(self, obj: Any, build: bytes) -> Iterator[Any]:
        self.write(pickle.MARK)
        yield from obj
        self.write(build)
        self._remember(obj)

    def _reduced(self, obj: Any) -> Iterator[Any]:
        recipe = self.reducer_override(obj)
        if recipe is NotImplemented:
            recipe = self._usual_recipe(obj)
        if not isinstance(recipe, tuple):
            self.save_global(obj, recipe)
            return
        function, arguments, state, items, pairs, setter = (*recipe, None, None, None, None)[:6]
        yield function
        yield arguments
        self.write(pickle.REDUCE)
        self._remember(obj)
        for item in items or ():
            yield item
            self.write(pickle.APPEND)
        for pair in pairs or ():
            yield from pair
            self.write(pickle.SETITEM)
        if state is not None and setter is None:
            yield state
            self.write(pickle.BUILD)
        elif state is not None:
            yield from (setter, obj, state)
            self.write(pickle.TUPLE2 + pickle.REDUCE + pickle.POP)

    def _usual_recipe(self, obj: Any) -> Any:
        """Return a reducer's answer, or None for what goes by its own name."""
        registered = getattr(self, "dispatch_table", {}).get(type(obj))
        if registered is not None:
            return registered(obj)
        for singleton in (None, NotImplemented, ...):
            if obj is type(singleton):
                return type, (singleton,)
        if type(obj) is FunctionType or isinstance(obj, type):
            return None
        return obj.__reduce_ex__(self.proto)

    def _remember(self, obj: object) -> None:
        if id(obj) in self.memo:  # A cycle through its own parts has built it already.
            self.write(pickle.POP + self.get(self.memo[id(obj)][0]))
        else:
            self.memoize(obj)
