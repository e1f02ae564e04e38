"""Chooses the top-level statements to run again, for a value that only they can make.

That is the last resort for a value that worker code names and that cannot be carried. The rest of
the module is not run: the statements find the snapshot's values under the other names.
"""

from __future__ import annotations

import marshal
import mmap
from collections.abc import Container, Iterator
from types import GeneratorType
from typing import Any

from .._cpython import bytecode, layout
from .._libraries.classification import is_users
from .._pickling import graph, names
from .._pickling.cargo import Leaf
from .._pickling.survey import Survey
from . import choices, statements
from .losses import Loss
from .preface import path_of_global
from .program import Program
from .pruning import Pruner
from .reach import Reach
from .remaking import Need, Rerun, kind_of, progress_of

_MOST_ITEMS = 200
_LONGEST_ROUTE = 16
_SHARED = "It is an anonymous mmap, and what is written to a new one is shared with nobody."
_ON_DEMAND = (
    "It cannot be carried, so worker code makes its own, without what the parent did to it."
)


class Plan:
    """What workers are to make again, and the doubts that go with it."""

    def __init__(self, program: Program) -> None:
        self.reruns: list[Rerun] = []
        self.losses: list[Loss] = []
        self.remade: set[int] = set()  # The ids of the leaves concerned.
        self._program = program

    def add(self, module: str, wanted: list[tuple[graph.Route, object, bool]]) -> None:
        """Plan for some values in a module: each has a route, and may be made on demand."""
        subjects = {statements.subject_of(self._program, module, route) for route, _, _ in wanted}
        possible = {s: statements.select(self._program, module, {s}) for s in subjects}
        chosen = statements.select(self._program, module, {s for s in subjects if possible[s]})
        needs = []
        for route, obj, is_lazy in wanted:
            own = possible[statements.subject_of(self._program, module, route)]
            if own is not None or is_lazy:
                self.remade.add(id(obj))
                needs.append(Need(route, kind_of(obj), progress_of(obj), is_lazy))
                doubt = _ON_DEMAND if own is None else own.doubt(chosen or own)
                doubt = _SHARED if type(obj) is mmap.mmap else doubt
                if doubt is not None and not (type(obj) is GeneratorType and own is None):
                    self._doubt(module, route, doubt)
        if needs:
            codes = [] if chosen is None else [marshal.dumps(code) for code in chosen.codes()]
            lines = [] if chosen is None else chosen.lines
            self.reruns.append(Rerun(module, codes, lines, needs))

    def _doubt(self, module: str, route: graph.Route, cause: str) -> None:
        if (module, route[0][1]) not in choices.overrides:
            self.losses.append(Loss.of_remade(path_of_global(module, route[0][1]), cause))


def for_leaves(leaves: list[Leaf], program: Program, pruner: Pruner, survey: Survey) -> Plan:
    """Plan for the leaves that worker code names."""
    plan = Plan(program)
    objects = {id(leaf.obj): leaf.obj for leaf in leaves if not leaf.stops_start}
    bounds = (_stop_at(survey), _MOST_ITEMS, _LONGEST_ROUTE)
    for module, namespace in program.globals.items() if objects else ():
        roots = _roots(namespace)
        if pruner.closed:  # What it can reach is then quick to find, and usually little.
            roots = _reached(roots, module, pruner.likely)
        nearby = graph.routes(roots, objects.keys() - plan.remade, *bounds)
        wrappers = list(_with_leaves_in_class(roots, objects, survey))
        if nearby or wrappers:
            reach = pruner.likely
            made = statements.bound_names(program, module)
            # Another name may have been given to it, as by `from database import connection`.
            roots = sorted(_reached(roots, module, reach), key=lambda root: root[0][1] not in made)
            routes = graph.routes(roots, nearby, *bounds).items()
            named = [(route, key) for key, route in routes if _is_named(namespace, route, reach)]
            wanted = [(r, objects[key], _is_made_on_demand(r, reach)) for r, key in named]
            wanted += (((step,), value, False) for step, value in _reached(wrappers, module, reach))
            plan.add(module, wanted)
    return plan


def doubts(
    found: list[tuple[object, str, str]],
    roots: list[tuple[str, object]],
    program: Program,
    pruner: Pruner,
) -> Iterator[Loss]:
    """Yield the losses in what reducers rebuild imperfectly, if worker code can reach it."""
    by_id = {id(obj): sentences for obj, *sentences in found if id(obj) in pruner.likely.objects}
    named = [((graph.ROOT, label), value) for label, value in roots]
    for module, namespace in program.globals.items() if by_id else ():
        own = (pair for pair in _roots(namespace) if (module, pair[0][1]) not in choices.overrides)
        named += (((graph.ROOT, path_of_global(module, step[1])), value) for step, value in own)
    for key, route in graph.routes(named, by_id).items():
        yield Loss.of_remade(graph.spell(route), *by_id[key])


def for_failures(failed: dict[int, object], program: Program) -> Plan:
    """Plan, in a worker, for the values that were sent and could not be put together again."""
    plan = Plan(program)

    def stop(obj: object) -> bool:
        return id(obj) in failed or (issubclass(type(obj), type) and not is_users(obj))

    for module, namespace in program.globals.items():
        wanted = failed.keys() - plan.remade
        routes = graph.routes(_roots(namespace), wanted, stop, _MOST_ITEMS, _LONGEST_ROUTE)
        if routes:
            plan.add(module, [(route, failed[key], False) for key, route in routes.items()])
    return plan


def _with_leaves_in_class(
    roots: list[Any], leaves: Container[int], survey: Survey
) -> Iterator[Any]:
    """Yield the globals for which a library has made a class that holds a leaf, as cffi does."""
    for step, value in roots:
        kind = type(value)
        if not (layout.is_native(kind) or is_users(kind) or survey.has_library_name(kind)):
            parts = graph.nearby([*layout.class_dict(kind).values()], survey.is_shut, _MOST_ITEMS)
            if any(id(part) in leaves for _, part in parts):
                yield step, value


def _roots(namespace: dict[str, Any]) -> list[Any]:
    return [((graph.ATTRIBUTE, k), v) for k, v in namespace.items() if k != "__builtins__"]


def _reached(roots: list[Any], module: str, reach: Reach) -> list[Any]:
    return [
        root for root in roots if reach.wants(module, root[0][1]) or id(root[1]) in reach.objects
    ]


def _stop_at(survey: Survey) -> Any:
    return lambda obj: survey.is_shut(obj) and not (issubclass(type(obj), type) and is_users(obj))


def _is_named(namespace: dict[str, Any], route: graph.Route, reach: Reach) -> bool:
    """Whether worker code names each attribute on a route, up to where a library takes over."""
    holder = namespace[route[0][1]]
    for step, part in zip(route[1:], graph.along(holder, route[1:]), strict=True):
        if step[0] == graph.ATTRIBUTE and not step[1].startswith("__"):
            if not is_users(holder) and names.name_of(type(holder))[0] not in ("types", "argparse"):
                return True
            if step[1] not in reach.wanted and "getattr" not in reach.wanted:
                return False
        holder = part
    return True


def _is_made_on_demand(route: graph.Route, reach: Reach) -> bool:
    """Whether worker code both assigns the value and looks at it, as in `if client is None`."""
    form, name = route[-1]
    if len(route) == 1:
        return any(name in bytecode.rebound(c) & bytecode.read_globals(c) for c in reach.code)
    if form == graph.ATTRIBUTE:
        codes = [code for code in reach.code if code.co_name != "__init__"]
        makers = {code.co_name for code in codes if name in bytecode.assigned_attributes(code)}
        readers = (c for c in codes if name in bytecode.read_attributes(c) | bytecode.strings(c))
        return any(not makers.isdisjoint({c.co_name, *bytecode.names(c)}) for c in readers)
    users = (code for code in reach.code if route[-2][1] in bytecode.names(code))
    return any(bytecode.stores_items(code) for code in users)
