"""A pickler that does not recurse, for a snapshot or message too deep for the C pickler."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

_ATOMS = {type(None), bool, int, float, str, bytes, bytearray, pickle.PickleBuffer}
# A depth of more than this times the allocated objects means that a `__reduce__` makes new ones.
_LEVELS_PER_OBJECT = 4
_PythonPickler: Any = pickle._Pickler


class DeepPickler(_PythonPickler):  # type: ignore[misc]
    """Writes what the C pickler would, to a depth of millions, and about ten times more slowly.

    Each writer below is a generator that yields the parts to save next, in place of the recursive
    `save` calls in `pickle._Pickler`. The caller must set `reducer_override`.
    """

    def dump(self, obj: object) -> None:
        self.write(pickle.PROTO + bytes([self.proto]))
        stack: list[Iterator[Any]] = [iter([obj])]
        allocated = sys.getallocatedblocks() or 2_000_000  # Without pymalloc, the count is 0.
        while stack:
            for part in stack[-1]:
                if (substitute := self.persistent_id(part)) is not None:
                    stack.append(self._write_persistent(substitute))
                    break
                if type(part) in _ATOMS or id(part) in self.memo:
                    self.save(part)
                else:
                    stack.append(self._writer_for(part))
                    if len(stack) > _LEVELS_PER_OBJECT * allocated:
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

    def _writer_for(self, obj: Any) -> Iterator[Any]:
        kind = type(obj)
        if kind is list:
            return self._write_mutable(obj, pickle.EMPTY_LIST, list(obj), pickle.APPENDS)
        if kind is set:
            return self._write_mutable(obj, pickle.EMPTY_SET, list(obj), pickle.ADDITEMS)
        if kind is dict:
            parts = [part for item in obj.items() for part in item]
            return self._write_mutable(obj, pickle.EMPTY_DICT, parts, pickle.SETITEMS)
        if kind is tuple or kind is frozenset:
            return self._write_immutable(obj, pickle.TUPLE if kind is tuple else pickle.FROZENSET)
        return self._write_reduced(obj)

    def _write_persistent(self, substitute: object) -> Iterator[Any]:
        yield substitute
        self.write(pickle.BINPERSID)

    def _write_mutable(self, obj: Any, empty: bytes, parts: Any, fill: bytes) -> Iterator[Any]:
        self.write(empty)
        self.memoize(obj)
        if parts:
            self.write(pickle.MARK)
            yield from parts
            self.write(fill)

    def _write_immutable(self, obj: Any, build: bytes) -> Iterator[Any]:
        self.write(pickle.MARK)
        yield from obj
        self.write(build)
        self._memoize_once(obj)

    def _write_reduced(self, obj: Any) -> Iterator[Any]:
        reduced = self.reducer_override(obj)
        if reduced is NotImplemented:
            reduced = self._stock_reduce(obj)
        if not isinstance(reduced, tuple):
            self.save_global(obj, reduced)
            return
        function, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
        yield function
        yield arguments
        self.write(pickle.REDUCE)
        self._memoize_once(obj)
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

    def _stock_reduce(self, obj: Any) -> Any:
        """Return what `__reduce__` or the like gives, or None for an object that goes by name."""
        registered = getattr(self, "dispatch_table", {}).get(type(obj))
        if registered is not None:
            return registered(obj)
        for singleton in (None, NotImplemented, ...):
            if obj is type(singleton):
                return type, (singleton,)
        if type(obj) is FunctionType or isinstance(obj, type):
            return None
        return obj.__reduce_ex__(self.proto)

    def _memoize_once(self, obj: object) -> None:
        if id(obj) in self.memo:  # A cycle through its parts has built it already: use that one.
            self.write(pickle.POP + self.get(self.memo[id(obj)][0]))
        else:
            self.memoize(obj)
