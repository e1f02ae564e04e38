"""Weighs an object, and finds the parts that make most of that."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .._compat import layout
from .._compat.layout import SCALARS
from .._inspect import graph
from .._inspect.graph import GraphWalk, Visitor
from .._inspect.ownership import is_user_class
from .._libraries import baseline
from .._pickling.pickler import Classifier
from .._pickling.recipes import SIZE_ESTIMATORS, SIZES, find_for_class
from .dry_runs import CONTAINERS

_WEIGHTLESS = (type, ModuleType, CodeType, FrameType)
_WIDEST, _MOST_BRANCHES, _MOST_SHOWN = 100, 2000, 5
_LARGE, _LONGEST = 1000, 8
_NOTABLE, _MOST_OF_IT = 0.02, 0.7


@dataclasses.dataclass
class Branch:
    """A part that the user could name."""

    route: graph.Route
    obj: Any
    children: list[Branch] = dataclasses.field(default_factory=list)
    size: int = 0


class Scales:
    """Weighs an object's bytes in memory. A part that several others hold counts once.

    Large collections are most of the work, so the trials get `shortcuts` through them: all that
    `is_plain` accepts, they would only have walked through.
    """

    def __init__(self, classifier: Classifier, is_plain: Callable[[type], bool]) -> None:
        self.shortcuts: dict[int, tuple[GraphWalk, list[Any]]] = {}
        self._classifier = classifier
        self._is_plain = is_plain
        self._census = GraphWalk(_visitor_for, [baseline.holders], classifier.is_libraries)
        self._texts: set[int] = set()
        self._total = 0

    def weigh(self, name: str, obj: object) -> tuple[int, list[Branch]]:
        """Return the size, and the heaviest parts."""
        branches = _branches(Branch(((graph.ROOT, name),), obj), self._classifier)
        # A branch is weighed in its turn, and not as a part of one that points back to it.
        for counted in (self._census.seen, self._texts):
            counted.update(id(branch.obj) for branch in branches)
        for branch in reversed(branches):
            for counted in (self._census.seen, self._texts):
                counted.discard(id(branch.obj))
            self._total = 0
            is_large = id(type(branch.obj)) in CONTAINERS and len(branch.obj) > _LARGE
            is_large = is_large and id(branch.obj) not in baseline.holders
            self._census.take(self._plain_part(branch.obj) if is_large else [branch.obj], self._add)
            branch.size = self._total + sum(child.size for child in branch.children)
        total = branches[0].size
        heavy = _heavy_parts(branches[0], max(total * _NOTABLE, 1000))
        return total, sorted(heavy, key=lambda branch: -branch.size)[:_MOST_SHOWN]

    def _plain_part(self, collection: object) -> list[Any]:
        """Weigh what is plain in a collection, and return the rest."""
        rest: list[Any] = []

        def leave(group: list[Any]) -> Any:
            rest.extend(group)
            return ()

        def add(cls: type, group: list[Any]) -> None:
            if id(cls) in SCALARS or self._is_plain(cls):
                self._add(cls, group)

        inner = GraphWalk(
            lambda cls: None if self._is_plain(cls) else leave,
            [self._census.seen, baseline.holders],
            lambda obj: not leave([obj]),
        )
        inner.take([collection], add)
        self._census.seen.update(inner.seen.difference(map(id, rest)))
        self.shortcuts[id(collection)] = (inner, rest)
        return rest

    def _add(self, cls: type, group: list[Any]) -> None:
        if issubclass(cls, _WEIGHTLESS) or cls is bool or cls is type(None):
            return
        if cls is str or cls is bytes:
            by_id = dict(zip(map(id, group), group, strict=True))
            for key in self._texts.intersection(by_id):
                del by_id[key]
            self._texts.update(by_id)
            group = list(by_id.values())
        with contextlib.suppress(Exception):  # Its library cannot say.
            self._total += _measure(cls)(group)


@layout.per_class
def _measure(cls: type) -> Callable[[list[Any]], int]:
    estimate = find_for_class(SIZE_ESTIMATORS, cls)
    if estimate is not None:
        return lambda group: int(estimate(group).size)
    size: Any = find_for_class(SIZES, cls) or layout.native_base(cls).__sizeof__
    return lambda group: sum(map(size, group))


def _branches(root: Branch, classifier: Classifier) -> list[Branch]:
    found, seen = [root], {id(root.obj)}
    for branch in found:
        cls = type(branch.obj)
        if (
            id(cls) in SCALARS
            or issubclass(cls, _WEIGHTLESS)
            or find_for_class(SIZE_ESTIMATORS, cls)
        ):
            continue
        edges = list(graph.edges(branch.obj, _WIDEST + 1))
        if len(edges) > _WIDEST or len(branch.route) > _LONGEST or len(found) > _MOST_BRANCHES:
            continue
        for step, part in edges:
            is_private = step[0] == graph.ATTRIBUTE and str(step[1]).startswith("_")
            if id(part) in seen or (is_private and not is_user_class(cls)):
                continue
            if id(type(part)) in SCALARS or not classifier.is_libraries(part):
                seen.add(id(part))
                branch.children.append(Branch((*branch.route, step), part))
        found += branch.children
    return found


def _heavy_parts(branch: Branch, least: float) -> Iterator[Branch]:
    for child in branch.children:
        if child.size >= least:
            deeper = list(_heavy_parts(child, least))
            is_explained = sum(part.size for part in deeper) >= _MOST_OF_IT * child.size
            yield from deeper if is_explained else [child]


def _visitor_for(cls: type) -> Visitor:
    estimate = find_for_class(SIZE_ESTIMATORS, cls)
    if estimate is not None:
        return lambda group: estimate(group).parts
    if issubclass(cls, (*_WEIGHTLESS, FunctionType, GeneratorType)):  # These lead to globals.
        return lambda group: [
            (obj, [] if issubclass(cls, type) else [part for _, part in graph.edges(obj)])
            for obj in group
        ]
    return None
