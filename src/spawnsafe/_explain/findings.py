"""Puts an explanation together from a trial of each pickler."""

from __future__ import annotations

import collections
import pickle
import sys
from typing import Any

from .._cpython import collector, layout, mp
from .._pickling import graph, hooks, names, sites, tombstone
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


def explain(obj: object, name: str) -> Explanation:
    """Look at an object as each pickler would, and weigh it."""
    with capture.alone(), collector.paused(), layout.remembering(), hooks.no_warnings():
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
        stops_ours = {id(part): obstacle for part, obstacle in ours.refused}
        # What spawnsafe cannot carry either is told in its words, since they leave fewer ways out.
        both = [
            (part, stops_ours.pop(id(part))) for part, _ in stock.refused if id(part) in stops_ours
        ]
        settled = {id(part) for part, _ in both}
        obstacles = [
            *_listed(both, census, roots, True, True),
            *_listed(
                [p for p in ours.refused if id(p[0]) in stops_ours], our_census, roots, False, True
            ),
            *_listed(
                [p for p in stock.refused if id(p[0]) not in settled], census, roots, True, False
            ),
            *_depth(name, obj, census.depth),
        ]
        unchecked = census.places(roots, stock.unchecked[:_MOST_ALIKE])
    parts = (Part(graph.spell(part.route), _type(part.obj), part.size) for part in heavy)
    paths = (graph.spell(place.route) for place in unchecked)
    return Explanation(name, _type(obj), size, tuple(obstacles), tuple(parts), tuple(paths))


def _listed(
    refused: Refused, census: Census, roots: list[tuple[str, object]], stock: bool, ours: bool
) -> list[Obstacle]:
    """List them. Of many that are alike, the last one listed stands for the rest."""
    alike = collections.defaultdict(list)
    for part, obstacle in refused:
        alike[obstacle].append(part)
    # The collector goes through some containers backwards, so the first may be at either end.
    ends = {k: [*v[:_MOST_ALIKE], *v[_MOST_ALIKE:][-_MOST_ALIKE:]] for k, v in alike.items()}
    places = iter(census.places(roots, [part for parts in ends.values() for part in parts]))
    listed = []
    for obstacle, parts in ends.items():
        shown = sorted(((next(places), part) for part in parts), key=_in_order)[:_MOST_ALIKE]
        for at, (place, part) in enumerate(shown, 1):
            count = len(alike[obstacle]) - at + 1 if at == _MOST_ALIKE else 1
            listed.append(_obstacle(part, obstacle, place, stock, ours, count))
    return list({(obstacle.path, obstacle.cause): obstacle for obstacle in listed}.values())


def _in_order(found: tuple[Place, object]) -> list[int]:
    return [index for _, index in found[0].route if type(index) is int]


def _obstacle(
    obj: object, found: tombstone.Obstacle, place: Place, stock: bool, ours: bool, count: int
) -> Obstacle:
    while names.name_of(type(place.holders[-1]))[0].partition(".")[0] in mp.PACKAGES:
        # The user knows the queue, not the semaphores inside it.
        obj, place = place.holders[-1], Place(place.route[:-1], place.holders[:-1])
    cause, where = found.cause, sites.of_definition(obj)
    origin = None if where else sites.of_object(*place, obj)
    if origin is not None:
        cause, where = f"{cause} {origin[0]}", origin[1]
    path = graph.spell(place.route)
    return Obstacle(path, _type(obj), where, stock, ours, cause, found.remedy, count)


def _depth(name: str, obj: object, depth: int) -> list[Obstacle]:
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
