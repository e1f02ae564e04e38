"""Goes on loading a payload, in a worker, after an opcode of its pickle has raised.

Most calls in a snapshot catch their own errors (see `_pickling.recipes.attempt`). But any call may
fail, and so may the `__hash__` of a key, and the C unpickler cannot go on after that. This one, in
Python, reads the stream again from its start. Up to the point of failure it runs nothing, and takes
each object from the C unpickler's memo. From there on, whatever fails becomes a placeholder.
"""

from __future__ import annotations

import collections
import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any

from .._pickling import placeholder, recipes

_PythonUnpickler: Any = pickle._Unpickler


class ResumingUnpickler(_PythonUnpickler):  # type: ignore[misc]
    """`loaded` is the memo of the unpickler that has failed. `find` resolves a persistent id."""

    def __init__(
        self,
        stream: memoryview,
        buffers: Iterable[memoryview],
        loaded: dict[int, Any],
        find: Callable[[Any], object],
    ) -> None:
        super().__init__(io.BytesIO(stream), buffers=buffers)
        self.persistent_load = find
        self._loaded = loaded
        self._appended: collections.Counter[int] = collections.Counter()  # By the id of a list.
        self._indexes: dict[int, int] = {}  # In the memo, by the id of a dict or set.
        self.dispatch = {**_PythonUnpickler.dispatch, **_OPCODES}

    @property
    def _is_skipping(self) -> bool:
        """Whether the C unpickler has certainly got beyond this point."""
        return len(self.memo) < len(self._loaded)

    def find_class(self, module: str, name: str) -> object:
        return recipes.attempt(f"{module}.{name}", super().find_class, (module, name))

    def _memoize(self) -> None:
        index = len(self.memo)
        self.stack[-1] = self.memo[index] = self._loaded.get(index, self.stack[-1])
        if issubclass(type(self.stack[-1]), (dict, set)):
            self._indexes[id(self.stack[-1])] = index

    def _reduce(self) -> None:
        args, function = self.stack.pop(), self.stack.pop()
        result = None
        if self._is_skipping:
            pass
        elif function is recipes.discard_results:  # An object is half built if a step has failed.
            for failed in filter(placeholder.has_failed, args[1]):
                placeholder.calls.pop(id(failed), None)
                recipes.spoil(args[0], placeholder.obstacle_of(failed))
        else:
            result = recipes.attempt("an object", function, args)
        self.stack.append(result)

    def _frozenset(self) -> None:
        items = self.pop_mark()
        made = None if self._is_skipping else recipes.attempt("a set", frozenset, (items,))
        self.stack.append(made)

    def _append(self, items: list[Any]) -> None:
        target = self.stack[-1]
        self._appended[id(target)] += len(items)
        # The C unpickler may have made this call too, just before it failed.
        if not self._is_skipping and len(target) < self._appended[id(target)]:
            target.extend(items)

    def _add(self, items: list[Any]) -> None:
        """Add members to a set, or keys and values to a dict."""
        target = self.stack[-1]
        if self._is_skipping or placeholder.is_placeholder(target):
            return
        contents = items if type(target) is set else zip(items[::2], items[1::2], strict=True)
        failed = recipes.attempt(f"a {type(target).__name__}", target.update, (contents,))
        if failed is not None:
            placeholder.calls.pop(id(failed), None)
            placeholder.to_replace.append((target, failed))  # In what holds it already.
            self.stack[-1] = self.memo[self._indexes[id(target)]] = failed


_OPCODES: dict[int, Callable[[ResumingUnpickler], None]] = {
    pickle.MEMOIZE[0]: ResumingUnpickler._memoize,
    pickle.REDUCE[0]: ResumingUnpickler._reduce,
    pickle.FROZENSET[0]: ResumingUnpickler._frozenset,
    pickle.APPEND[0]: lambda self: self._append([self.stack.pop()]),
    pickle.APPENDS[0]: lambda self: self._append(self.pop_mark()),
    pickle.SETITEM[0]: lambda self: self._add([self.stack.pop(-2), self.stack.pop()]),
    pickle.SETITEMS[0]: lambda self: self._add(self.pop_mark()),
    pickle.ADDITEMS[0]: lambda self: self._add(self.pop_mark()),
}
