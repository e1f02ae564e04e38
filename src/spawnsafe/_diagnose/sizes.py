"""Measures objects in bytes of memory, with as much care as each caller has time for.

`own_size` measures one object without its parts. Pruning sums those sizes up to a threshold.
`Estimator` samples large containers, since it runs while workers start. `Weigher` visits every
object, for `explain()`. Every snapshot imports this module, so it must stay quick to import.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .._compat import layout
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from .._inspect import graph
from .._inspect.graph import GraphWalk, Visitor
from .._inspect.ownership import is_user_class
from .._libraries import baseline
from .._pickling.pickler import Classifier
from .._pickling.recipes import SIZE_ESTIMATORS, SIZES, find_for_class

_WEIGHTLESS = (type, ModuleType, CodeType, FrameType)
_SAMPLED: tuple[Any, ...] = (dict, list, tuple, set, frozenset)
_SAMPLE = 24  # Items by which `Estimator` judges a container.
_DEEPEST, _MOST_VISITS = 6, 20_000  # `Estimator` opens no object beyond these.
# Limits on the parts that `Weigher` names: per object, in all, and the steps in a route.
_WIDEST, _MOST_BRANCHES, _LONGEST_ROUTE = 100, 2000, 8
_LARGE = 1000  # A collection with more items than this gets a shortcut (see `Weigher`).
_MOST_SHOWN, _NOTABLE_SHARE, _NOTABLE_BYTES = 5, 0.02, 1000  # Which heavy parts are listed.
_EXPLAINING_SHARE = 0.7  # Parts that make this much of their holder are listed in its place.


def own_size(obj: object) -> int:
    """Return the bytes that an object takes, less its parts."""
    try:
        return int(_size_function(type(obj))(obj))
    except Exception:  # Its library cannot say, so it counts as small.
        return 0


@layout.per_class
def _size_function(cls: type) -> Any:
    """Return an adapter's measure, or the `__sizeof__` in C, which runs none of the user's code."""
    if issubclass(cls, type):
        return lambda _: 0
    return find_for_class(SIZES, cls) or layout.native_base(cls).__sizeof__


class PartSize(NamedTuple):
    path: str
    size: int


class Estimator:
    """Estimates sizes in bounded time. An object counts only the first time that it is met."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def total(self, obj: object, depth: int = 0) -> int:
        return sum(part.size for part in self.split("", obj, depth))

    def split(self, path: str, obj: Any, depth: int = 0) -> list[PartSize]:
        """Return an object's size, split among its public parts if a few make up most of it."""
        kind = type(obj)
        if id(obj) in self._seen or issubclass(kind, (type, ModuleType, FunctionType)):
            return []
        self._seen[id(obj)] = obj
        size = own_size(obj)
        has_no_parts = id(kind) in SCALARS or find_for_class(SIZES, kind) is not None
        if has_no_parts or depth > _DEEPEST or len(self._seen) > _MOST_VISITS:
            return [PartSize(path, size)]
        base = next((base for base in _SAMPLED if issubclass(kind, base)), None)
        if base is not None and (count := base.__len__(obj)) > _SAMPLE:
            items = dict.items(obj) if base is dict else base.__iter__(obj)
            stride = count // _SAMPLE if base is list or base is tuple else 1
            sample = list(itertools.islice(items, 0, stride * _SAMPLE, stride))
            sampled = sum(self.total(item, depth + 1) for item in sample)
            return [PartSize(path, size + sampled * count // len(sample))]
        parts: list[PartSize] = []
        for step, part in graph.edges(obj, _SAMPLE):
            parts += self.split(path + graph.format_route((step,)), part, depth + 1)
        size += sum(part.size for part in parts)
        # Parts of a tenth or more are named, if together they make over two thirds.
        large = [part for part in parts if part.size * 10 >= size and "._" not in part.path]
        rest = size - sum(part.size for part in large)
        return [*large, PartSize(path, rest)] if rest * 3 < size else [PartSize(path, size)]


class Branch:
    """A part that the user could name, in a tree of such parts. `size` includes the children."""

    def __init__(self, route: graph.Route, obj: Any) -> None:
        self.route = route
        self.obj = obj
        self.children: list[Branch] = []
        self.size = 0


class Weigher:
    """Adds up all that an object holds, apart from libraries' objects. A shared part counts once.

    Large collections are most of the work, so the dry runs that follow get `shortcuts` through
    them. `is_plain(cls)` says that no dry run would do more with an instance than pass through.
    """

    def __init__(self, classifier: Classifier, is_plain: Callable[[type], bool]) -> None:
        self.shortcuts: dict[int, graph.Shortcut] = {}
        self._classifier = classifier
        self._is_plain = is_plain
        self._walk = GraphWalk(_visitor_for, [baseline.holders], classifier.goes_by_reference)
        self._seen_texts: set[int] = set()  # `GraphWalk.seen` leaves out str and bytes.
        self._total = 0

    def weigh(self, name: str, obj: object) -> tuple[int, list[Branch]]:
        """Return the size, and the heaviest parts."""
        root = Branch(((graph.ROOT, name),), obj)
        branches = _grow_tree(root, self._classifier)
        # A branch is weighed in its turn, and not as a part of a child that points back to it.
        for seen in (self._walk.seen, self._seen_texts):
            seen.update(id(branch.obj) for branch in branches)
        for branch in reversed(branches):
            for seen in (self._walk.seen, self._seen_texts):
                seen.discard(id(branch.obj))
            self._total = 0
            is_large = id(type(branch.obj)) in graph.CONTAINERS and len(branch.obj) > _LARGE
            is_large = is_large and id(branch.obj) not in baseline.holders
            self._walk.visit(self._add_plain(branch.obj) if is_large else [branch.obj], self._add)
            branch.size = self._total + sum(child.size for child in branch.children)
        heavy = _heavy_parts(root, max(root.size * _NOTABLE_SHARE, _NOTABLE_BYTES))
        return root.size, sorted(heavy, key=lambda branch: -branch.size)[:_MOST_SHOWN]

    def _add_plain(self, collection: object) -> list[Any]:
        """Weigh what is plain in a collection, note a shortcut through it, and return the rest."""
        rest: list[Any] = []

        def set_aside(group: list[Any]) -> tuple[()]:
            rest.extend(group)
            return ()

        def skip(obj: object) -> bool:
            rest.append(obj)
            return True

        def add(cls: type, group: list[Any]) -> None:
            if id(cls) in SCALARS or self._is_plain(cls):
                self._add(cls, group)

        suspects = (self._walk.seen, baseline.holders)
        inner = GraphWalk(lambda cls: None if self._is_plain(cls) else set_aside, suspects, skip)
        inner.visit([collection], add)
        self._walk.seen.update(inner.seen.difference(map(id, rest)))
        self.shortcuts[id(collection)] = graph.Shortcut(inner, rest)
        return rest

    def _add(self, cls: type, group: list[Any]) -> None:
        if issubclass(cls, _WEIGHTLESS) or cls is bool or cls is type(None):
            return
        if cls is str or cls is bytes:
            by_id = dict(zip(map(id, group), group, strict=True))
            for key in self._seen_texts.intersection(by_id):
                del by_id[key]
            self._seen_texts.update(by_id)
            group = list(by_id.values())
        estimate = _adapters_estimator(cls)
        with contextlib.suppress(Exception):  # Its library cannot say.
            size = estimate(group).size if estimate else sum(map(_size_function(cls), group))
            self._total += int(size)


@layout.per_class
def _adapters_estimator(cls: type) -> Any:
    """For arrays and tensors: by this measure, a storage that many tensors share counts once."""
    return find_for_class(SIZE_ESTIMATORS, cls)


def _grow_tree(root: Branch, classifier: Classifier) -> list[Branch]:
    """Give a branch its descendants. Return all the branches, each before its children."""
    branches = {id(root.obj): root}

    def nameable_edges(obj: object, _: int) -> Iterator[graph.Edge]:
        cls = type(obj)
        if issubclass(cls, _WEIGHTLESS) or _adapters_estimator(cls):
            return
        edges, route = list(graph.edges(obj, _WIDEST + 1)), branches[id(obj)].route
        if len(edges) > _WIDEST or len(route) > _LONGEST_ROUTE or len(branches) > _MOST_BRANCHES:
            return
        for step, part in edges:
            is_private = step[0] == graph.ATTRIBUTE and str(step[1]).startswith("_")
            if is_private and not is_user_class(cls):
                continue
            if id(type(part)) in SCALARS or not classifier.goes_by_reference(part):
                yield step, part

    for holder, step, part in graph.walk(graph.unnamed(root.obj), nameable_edges):
        if id(part) not in branches:
            parent = branches[id(holder)]
            branches[id(part)] = Branch((*parent.route, step), part)
            parent.children.append(branches[id(part)])
    return list(branches.values())


def _heavy_parts(branch: Branch, least: float) -> Iterator[Branch]:
    for child in branch.children:
        if child.size >= least:
            deeper = list(_heavy_parts(child, least))
            is_explained = sum(part.size for part in deeper) >= _EXPLAINING_SHARE * child.size
            yield from deeper if is_explained else [child]


def _visitor_for(cls: type) -> Visitor:
    if estimate := _adapters_estimator(cls):
        return lambda group: estimate(group).parts
    if issubclass(cls, _WEIGHTLESS):
        return lambda _: ()
    if issubclass(cls, (FunctionType, GeneratorType)):  # `gc.get_referents` leads to their globals.
        return lambda group: [(obj, [part for _, part in graph.edges(obj)]) for obj in group]
    return None
