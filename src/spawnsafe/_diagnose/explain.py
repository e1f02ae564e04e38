"""Puts an explanation together from a trial of each pickler."""

from __future__ import annotations

import collections
import dataclasses
import html
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from .. import _adapters
from .._compat import interpreter, layout, mp
from .._compat.interpreter import no_warnings
from .._compat.layout import namespace_of
from .._inspect import graph, names, sites
from .._inspect.graph import FoundRoute, GraphWalk, named_globals
from .._inspect.ownership import is_user_namespace
from .._libraries import baseline, importing
from .._pickling import placeholder
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.recipes import (
    PLAIN_COPY_REDUCERS,
    REDUCERS,
    REFUSAL_CHECKS,
    Attachments,
    SizeEstimate,
    find_for_class,
)
from .._snapshot import capture, rerun_plan
from .._snapshot.program import Program
from .._snapshot.pruning import Pruner
from . import sizes
from .console import printable, size_in_words
from .dry_runs import DryRun, Parts, StockDryRun, parts_of

# SECTION: What `explain()` returns, and how that is shown.


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """Something that cannot be sent. `count` includes others like it that are not listed."""

    path: str
    type: str
    where: str | None
    stops_pickle: bool
    stops_spawnsafe: bool
    cause: str
    remedy: str
    count: int = 1


@dataclasses.dataclass(frozen=True)
class Part:
    """A heavy part, with its size in bytes."""

    path: str
    type: str
    size: int


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Print it, or read its fields. `unchecked` has the paths whose hooks were not safe to run."""

    name: str
    type: str
    size: int
    obstacles: tuple[Obstacle, ...]
    heaviest: tuple[Part, ...]
    unchecked: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, fit for `json.dumps`."""
        fields = dataclasses.asdict(self).items()
        return {name: list(value) if type(value) is tuple else value for name, value in fields}

    def __repr__(self) -> str:
        lines = [_headline(self)]
        for obstacle in self.obstacles:
            lines += ["", f"{_subject(obstacle)} stops {_victims(obstacle)}."]
            lines += (f"  {line}" for line in (obstacle.cause, obstacle.remedy))
        if self.unchecked:
            lines += ["", _unchecked(self)]
        if self.heaviest:
            lines += ["", "Heaviest parts:"]
            lines += (f"  {size_in_words(p.size):>9}  {p.path} ({p.type})" for p in self.heaviest)
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        rows = [(_subject(o), _victims(o), o.cause, o.remedy) for o in self.obstacles]
        parts = [(part.path, part.type, size_in_words(part.size)) for part in self.heaviest]
        return "".join(
            (
                f"<p><b>{html.escape(_headline(self))}</b></p>",
                _table(("Obstacle", "Stops", "Why", "What to change"), rows),
                f"<p>{html.escape(_unchecked(self))}</p>" if self.unchecked else "",
                _table(("Heaviest parts", "Type", "Size"), parts),
            )
        )


def _headline(report: Explanation) -> str:
    stock = sum(obstacle.count for obstacle in report.obstacles if obstacle.stops_pickle)
    ours = sum(obstacle.count for obstacle in report.obstacles if obstacle.stops_spawnsafe)
    verdict = f"{_many(stock)} stock pickle, and {_many(ours)} spawnsafe"
    verdict = verdict if stock or ours else "nothing stops stock pickle or spawnsafe"
    return f"{report.name} ({report.type}, {size_in_words(report.size)}): {verdict}."


def _many(count: int) -> str:
    return {0: "nothing stops", 1: "1 obstacle stops"}.get(count, f"{count:,} obstacles stop")


def _subject(obstacle: Obstacle) -> str:
    others = f", with {obstacle.count - 1:,} more like it," if obstacle.count > 1 else ""
    return obstacle.path + others


def _victims(obstacle: Obstacle) -> str:
    if obstacle.stops_pickle and obstacle.stops_spawnsafe:
        return "both stock pickle and spawnsafe"
    return "stock pickle only" if obstacle.stops_pickle else "spawnsafe only"


def _unchecked(report: Explanation) -> str:
    return f"Not checked, since pickling them closes something: {', '.join(report.unchecked)}."


def _table(heads: tuple[str, ...], rows: list[Any]) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        first, *rest = map(html.escape, cells)
        texts = [f"<code>{first}</code>" if tag == "td" else first, *rest]
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    lines = [row("th", heads), *(row("td", cells) for cells in rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""


# SECTION: Finds what a snapshot would leave behind, by asking its own reducers.


class SnapshotDryRun(DryRun):
    """Takes the object for an argument of a worker."""

    def __init__(self) -> None:
        _adapters.load()
        importing.catch_up()
        super().__init__()
        self._program = Program()
        self.classifier = Classifier(self._program.code_names.assigns)
        self._attachments = Attachments(concurrent=True)
        self._attachments.is_argument = lambda _: True
        self._reducer = SnapshotReducer(self._attachments, self.classifier)

    def run(self, obj: object, shortcuts: dict[int, tuple[GraphWalk, list[Any]]]) -> GraphWalk:
        """Fill `refused` with what would not reach a worker."""
        walk = GraphWalk(self.visitor_for, [baseline.holders], self.classifier.is_libraries)
        walk.shortcuts = shortcuts
        namespaces = map(namespace_of, sys.modules.copy().values())
        walk.seen.update(map(id, [sys.modules, *filter(None, namespaces)]))
        with mp.spawning(self._attachments):
            walk.take([obj])
        uncarried = self._attachments.uncarried
        pruner = Pruner(self._program, self.classifier, [obj], False)
        remade = rerun_plan.plan_for_uncarried(
            uncarried, self._program, pruner, self.classifier
        ).remade
        self.refused = [pair for pair in self.refused if id(pair[0]) not in remade]
        return walk

    def _is_plain(self, cls: type) -> bool:
        special = find_for_class(REDUCERS, cls)
        return super()._is_plain(cls) and (not special or special in PLAIN_COPY_REDUCERS)

    def _judge(self, group: list[Any], estimate: SizeEstimate) -> None:
        screen = find_for_class(REFUSAL_CHECKS, type(group[0]))
        for obj in filter(screen, group) if screen else ():
            if not getattr(obj, "is_cuda", False):  # As an argument, it goes by torch's reducer.
                self._parts(obj)

    def _parts(self, obj: Any) -> Parts:
        uncarried = self._attachments.uncarried
        before = len(uncarried)
        parts = list(parts_of(self._reducer(obj)))
        self.refused += ((leaf.obj, leaf.obstacle) for leaf in uncarried[before:])
        if type(obj) is FunctionType and is_user_namespace(obj.__globals__):
            parts += (value for _, value in named_globals(obj))
        return parts


_MOST_ALIKE = 20
_SURELY_SHALLOW, _SURELY_TOO_DEEP = 100, 1_000_000
Refused = list[tuple[Any, placeholder.Obstacle]]


class _Found(NamedTuple):
    obj: object
    obstacle: placeholder.Obstacle
    place: FoundRoute
    alike: int


def explain_object(obj: object, name: str) -> Explanation:
    """Look at an object as each pickler would, and weigh it."""
    with (
        capture.snapshot_lock(),
        interpreter.collector_paused(),
        layout.caching_per_class(),
        no_warnings(),
    ):
        ours, stock = SnapshotDryRun(), StockDryRun()
        is_plain = layout.per_class(
            lambda cls: not (ours.visitor_for(cls) or stock.visitor_for(cls))
        )
        scales = sizes.Scales(ours.classifier, is_plain)
        size, heavy = scales.weigh(name, obj)
        our_census = ours.run(obj, scales.shortcuts)
        walk = GraphWalk(stock.visitor_for)
        walk.shortcuts = scales.shortcuts
        with mp.spawning(
            Attachments(concurrent=True)
        ):  # Locks and queues can be a process's arguments.
            walk.take([obj])
        roots = [(name, obj)]
        of_stock = list(_located(stock.refused, walk, roots))
        of_ours = list(_located(ours.refused, our_census, roots))
        unchecked = walk.places(roots, stock.unchecked[:_MOST_ALIKE])
    obstacles = [
        *_merged(of_stock, of_ours, stock.refused, ours.refused),
        *depth_obstacles(name, obj, walk.depth),
    ]
    parts = (Part(graph.format_route(part.route), _type(part.obj), part.size) for part in heavy)
    paths = (graph.format_route(place.route) for place in unchecked)
    return Explanation(name, _type(obj), size, tuple(obstacles), tuple(parts), tuple(paths))


def _located(
    refused: Refused, walk: GraphWalk, roots: list[tuple[str, object]]
) -> Iterator[_Found]:
    """Of many that are alike, the last one that is yielded stands for the rest."""
    alike = collections.defaultdict(list)
    for part, obstacle in refused:
        alike[obstacle].append(part)
    # The collector goes through some containers backwards, so the first may be at either end.
    ends = {k: [*v[:_MOST_ALIKE], *v[_MOST_ALIKE:][-_MOST_ALIKE:]] for k, v in alike.items()}
    places = iter(walk.places(roots, [part for parts in ends.values() for part in parts]))
    for obstacle, parts in ends.items():
        found = [_Found(part, obstacle, next(places), 1) for part in parts]
        found.sort(key=lambda one: [index for _, index in one.place.route if type(index) is int])
        *first, last = found[:_MOST_ALIKE]
        yield from (*first, last._replace(alike=len(alike[obstacle]) - len(first)))


def _merged(
    of_stock: list[_Found], of_ours: list[_Found], all_stock: Refused, all_ours: Refused
) -> Iterable[Obstacle]:
    """What stops both is told in spawnsafe's words, since they leave fewer ways out."""
    stops_ours, stops_stock = ({id(part) for part, _ in each} for each in (all_ours, all_stock))
    # Stock pickle may get a little further into an object before it too gives up.
    stops_stock.update(id(holder) for found in of_stock for holder in found.place.holders)
    listed = [_obstacle(found, id(found.obj) in stops_stock, True) for found in of_ours]
    listed += (
        _obstacle(found, True, False)
        for found in of_stock
        if stops_ours.isdisjoint(map(id, (found.obj, *found.place.holders)))
    )
    return {(obstacle.path, obstacle.cause): obstacle for obstacle in listed}.values()


def _obstacle(found: _Found, stock: bool, ours: bool) -> Obstacle:
    obj, (route, holders) = found.obj, found.place
    while names.name_of(type(holders[-1]))[0].partition(".")[0] in mp.PACKAGES:
        # The user knows the queue, not the semaphores inside it.
        obj, route, holders = holders[-1], route[:-1], holders[:-1]
    cause, where = found.obstacle.cause, sites.of_definition(obj)
    origin = None if where else sites.of_object(route, holders, obj)
    if origin is not None:
        cause, where = f"{cause} {origin[0]}", origin[1]
    path, remedy = graph.format_route(route), found.obstacle.remedy
    return Obstacle(path, _type(obj), where, stock, ours, cause, remedy, found.alike)


def depth_obstacles(name: str, obj: object, depth: int) -> list[Obstacle]:
    """Return the obstacle for an object that is nested too deeply for stock pickle, if it is."""
    if depth < _SURELY_SHALLOW or _can_pickle_to(depth):
        return []
    cause = f"It is nested at least {depth:,} levels deep, and pickle recurses for each."
    remedy = "Keep the nodes in a list, and link them by their indexes."
    return [Obstacle(name, _type(obj), None, True, False, cause, remedy)]


def _can_pickle_to(depth: int) -> bool:
    if sys.version_info < (3, 12):  # A trial could overflow the C stack, if the limit is high.
        return 2 * depth < sys.getrecursionlimit()
    nested: list[Any] = []
    for _ in range(min(depth, _SURELY_TOO_DEEP)):
        nested = [nested]
    try:
        pickle.dumps(nested)
    except RecursionError:
        return False
    return True


def _type(obj: object) -> str:
    return names.describe(type(obj)).partition(" ")[2]
