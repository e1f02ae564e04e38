"""Sends large collections of plain data, such as a dataset's manifest, past the pickler.

Pickle spends most of its time, and as much memory as the data, on a memo of every object. marshal
needs none for an object with one reference. Where anything else refers to a part, that part is
given to the pickler as a seed, so that one object still stays one object.
"""

from __future__ import annotations

import collections
import gc
import marshal
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import compress, repeat
from typing import Any

from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from .._inspect import graph

_CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
_WITH_IDENTITY = _CONTAINERS | {str, bytes}  # Pickle keeps none for numbers.
_PLAIN = _WITH_IDENTITY | {int, float, bool, complex, type(None)}
_LARGE = 4000  # Items.
_MOST_LOOKED_AT, _MOST_ITEMS, _DEEPEST = 500, 50, 50
_SLICE = 2000  # Items scanned at a time, so that they stay in the processor's cache.


class Bulk(NamedTuple):
    """Some objects, and the bytes from which `marshal.loads` makes a list of their copies."""

    seeds: list[object]
    contents: bytes


def gather(
    roots: Iterable[object], stop: Callable[[Any], bool], taken: Callable[[], Collection[int]]
) -> Bulk | None:
    """Return the large plain collections near some roots, if there are any and it is worth it.

    `taken()` is called only if there are some, before their references are counted. It gives the
    ids of objects that must not be copied, since the worker has its own.
    """
    large = list(_large_parts(roots, stop))
    if not large:
        return None
    scan = _Scan(taken())
    found = list(filter(scan.add, large))
    del large
    seeds = list({id(part): part for part in (*found, *scan.referred_to_from_outside())}.values())
    is_worth_it = 0 < len(seeds) < scan.size // 4
    del scan  # Its references would make marshal keep track of those objects.
    try:
        return Bulk(seeds, marshal.dumps(seeds)) if is_worth_it else None
    except ValueError:  # Another thread has just put something else there.
        return None


def _large_parts(roots: Iterable[object], stop: Callable[[Any], bool]) -> Iterator[Any]:
    seen: set[int] = set()
    for root in roots:
        pending: list[Any] = [root]
        for part in pending:
            if id(type(part)) in SCALARS or id(part) in seen:
                continue
            seen.add(id(part))
            if any(type(part) is kind for kind in _CONTAINERS) and len(part) >= _LARGE:
                yield part
            elif len(pending) < _MOST_LOOKED_AT and not stop(part):
                pending += (held for _, held in graph.edges(part, _MOST_ITEMS))


def _parts_of(level: list[Any]) -> tuple[list[Any], list[bool]]:
    """Return what some objects hold, and for each part whether it has other references."""
    parts = gc.get_referents(*level)
    return parts, list(map(operator.gt, map(sys.getrefcount, parts), repeat(_SOLE)))


def _sole_count() -> int:
    holder = [object()]
    parts = gc.get_referents(holder)
    return max(map(sys.getrefcount, parts))


_SOLE = _sole_count()  # What `_parts_of` sees for a part that only its container refers to.


class _Scan:
    """Checks that collections are plain, and counts the references within them. C does the work."""

    def __init__(self, taken: Collection[int]) -> None:
        self.size = 0
        self._taken = taken
        self._shared: dict[int, Any] = {}
        self._references: collections.Counter[int] = collections.Counter()

    def add(self, root: Any) -> bool:
        """Take in a collection if it is plain; say whether it was."""
        if id(root) in self._shared:
            return False
        shared = {id(root): root}
        references: collections.Counter[int] = collections.Counter()
        size = 0
        parts, has_others = _parts_of([root])
        for start in range(0, len(parts), _SLICE):
            level, flags = parts[start : start + _SLICE], has_others[start : start + _SLICE]
            for _ in range(_DEEPEST):
                if not _are_plain(level):
                    return False
                size += len(level)
                if any(flags):
                    level = self._first_meetings(level, flags, shared, references)
                level, flags = _parts_of(level)
                if not level:
                    break
            else:
                return False
        for key in shared.keys() & self._taken:
            part = shared.pop(key)
            if type(part) is not str or not part.isidentifier():  # marshal interns those itself.
                return False
        self.size += size
        self._shared.update(shared)
        self._references.update(references)
        return True

    def _first_meetings(
        self,
        level: list[Any],
        has_others: list[bool],
        shared: dict[int, Any],
        references: collections.Counter[int],
    ) -> list[Any]:
        """Count the parts that have several references; return the level less those met before."""
        several = list(compress(level, has_others))
        several = list(compress(several, map(_WITH_IDENTITY.__contains__, map(type, several))))
        references.update(map(id, several))
        by_id = dict(zip(map(id, several), several, strict=True))
        new = {k: v for k, v in by_id.items() if k not in shared and k not in self._shared}
        shared.update(new)
        return [*compress(level, map(operator.not_, has_others)), *new.values()]

    def referred_to_from_outside(self) -> list[Any]:
        """Return the parts that have more references than the collections account for."""
        counts = list(map(sys.getrefcount, self._shared.values()))
        outside = map(operator.sub, counts, map(self._references.__getitem__, self._shared))
        # Our own references are one fewer than `_SOLE`, which includes a container's.
        return list(compress(self._shared.values(), map(operator.ge, outside, repeat(_SOLE))))


def _are_plain(level: list[Any]) -> bool:
    try:
        return _PLAIN.issuperset(map(type, level))
    except TypeError:  # A metaclass has made its class unhashable.
        return False
