"""Visits all that an object leads to, level by level, so that C does most of the work."""

from __future__ import annotations

import contextlib
import gc
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress, count, repeat, takewhile
from types import FunctionType
from typing import Any

from .._cpython import bytecode
from .._cpython.layout import SCALARS
from .._records import NamedTuple
from . import graph

# Given objects of one type, yields each one that has parts, with those. None stands for a visitor
# that would yield just what the garbage collector sees.
Visitor = Callable[[list[Any]], Iterable[tuple[Any, Sequence[Any]]]] | None
Observer = Callable[[type, list[Any]], object]

_STATE: graph.Step = (".<{}>", "state")
_SLICE, _LOOK_AHEAD, _FEW_TYPES = 512, 8, 6


class Place(NamedTuple):
    """The way to an object, and for each step the object from which it is taken."""

    route: graph.Route
    holders: list[Any]


class Census:
    """`visitor_for(cls)` says how to find the parts of a class's instances.

    `passes_over(obj)` is asked about the objects whose ids are in any of `suspects`.
    """

    def __init__(
        self,
        visitor_for: Callable[[type], Visitor],
        suspects: Sequence[Collection[int]] = (),
        passes_over: Callable[[Any], bool] = bool,
    ) -> None:
        self.seen: set[int] = set()  # Ids that are added here beforehand are never visited.
        # By id, collections that another census has been through, and the parts that it left.
        self.shortcuts: dict[int, tuple[Census, list[Any]]] = {}
        self._visitor_for = visitor_for
        self._visitors: dict[int, Visitor] = {}
        # By level. Some of these exist only for pickling, and their ids must not recur.
        self._met: list[tuple[int, list[Any]]] = []
        self._suspects = suspects
        self._passes_over = passes_over
        self._levels: list[tuple[list[Any], list[tuple[Any, Sequence[Any]]]]] = []

    @property
    def depth(self) -> int:
        """A number of levels that the graph has at least."""
        taken = (other.depth for key, (other, _) in self.shortcuts.items() if key in self.seen)
        return max([len(self._levels), *taken])

    def take(self, roots: Iterable[object], each: Observer | None = None) -> None:
        """Visit all that the roots lead to, and show it to `each`. Scalars may be shown twice."""
        level = list(roots)
        while level:
            plain: list[Any] = []
            visited: list[tuple[Any, Sequence[Any]]] = []
            for cls, group in _by_type(level, with_scalars=each is not None):
                if id(cls) not in SCALARS:
                    group = self._new(group, visited)
                    if id(cls) not in self._visitors:
                        self._visitors[id(cls)] = self._visitor_for(cls)
                    visitor = self._visitors[id(cls)]
                    if visitor is None:
                        plain += group
                    elif group:
                        visited += visitor(group)
                if each is not None and group:
                    each(cls, group)
            self._levels.append((plain, visited))
            level = gc.get_referents(*plain)
            for _, parts in visited:
                level += parts

    def _new(self, group: list[Any], visited: list[tuple[Any, Sequence[Any]]]) -> list[Any]:
        if len(group) == 1 or all(map(operator.is_, group, repeat(group[0]))):
            if id(group[0]) in self.seen:
                return []
            by_id = {id(group[0]): group[0]}
        else:
            by_id = dict(zip(map(id, group), group, strict=True))
            for key in self.seen.intersection(by_id):
                del by_id[key]
        self.seen.update(by_id)
        self._met.append((len(self._levels), group))
        for key in _common(by_id, self.shortcuts):
            visited.append((by_id.pop(key), self.shortcuts[key][1]))
        for suspects in self._suspects:
            for key in _common(by_id, suspects):
                if self._passes_over(by_id[key]):
                    del by_id[key]
        return list(by_id.values())

    def places(self, roots: Iterable[tuple[str, object]], targets: list[Any]) -> list[Place]:
        """Return a short way to each of some objects that were met, from the labelled roots."""
        holders = self._holders(targets)
        labels = {id(root): label for label, root in reversed(list(roots))}
        on_the_way = {*holders, *map(id, holders.values())}
        steps: dict[int, dict[int, graph.Step]] = {}

        def steps_from(obj: object) -> dict[int, graph.Step]:
            if id(obj) not in steps:
                held = _edges_to(obj, on_the_way)
                steps[id(obj)] = {id(part): step for step, part in reversed(held)}
            return steps[id(obj)]

        found = []
        for target in targets:
            chain = [target]
            while id(chain[-1]) in holders and id(chain[-1]) not in labels:
                chain.append(holders[id(chain[-1])])
            found.append(_named(chain[::-1], labels.get(id(chain[-1]), "..."), steps_from))
        return found

    def _holders(self, targets: list[Any]) -> dict[int, Any]:
        """Map the targets, and all on the way to them, to the object that first led to each."""
        wanted_at: dict[int, set[int]] = {}
        missing, kinds = set(map(id, targets)), set(map(id, map(type, targets)))
        for at, group in self._met:
            if missing and id(type(group[0])) in kinds:
                here = missing.intersection(map(id, group))
                wanted_at.setdefault(at, set()).update(here)
                missing -= here
        holders: dict[int, Any] = {}
        for at in reversed(range(max(wanted_at, default=0))):
            wanted = wanted_at.pop(at + 1, set())
            for obj, parts in self._holding(wanted, *self._levels[at]):
                found = list(compress(parts, map(wanted.__contains__, map(id, parts))))
                if found:
                    wanted.difference_update(map(id, found))
                    wanted_at.setdefault(at, set()).add(id(obj))
                    if id(obj) in self.shortcuts:
                        holders.update(self.shortcuts[id(obj)][0]._holders(found))
                    else:
                        holders.update(dict.fromkeys(map(id, found), obj))
        return holders

    def _holding(
        self, wanted: set[int], plain: list[Any], visited: list[tuple[Any, Sequence[Any]]]
    ) -> Iterator[tuple[Any, Sequence[Any]]]:
        """Yield the objects of a level that may hold what is still wanted, with their parts."""
        yield from takewhile(lambda _: wanted, visited)
        for start in takewhile(lambda _: wanted, range(0, len(plain), _SLICE)):
            some = plain[start : start + _SLICE]
            if len(some) == 1 or not wanted.isdisjoint(map(id, self._held_by(some))):
                yield from ((obj, self._held_by([obj])) for obj in some)

    def _held_by(self, objects: list[Any]) -> list[Any]:
        """An instance may have gained a real `__dict__` since it was visited."""
        parts = gc.get_referents(*objects)
        dicts = compress(parts, map(operator.is_, map(type, parts), repeat(dict)))
        return parts + gc.get_referents(*(own for own in dicts if id(own) not in self.seen))


def _common(by_id: dict[int, Any], others: Collection[int]) -> list[int]:
    fewer, more = (by_id, others) if len(by_id) < len(others) else (others, by_id)
    return list(filter(more.__contains__, fewer)) if fewer else []


def _by_type(level: list[Any], *, with_scalars: bool) -> Iterable[tuple[type, list[Any]]]:
    if len(level) > _SLICE:
        kinds = list(map(type, level))
        with contextlib.suppress(TypeError):  # A metaclass has made its class unhashable.
            distinct = dict.fromkeys(kinds)
            if len(distinct) == 1:
                return [(kinds[0], level)]
            wanted = [cls for cls in distinct if with_scalars or id(cls) not in SCALARS]
            if len(wanted) <= _FEW_TYPES:
                return [
                    (c, list(compress(level, map(operator.is_, kinds, repeat(c))))) for c in wanted
                ]
    groups: dict[int, tuple[type, list[Any]]] = {}
    for obj in level:
        key = id(type(obj))
        if key in groups:
            groups[key][1].append(obj)
        elif with_scalars or key not in SCALARS:
            groups[key] = (type(obj), [obj])
    return groups.values()


def named_globals(function: FunctionType) -> Iterator[tuple[graph.Step, Any]]:
    """Yield the globals that a function reads."""
    namespace = function.__globals__
    for name in sorted(bytecode.read_globals(function.__code__)):
        if name in namespace:
            yield (graph.GLOBAL, name), namespace[name]


def _edges(obj: object) -> Iterator[tuple[graph.Step, Any]]:
    """Yield what an object holds, and also its class and the globals that it reads."""
    yield from graph.edges(obj)
    if type(obj) is FunctionType:
        yield from named_globals(obj)
    yield (graph.ATTRIBUTE, "__class__"), type(obj)


def _edges_to(obj: Any, wanted: set[int]) -> list[tuple[graph.Step, Any]]:
    if type(obj) is list or type(obj) is tuple:
        places = compress(count(), map(wanted.__contains__, map(id, obj)))
        return [((graph.ITEM, place), obj[place]) for place in places]
    return [edge for edge in _edges(obj) if id(edge[1]) in wanted]


def _named(
    chain: list[Any], label: str, steps_from: Callable[[Any], dict[int, graph.Step]]
) -> Place:
    """Name the steps of a chain, less the objects that exist only for pickling."""
    route, holders = [(graph.ROOT, label)], [None]
    at = 0
    while at < len(chain) - 1:
        steps = steps_from(chain[at])
        ahead = range(min(at + _LOOK_AHEAD, len(chain) - 1), at, -1)
        to = next((place for place in ahead if id(chain[place]) in steps), None)
        is_hidden = to is None or (route[-1] == _STATE and type(chain[at]) is tuple)
        if to is not None and not is_hidden and type(chain[at]).__name__ != "Call":
            route.append(steps[id(chain[to])])
            holders.append(chain[at])
        elif route[-1] != _STATE:
            route.append(_STATE)
            holders.append(chain[at])
        at = to or at + 1
    return Place(tuple(route), holders)
