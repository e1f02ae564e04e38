"""Raises in the parent, where the program can act on it, if a worker is sure to fail."""

from __future__ import annotations

import types
from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import NotCarriedError
from .._pickling import graph
from .._pickling.cargo import Leaf
from .._pickling.survey import Survey
from .._pickling.tombstone import Obstacle, Tombstone, obstacle_of
from .preface import path_of_global
from .program import Program
from .pruning import Pruner

_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


def _refusal(obstacle: Obstacle, path: str) -> NotCarriedError:
    return NotCarriedError(obstacle.message(path, "cannot be sent to a worker"))


def check_direct(direct: Iterable[tuple[str, Any]], leaves: Sequence[Leaf]) -> None:
    """Refuse a target or argument that is itself something which stays behind."""
    obstacles = {id(leaf.obj): leaf.obstacle for leaf in leaves}
    for label, value in direct:
        if type(value) is Tombstone:
            raise _refusal(obstacle_of(value), label)
        owner = value.__self__ if any(type(value) is kind for kind in _METHODS) else value
        if id(owner) in obstacles:
            raise _refusal(obstacles[id(owner)], label)


def check_locks(
    roots: Iterable[tuple[str, Any]],
    leaves: Sequence[Leaf],
    program: Program,
    pruner: Pruner,
    survey: Survey,
) -> None:
    """Refuse if worker code can reach a lock that stays behind: without it, others would wait."""
    fatal = {id(leaf.obj): leaf.obstacle for leaf in leaves if leaf.stops_start}
    if not fatal:
        return
    named = list(roots)
    for module, namespace in program.globals.items():
        wanted = (name for name in namespace if pruner.likely.wants(module, name))
        named += ((path_of_global(module, name), namespace[name]) for name in wanted)
    steps = (((graph.ROOT, label), value) for label, value in named)
    for key, route in graph.routes(steps, fatal, survey.is_shut).items():
        while route[-1][0] == graph.ATTRIBUTE and route[-1][1].startswith("_"):
            route = route[:-1]  # The user knows the queue, not the semaphore inside it.
        raise _refusal(fatal[key], graph.spell(route))
