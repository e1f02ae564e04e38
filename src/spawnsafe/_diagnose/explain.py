"""Implements `spawnsafe.explain()`: what stops an object from being sent, and how large it is.

In the caller's process, the object is weighed, and given two dry runs: as stock pickle would send
it, and as a snapshot would. The fields of `Explanation`, `Obstacle` and `Part`, and the printed
text, are public.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import html
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from .. import _adapters
from .._compat import interpreter, layout, mp
from .._inspect import graph, names, sites
from .._inspect.graph import GraphWalk, RouteWithHolders
from .._inspect.ownership import is_user_namespace
from .._inspect.source_files import source_of
from .._libraries import baseline, recording
from .._notebook import ipython
from .._pickling import placeholder, recipes
from .._pickling.pickler import Classifier, SnapshotReducer
from .._snapshot import capture, rerun_plan, worker_options
from .._snapshot.program import Program
from .._snapshot.pruning import Pruner
from . import sizes
from .console import printable, size_in_words
from .dry_runs import DryRun, Parts, StockDryRun, parts_of

Refused = list[tuple[Any, placeholder.Obstacle]]

_IN_NOTEBOOK = "Run %load_ext spawnsafe first, or move it to a .py file and import it from there."
_IN_A_FILE = r"\1 the top level of a .py file that the notebook imports"
_MOST_ALIKE = 20  # The most objects that are listed for one obstacle.
_SURELY_SHALLOW, _SURELY_TOO_DEEP = 100, 1_000_000  # Levels of nesting, for stock pickle.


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
            lines += ["", f"{_subject(obstacle)} stops {_what_it_stops(obstacle)}."]
            lines += (f"  {line}" for line in (obstacle.cause, obstacle.remedy))
        if self.unchecked:
            lines += ["", _unchecked_line(self)]
        if self.heaviest:
            lines += ["", "Heaviest parts:"]
            lines += (f"  {size_in_words(p.size):>9}  {p.path} ({p.type})" for p in self.heaviest)
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        rows = [(_subject(o), _what_it_stops(o), o.cause, o.remedy) for o in self.obstacles]
        parts = [(part.path, part.type, size_in_words(part.size)) for part in self.heaviest]
        return "".join(
            (
                f"<p><b>{html.escape(_headline(self))}</b></p>",
                _html_table(("Obstacle", "Stops", "Why", "What to change"), rows),
                f"<p>{html.escape(_unchecked_line(self))}</p>" if self.unchecked else "",
                _html_table(("Heaviest parts", "Type", "Size"), parts),
            )
        )


def _headline(report: Explanation) -> str:
    stock = sum(obstacle.count for obstacle in report.obstacles if obstacle.stops_pickle)
    ours = sum(obstacle.count for obstacle in report.obstacles if obstacle.stops_spawnsafe)
    summary = f"{_count_in_words(stock)} stock pickle, and {_count_in_words(ours)} spawnsafe"
    summary = summary if stock or ours else "nothing stops stock pickle or spawnsafe"
    return f"{report.name} ({report.type}, {size_in_words(report.size)}): {summary}."


def _count_in_words(count: int) -> str:
    return {0: "nothing stops", 1: "1 obstacle stops"}.get(count, f"{count:,} obstacles stop")


def _subject(obstacle: Obstacle) -> str:
    others = f", with {obstacle.count - 1:,} more like it," if obstacle.count > 1 else ""
    return obstacle.path + others


def _what_it_stops(obstacle: Obstacle) -> str:
    if obstacle.stops_pickle and obstacle.stops_spawnsafe:
        return "both stock pickle and spawnsafe"
    return "stock pickle only" if obstacle.stops_pickle else "spawnsafe only"


def _unchecked_line(report: Explanation) -> str:
    return f"Not checked, since pickling them closes something: {', '.join(report.unchecked)}."


def _html_table(heads: tuple[str, ...], rows: list[Any]) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        first, *rest = map(html.escape, cells)
        texts = [f"<code>{first}</code>" if tag == "td" else first, *rest]
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    lines = [row("th", heads), *(row("td", cells) for cells in rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""


class SnapshotDryRun(DryRun):
    """Acts as the snapshot's pickler, as if the object were an argument of a worker."""

    def __init__(self) -> None:
        _adapters.load()
        recording.catch_up()
        super().__init__()
        self._program = Program()
        self.classifier = Classifier()
        self._attachments = recipes.Attachments(concurrent=True)
        self._attachments.is_argument = self._attachments.is_used_argument = lambda _: True
        _adapters.add_user_readers(worker_options.readers)
        self._reducer = SnapshotReducer(self._attachments, self.classifier)

    def run(self, obj: object, shortcuts: dict[int, graph.Shortcut]) -> GraphWalk:
        """Fill `refused` with what would neither reach a worker, nor be made there by a rerun."""
        walk = GraphWalk(self.visitor_for, [baseline.holders], self.classifier.goes_by_reference)
        walk.shortcuts = shortcuts
        namespaces = map(layout.namespace_of, sys.modules.copy().values())
        walk.seen.update(map(id, [sys.modules, *filter(None, namespaces)]))
        with mp.spawning(self._attachments):
            walk.visit([obj])
        program, classifier, uncarried = self._program, self.classifier, self._attachments.uncarried
        pruner = Pruner(program, classifier, [obj], fixed_code=False)
        remade = rerun_plan.plan_for_uncarried(uncarried, program, pruner, classifier).remade
        self.refused = [pair for pair in self.refused if id(pair[0]) not in remade]
        return walk

    def _is_plain(self, cls: type) -> bool:
        special = recipes.find_for_class(recipes.REDUCERS, cls)
        return super()._is_plain(cls) and (not special or special in recipes.PLAIN_COPY_REDUCERS)

    def _note_refused_arrays(self, group: list[Any], estimate: recipes.SizeEstimate) -> None:
        is_refused = recipes.find_for_class(recipes.REFUSAL_CHECKS, type(group[0]))
        for obj in filter(is_refused, group) if is_refused else ():
            if not getattr(obj, "is_cuda", False):  # A CUDA argument goes by torch's reducer.
                self._parts(obj)

    def _parts(self, obj: Any) -> Parts:
        uncarried = self._attachments.uncarried
        before = len(uncarried)
        parts = list(parts_of(self._reducer(obj)))
        self.refused += ((item.obj, item.obstacle) for item in uncarried[before:])
        if type(obj) is FunctionType and is_user_namespace(obj.__globals__):
            parts += (value for _, value in graph.named_globals(obj))
        return parts


class _Refusal(NamedTuple):
    obj: object
    obstacle: placeholder.Obstacle
    place: RouteWithHolders
    alike: int  # How many objects with the same obstacle this entry stands for.


def explain_object(obj: object, name: str) -> Explanation:
    """Look at an object as each pickler would, and weigh it."""
    with capture.reading_program(), interpreter.no_warnings():
        ours, stock = SnapshotDryRun(), StockDryRun()
        is_plain = layout.per_class(
            lambda cls: not (ours.visitor_for(cls) or stock.visitor_for(cls))
        )
        weigher = sizes.Weigher(ours.classifier, is_plain)
        size, branches = weigher.weigh(name, obj)
        our_walk = ours.run(obj, weigher.shortcuts)
        stock_walk = GraphWalk(stock.visitor_for)
        stock_walk.shortcuts = weigher.shortcuts
        with mp.spawning(recipes.Attachments(concurrent=True)):  # Locks pickle only at a start.
            stock_walk.visit([obj], functools.partial(_note_not_importable, stock.refused))
        roots = [(name, obj)]
        stock_found = list(_locate(stock.refused, stock_walk, roots))
        our_found = list(_locate(ours.refused, our_walk, roots))
        unchecked = stock_walk.routes_to(roots, stock.unchecked[:_MOST_ALIKE])
    merged = _merge(stock_found, our_found, stock.refused, ours.refused)
    obstacles = (*merged, *depth_obstacles(name, obj, stock_walk.depth))
    parts = (Part(graph.format_route(b.route), _type_name(b.obj), b.size) for b in branches)
    paths = (graph.format_route(place.route) for place in unchecked)
    return Explanation(name, _type_name(obj), size, obstacles, tuple(parts), tuple(paths))


def _note_not_importable(refused: Refused, cls: type, group: list[Any]) -> None:
    """Add the definitions that pickle sends by a name which a spawned worker would not have."""
    main = layout.namespace_of(sys.modules.get("__main__"))
    source = source_of(main)
    for obj in group if cls is FunctionType or issubclass(cls, type) else ():
        module, qualified = names.name_of(obj)
        if module != "__main__" or names.look_up(module, qualified) is not obj:
            continue
        site, what = sites.of_definition(obj), f"It is sent by its name, {qualified}"
        what += f", and is defined at {site}" if site else ""
        if source.path is None or ipython.shell() is not None:
            cause = f"{what}. A spawned worker cannot import what a cell or a prompt defines."
            refused.append((obj, placeholder.Obstacle(cause, _IN_NOTEBOOK)))
        elif qualified.partition(".")[0] in source.bound_under_guard_only:
            cause = f"{what}. A spawned worker's import skips the main guard."
            refused.append((obj, placeholder.Obstacle(cause, "Move it above the main guard.")))


def _for_notebook(text: str) -> str:
    """Name cells by their numbers, and do not advise a top level that workers cannot import."""
    cells = ipython.cell_numbers()
    for path in filter(text.__contains__, cells):
        text = re.sub(re.escape(path) + r":(\d+)", rf"cell {cells[path]}, line \1", text)
    return re.sub(r"(at|to) the top level of (a|its) module", _IN_A_FILE, text) if cells else text


def _locate(
    refused: Refused, walk: GraphWalk, roots: list[tuple[str, object]]
) -> Iterator[_Refusal]:
    """Find routes to the first few objects with each obstacle. The last stands for the rest."""
    alike = collections.defaultdict(list)
    for part, obstacle in refused:
        alike[obstacle].append(part)
    # `gc.get_referents` reverses lists and tuples, so the first items may be at either end.
    ends = {k: [*v[:_MOST_ALIKE], *v[_MOST_ALIKE:][-_MOST_ALIKE:]] for k, v in alike.items()}
    places = iter(walk.routes_to(roots, [part for parts in ends.values() for part in parts]))
    for obstacle, parts in ends.items():
        found = [_Refusal(part, obstacle, next(places), 1) for part in parts]
        found.sort(key=lambda one: [index for _, index in one.place.route if type(index) is int])
        *first, last = found[:_MOST_ALIKE]
        yield from (*first, last._replace(alike=len(alike[obstacle]) - len(first)))


def _merge(
    stock_found: list[_Refusal], our_found: list[_Refusal], all_stock: Refused, all_ours: Refused
) -> Iterable[Obstacle]:
    """List each obstacle once. What stops both gets spawnsafe's remedy, which is the stricter."""
    stops_ours, stops_stock = ({id(part) for part, _ in each} for each in (all_ours, all_stock))
    # Stock pickle may get a little further into an object before it too gives up.
    stops_stock.update(id(holder) for found in stock_found for holder in found.place.holders)
    listed = [
        _public_obstacle(found, stock=id(found.obj) in stops_stock, ours=True)
        for found in our_found
    ]
    listed += (
        _public_obstacle(found, stock=True, ours=False)
        for found in stock_found
        if stops_ours.isdisjoint(map(id, (found.obj, *found.place.holders)))
    )
    return {(obstacle.path, obstacle.cause): obstacle for obstacle in listed}.values()


def _public_obstacle(found: _Refusal, *, stock: bool, ours: bool) -> Obstacle:
    obj, (route, holders) = found.obj, found.place
    while mp.is_stock(names.name_of(type(holders[-1]))[0]):
        # The user knows the queue, not the semaphores inside it.
        obj, route, holders = holders[-1], route[:-1], holders[:-1]
    cause, where = found.obstacle.cause, sites.of_definition(obj)
    origin = None if where else sites.of_object(route, holders, obj)
    if origin is not None:
        cause, where = f"{cause} {origin[0]}", origin[1]
    path, remedy = graph.format_route(route), _for_notebook(found.obstacle.remedy)
    cause, where = _for_notebook(cause), where and _for_notebook(where)
    return Obstacle(path, _type_name(obj), where, stock, ours, cause, remedy, found.alike)


def depth_obstacles(name: str, obj: object, depth: int) -> list[Obstacle]:
    """Return the obstacle for an object that is nested too deeply for stock pickle, if it is."""
    if depth < _SURELY_SHALLOW or _can_pickle_to(depth):
        return []
    cause = f"It is nested at least {depth:,} levels deep, and pickle recurses for each."
    remedy = "Keep the nodes in a list, and link them by their indexes."
    return [Obstacle(name, _type_name(obj), None, True, False, cause, remedy)]


def _can_pickle_to(depth: int) -> bool:
    if sys.version_info < (3, 12):  # Trying could overflow the C stack, if the limit is high.
        return 2 * depth < sys.getrecursionlimit()
    nested: list[Any] = []
    for _ in range(min(depth, _SURELY_TOO_DEEP)):
        nested = [nested]
    try:
        pickle.dumps(nested)
    except RecursionError:
        return False
    return True


def _type_name(obj: object) -> str:
    return names.describe(type(obj)).partition(" ")[2]
