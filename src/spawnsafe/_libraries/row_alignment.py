"""Compares one object's row, value by value, with the row that a node of a fresh import has.

`matching` needs this only where the two differ. See `outlines` and `description` for the words.
"""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from .._compat import descriptor_table, wrappers
from .._compat.layout import SCALARS
from .._inspect import ownership
from . import description, outlines, storage
from .baseline import Replaced, Unknown
from .description import DescribedRow, Description, column, is_like_address
from .outlines import CHILD, Outliner, token, tokens
from .storage import Row, Storage

Differences = dict[Storage, tuple[Row, Row]]
# The only values that can be told from their tokens.
_CONSTANTS = {token(v): v for v in (None, False, True)} | {token(("empty",)): storage.Empty}
_ORDERED = (storage.DICT, storage.ORDERED_DICT, storage.LIST, storage.DEQUE, storage.TUPLE)
_TUPLE = token((token("builtins.tuple"), None))  # The kind of an exact tuple.


class _OfTool:
    """Stands in a row for a hook of spawnsafe's that only the fresh import has."""


class Aligner:
    """`matched` has the counterpart of each node, or `Unknown`. `nodes` is its inverse, by id."""

    def __init__(
        self, fresh: Description, outliner: Outliner, matched: list[Any], nodes: dict[int, int]
    ) -> None:
        self._fresh, self._outliner, self._matched, self._nodes = fresh, outliner, matched, nodes
        self._kinds, self._shapes = column(fresh.kinds), column(fresh.shapes)
        self._flags = column(fresh.flags)
        self._modules = {node: name for name, node in fresh.modules.items()}
        self.rows_of = functools.cache(fresh.rows_of)

    def has_kind(self, node: int, obj: object) -> bool:
        """A kind that is noise has been replaced by the token of the class."""
        return self._kinds[node] in (self._outliner.kind(obj), self._outliner.class_token(obj))

    def _rows(self, node: int, obj: object) -> Iterator[tuple[Storage, DescribedRow, Row, Row]]:
        (form,) = self._outliner.forms([obj])
        for how, ((keys,), (values,)) in zip(
            form.storages, outlines.read(form, [obj]), strict=True
        ):
            if how in self.rows_of(node):
                yield how, self.rows_of(node)[how], keys, values

    def candidates(self, node: int) -> Iterator[tuple[int, Any]]:
        """Yield a matched node's unmatched children, each with what seems to be in its place."""
        for how, theirs, keys, values in self._rows(node, self._matched[node]):
            if any(map(self._is_unmatched, (*theirs.key_items, *theirs.items))):
                for index, here in self._align_row(how, theirs, keys, values).items():
                    for items, row in ((theirs.key_items, keys), (theirs.items, values)):
                        is_open = items and here < len(row) and self._is_unmatched(items[index])
                        if is_open and self._outliner.plain(row[here]) is CHILD:
                            yield ~items[index], row[here]

    def _is_unmatched(self, item: int) -> bool:
        return item < 0 and self._matched[~item] is Unknown

    def _align_row(
        self, how: Storage, theirs: DescribedRow, keys: Row, values: Row
    ) -> dict[int, int]:
        """Return for each index in the node's row that of the value that is most like it."""
        if outlines.has_keys(how):
            return self._align(theirs.key_items, keys)
        if keys:  # They are the same for the whole class.
            return {index: index for index in range(min(len(theirs.items), len(values)))}
        return self._align(theirs.items, values)

    def _align(self, items: Sequence[int], values: Row) -> dict[int, int]:
        if values and set(map(id, map(type, values))) == {id(str)}:  # Most keys are, so be quick.
            places = dict(zip(tokens(values), count()))
            if len(places) == len(values) and len(set(items)) == len(items):
                return {n: places[item] for n, item in enumerate(items) if item in places}
        aligned: dict[int, int] = {}
        theirs, ours = list(range(len(items))), list(range(len(values)))
        labellers: list[tuple[Callable[[int], object], Callable[[Any], object]]] = [
            (self._identity_of_item, self._identity),
            (lambda item: self._shapes[~item] if item < 0 else None, self._shape),
            (self._kind_of_item, self._kind),
            (self._kind_of_item, self._outliner.class_token),
        ]
        for of_item, of_value in labellers:
            by_label = collections.defaultdict(list)
            for index in reversed(theirs):
                by_label[of_item(items[index])].append(index)
            by_label.pop(None, None)
            for index in ours if by_label else ():
                if same := by_label.get(of_value(values[index])):
                    aligned[same.pop()] = index
            taken = set(aligned.values())
            theirs, ours = (
                [n for n in theirs if n not in aligned],
                [n for n in ours if n not in taken],
            )
        return aligned

    def _identity_of_item(self, item: int) -> object:
        """Return a token, a matched child's item, or those of a tuple's members."""
        if item >= 0:
            return item
        if self._kinds[~item] == _TUPLE:
            return tuple(map(self._identity_of_item, self.rows_of(~item)[storage.TUPLE].items))
        return None if self._matched[~item] is Unknown else item

    def _identity(self, value: Any) -> object:
        if type(value) is tuple:
            return tuple(map(self._identity, value))
        plain = self._outliner.plain(value)
        return (
            token(plain) if plain is not CHILD else ~self._nodes.get(id(value), description.NO_NODE)
        )

    def _shape(self, value: object) -> int | None:
        if self._outliner.plain(value) is not CHILD or ownership.is_user_object(value):
            return None
        (form,) = self._outliner.forms([value])
        return self._outliner.outline(form, [value], outlines.read(form, [value])).shapes[0]

    def _kind_of_item(self, item: int) -> object:
        return (
            self._kinds[~item] if item < 0 else "address" if item in self._fresh.addresses else None
        )

    def _kind(self, value: object) -> object:
        if self._outliner.plain(value) is CHILD:
            return self._outliner.kind(value)
        return "address" if is_like_address(value) else None

    def _is_same(self, item: int, value: Any) -> bool:
        """Whether a value here is what an item is in the fresh import."""
        if item < 0 and self._matched[~item] is value:
            return True
        plain = value if type(value) is str else self._outliner.plain(value)
        if plain is not CHILD:
            if item in self._fresh.descriptors and type(value) is int:
                return descriptor_table.is_open(value)
            if item in self._fresh.reprs and type(value) is str:
                return self._fresh.reprs[item] == description.repr_token(value)
            return token(plain) == item or (
                item in self._fresh.addresses and is_like_address(value)
            )
        if item >= 0:
            return False
        # Only one of the two processes may have a wrapper of ours there.
        if self._flags[~item] & description.OF_TOOL:
            return not ownership.user_objects_among([value])
        if type(value) is wrappers.Wrapper:
            return self._is_same(item, value.__wrapped__)
        is_alike = self._flags[~item] & description.BY_VALUE and self.has_kind(~item, value)
        return bool(is_alike) and not self.differences(~item, value)

    def differences(self, node: int, obj: object) -> Differences:
        """Return the rows that a node has, in this process's objects, where an object's differ."""
        found = {}
        for how, theirs, keys, values in self._rows(node, obj):
            fresh = self._fresh_row(node, how, theirs, (keys, values), obj)
            if not all(map(storage.are_identical, fresh, (keys, values))):
                found[how] = fresh
        if storage.PICKLED_STATE in self.rows_of(node):  # That has the parts, and is set in place.
            found.pop(storage.PARTS, None)
        return found

    def _fresh_row(
        self, node: int, how: Storage, theirs: DescribedRow, row: tuple[Row, Row], obj: object
    ) -> tuple[Row, Row]:
        keys, values = outlines.comparable(obj, how, *row)
        aligned, end = self._align_row(how, theirs, keys, values), len(values)
        order = list(range(len(theirs.items)))
        is_noise = how in _ORDERED and self._flags[node] & description.NOISY
        if (
            is_noise
            or how.rank == storage.NO_STEP
            or (outlines.has_keys(how) and how not in _ORDERED)
        ):
            order.sort(key=lambda index: aligned.get(index, end))
        fresh_keys, fresh_values = [], []
        for index in order:
            here = aligned.get(index, end)
            if theirs.key_items:
                if here < len(keys) and self._is_same(theirs.key_items[index], keys[here]):
                    key = row[0][here]
                else:
                    here, key = end, self._missing_key(node, theirs, index)
                    if key is Unknown or how is storage.VIRTUAL_SUBCLASSES:
                        continue
                fresh_keys.append(key)
            item = theirs.items[index]
            if here < end and self._is_same(item, values[here]):
                fresh_values.append(row[1][here])
            elif item < 0 and self._flags[~item] & description.OF_TOOL and not keys:
                fresh_values.append(_OfTool)
            else:
                fresh_values.append(
                    self._matched[~item] if item < 0 else _CONSTANTS.get(item, Unknown)
                )
        return tuple(fresh_keys) if outlines.has_keys(how) else row[0], tuple(fresh_values)

    def _missing_key(self, node: int, theirs: DescribedRow, index: int) -> object:
        """Return a key that only the fresh import has, or `Unknown` if a worker is to keep it."""
        item, key = theirs.key_items[index], theirs.keys[index]
        if item < 0 and type(key := self._matched[~item]) is not Replaced and key is not Unknown:
            return key
        if item < 0:  # The standard library's tables get keys from whatever else is imported.
            package = self._fresh.package_names[column(self._fresh.packages)[node]]
            return storage.AllKeys if package or self._kinds[~item] == _TUPLE else Unknown
        if type(key) is tuple and key[0] not in ("weak", "module"):  # It is, say, `dict.__repr__`.
            return storage.AllKeys
        if id(type(key)) not in SCALARS or item in self._fresh.addresses:
            return Unknown
        submodule = (
            f"{self._modules.get(node)}.{key!s}"  # The other process may have imported more.
        )
        return Unknown if submodule in self._fresh.entries and submodule not in sys.modules else key
