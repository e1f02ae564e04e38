"""Lets the parent send large collections of plain data, such as a list of files, by `marshal`.

Pickle spends most of its time, and as much memory as the data, on a memo of every object. marshal
records no object that has only one reference. So `_snapshot.capture` marshals the collection, and
makes it a *memo entry*: an object that the worker supplies, and that the pickle only refers to. A
part that something else holds is one too: after `first = rows[0]`, `first is rows[0]` must hold.
"""

from __future__ import annotations

import collections
import gc
import marshal
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterable
from itertools import compress, filterfalse, repeat
from typing import Any

from .._compat.records import NamedTuple
from .._inspect import graph
from .._pickling import set_tables

_CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
_SETS = frozenset(set_tables.SETS)
_CONTAINER_IDS = frozenset(map(id, _CONTAINERS))
_WITH_IDENTITY = _CONTAINERS | {str, bytes}  # And infinities and NaNs, but no other numbers.
_PLAIN = _WITH_IDENTITY | {int, float, bool, complex, type(None)}
_PLAIN_IDS = frozenset(map(id, (*_PLAIN, collections.OrderedDict)))
_MOST_SCANNED = 2_000_000  # Parts. `is_all_plain` meets a shared one again for each reference.
_LARGE = 4000  # Items. A smaller collection is left to pickle.
_SEARCH_BUDGET, _SEARCH_WIDTH = 500, 50  # Parts to look at: for each root, and in one container.
_DEEPEST = 50  # Levels of nesting. A deeper collection is left to pickle.
_SLICE = 2000  # Items scanned at a time, so that they stay in the processor's cache.


class Bulk(NamedTuple):
    """The memo entries, and the bytes from which `marshal.loads` makes a list of their copies.

    After that list come the sets at any depth, and their tables, for `set_tables.arrange`.
    """

    memo_entries: list[object]
    contents: bytes


def gather(
    roots: Iterable[object], stop: Callable[[Any], bool], taken: Callable[[], Collection[int]]
) -> Bulk | None:
    """Return the large plain collections near some roots, if there are any and it is worth it.

    `taken()` is called only if a large collection is found, before references are counted. It gives
    the ids of objects that must not be copied, since the worker has its own.
    """
    seen: dict[int, object] = {}
    large = [part for root in roots for part in _large_near(root, stop, seen)]
    seen.clear()  # Its references would make the parts in it look shared.
    if not large:
        return None
    scan = _Scan(taken())
    plain = list(filter(scan.add, large))
    del large
    entries = list({id(part): part for part in (*plain, *scan.referred_to_from_outside())}.values())
    is_worth_it = 0 < len(entries) < scan.size // 4  # Each entry costs a place in pickle's memo.
    sets = set_tables.with_an_order(scan.sets if is_worth_it else ())
    del scan  # Its references would make marshal keep track of those objects.
    try:
        contents = (entries, sets, list(map(set_tables.table_of, sets)))
        return Bulk(entries, marshal.dumps(contents)) if is_worth_it else None
    except ValueError:  # Another thread has just added an object that marshal refuses.
        return None


def _is_large(obj: Any) -> bool:
    return id(type(obj)) in _CONTAINER_IDS and len(obj) >= _LARGE


def _large_near(root: object, stop: Callable[[Any], bool], seen: dict[int, object]) -> list[Any]:
    """Return the large collections near a root, apart from those that are `seen` already."""
    looked_at = 1  # `walk`'s own budget could stop halfway through an object's parts. This cannot.

    def edges_of(obj: object, _: int) -> list[graph.Edge]:
        nonlocal looked_at
        if looked_at >= _SEARCH_BUDGET or _is_large(obj) or stop(obj):
            return []
        edges = list(graph.edges(obj, _SEARCH_WIDTH))
        looked_at += len(edges)
        return edges

    walk = graph.walk(graph.unnamed(root), edges_of, seen=seen)
    return [part for _, _, part in walk if _is_large(part)]


def _parts_of(level: list[Any]) -> tuple[list[Any], list[bool]]:
    """Return what some objects hold, and for each part whether it has other references."""
    parts = gc.get_referents(*level)
    return parts, list(map(operator.gt, map(sys.getrefcount, parts), repeat(UNSHARED)))


def _refcount_of_unshared_part() -> int:
    """Measure what `_parts_of` sees for a part to which only its container refers."""
    holder = [object()]
    parts = gc.get_referents(holder)
    return max(map(sys.getrefcount, parts))


UNSHARED = _refcount_of_unshared_part()


class _Scan:
    """Checks that collections are plain, and counts the references within them, in loops in C.

    A `graph.GraphWalk` would not do, since it keeps every object that it meets. That would raise
    the very reference counts that are read here, and cost as much memory as pickle's memo.
    """

    def __init__(self, taken: Collection[int]) -> None:
        self.size = 0  # The number of parts.
        self.sets: list[Any] = []
        self._taken = taken
        self._shared: dict[int, Any] = {}  # The parts that have several references, by id.
        self._references: collections.Counter[int] = collections.Counter()

    def add(self, root: Any) -> bool:
        """Count a collection's references and return True, unless marshal cannot copy it."""
        if id(root) in self._shared:
            return False
        shared = {id(root): root}
        references: collections.Counter[int] = collections.Counter()
        size, sets = 0, [root] if type(root) in _SETS else []
        parts, has_others = _parts_of([root])
        for start in range(0, len(parts), _SLICE):
            level, flags = parts[start : start + _SLICE], has_others[start : start + _SLICE]
            for _ in range(_DEEPEST):
                if (kinds := _plain_types(level)) is None:
                    return False
                size += len(level)
                if kinds & _SETS:
                    sets += compress(level, map(_SETS.__contains__, map(type, level)))
                if any(flags):
                    level = self._count_shared(level, flags, shared, references)
                level, flags = _parts_of(level)
                if not level:
                    break
            else:
                return False
        for key in shared.keys() & self._taken:
            part = shared.pop(key)
            if type(part) is not str or not part.isidentifier():  # marshal keeps a name interned.
                return False
        self.size += size
        self.sets += sets
        self._shared.update(shared)
        self._references.update(references)
        return True

    def _count_shared(
        self,
        level: list[Any],
        has_others: list[bool],
        shared: dict[int, Any],
        references: collections.Counter[int],
    ) -> list[Any]:
        """Count the parts that have several references; return the level less those met before."""
        several = list(compress(level, has_others))
        floats = compress(several, map(operator.is_, map(type, several), repeat(float)))
        several = [
            *compress(several, map(_WITH_IDENTITY.__contains__, map(type, several))),
            *filterfalse(math.isfinite, floats),
        ]
        references.update(map(id, several))
        by_id = dict(zip(map(id, several), several, strict=True))
        new = {k: v for k, v in by_id.items() if k not in shared and k not in self._shared}
        shared.update(new)
        return [*compress(level, map(operator.not_, has_others)), *new.values()]

    def referred_to_from_outside(self) -> list[Any]:
        """Return the parts that have more references than the collections account for."""
        counts = list(map(sys.getrefcount, self._shared.values()))
        outside = map(operator.sub, counts, map(self._references.__getitem__, self._shared))
        # `UNSHARED` is this scan's own references plus one, so to reach it takes another holder.
        return list(compress(self._shared.values(), map(operator.ge, outside, repeat(UNSHARED))))


def _plain_types(level: list[Any]) -> set[type] | None:
    """Return the types of some objects, or None unless all are plain."""
    try:
        kinds = set(map(type, level))
    except TypeError:  # A metaclass has made its class unhashable.
        return None
    return kinds if kinds <= _PLAIN else None


def is_all_plain(root: object) -> bool:
    """Whether a container holds nothing but plain data and `OrderedDict`s, however much."""
    level, size = [root], 0
    for _ in range(_DEEPEST):
        level = gc.get_referents(*level)
        size += len(level)
        if size > _MOST_SCANNED or not _PLAIN_IDS.issuperset(map(id, map(type, level))):
            break
        if not level:
            return True
    return False
