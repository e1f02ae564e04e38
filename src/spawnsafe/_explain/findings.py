"""Puts an explanation together from a trial of each pickler."""

from __future__ import annotations

import collections
import pickle
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._cpython import collector, layout, mp
from .._cpython.warning_filters import no_warnings
from .._pickling import graph, names, sites, tombstone
from .._pickling.cargo import Cargo
from .._pickling.census import Census, Place
from .._pickling.trial import StockTrial
from .._snapshot import capture
from . import weights
from .report import Explanation, Obstacle, Part
from .snapshot_trial import SnapshotTrial

_MOST_ALIKE = 20
_SURELY_SHALLOW, _SURELY_TOO_DEEP = 100, 1_000_000
Refused = list[tuple[Any, tombstone.Obstacle]]


class _Found(NamedTuple):
    obj: object
    obstacle: tombstone.Obstacle
    place: Place
    alike: int


def explain(obj: object, name: str) -> Explanation:
    """Look at an object as each pickler would, and weigh it."""
    with capture.alone(), collector.paused(), layout.remembering(), no_warnings():
        ours, stock = SnapshotTrial(), StockTrial()
        is_plain = layout.per_class(
            lambda cls: not (ours.visitor_for(cls) or stock.visitor_for(cls))
        )
        scales = weights.Scales(ours.survey, is_plain)
        size, heavy = scales.weigh(name, obj)
        our_census = ours.run(obj, scales.shortcuts)
        census = Census(stock.visitor_for)
        census.shortcuts = scales.shortcuts
        with mp.spawning(Cargo(concurrent=True)):  # Locks and queues can be a process's arguments.
            census.take([obj])
        roots = [(name, obj)]
        of_stock = list(_located(stock.refused, census, roots))
        of_ours = list(_located(ours.refused, our_census, roots))
        unchecked = census.places(roots, stock.unchecked[:_MOST_ALIKE])
    obstacles = [
        *_merged(of_stock, of_ours, stock.refused, ours.refused),
        *depth_obstacles(name, obj, census.depth),
    ]
    parts = (Part(graph.spell(part.route), _type(part.obj), part.size) for part in heavy)
    paths = (graph.spell(place.route) for place in unchecked)
    return Explanation(name, _type(obj), size, tuple(obstacles), tuple(parts), tuple(paths))


def _located(refused: Refused, census: Census, roots: list[tuple[str, object]]) -> Iterator[_Found]:
    """Of many that are alike, the last one that is yielded stands for the rest."""
    alike = collections.defaultdict(list)
    for part, obstacle in refused:
        alike[obstacle].append(part)
    # The collector goes through some containers backwards, so the first may be at either end.
    ends = {k: [*v[:_MOST_ALIKE], *v[_MOST_ALIKE:][-_MOST_ALIKE:]] for k, v in alike.items()}
    places = iter(census.places(roots, [part for parts in ends.values() for part in parts]))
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
    path, remedy = graph.spell(route), found.obstacle.remedy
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
