"""Plans to run top-level statements again, for a value that only they can make.

That is the last resort for a value that worker code *names* (mentions) and that cannot be carried.
The parent (`capture`) plans for what it could not pickle, and a worker (`restore`) for what it
could not load. `rerunning` carries out the plan.
"""

from __future__ import annotations

import ast
import marshal
import mmap
import threading
from collections.abc import Container, Iterator
from typing import Any

from .._compat import layout, mp
from .._compat.records import NamedTuple
from .._inspect import bytecode, graph
from .._inspect.names import name_of
from .._inspect.ownership import is_user_object
from .._inspect.source_files import bound_names, source_of
from .._pickling.pickler import Classifier
from .._pickling.recipes import InexactCopy, Uncarried
from . import library_settings, remade_values, worker_options
from .headers import RemadeValue, Rerun, path_of_global
from .program import Program
from .pruning import Pruner, Reach, names_in_library_bases
from .reporting import Loss
from .rerun_statements import Statements

_Root = tuple[graph.Step, Any]  # A global, as the start of a route.

# Bounds on the search for a value: the items of each container, and the steps from a global.
_MOST_ITEMS, _LONGEST_ROUTE = 200, 16
_MMAP = "It is an anonymous mmap, and what is written to a new one is shared with nobody."
_LAZY = "It cannot be carried, so worker code makes its own, without what the parent did to it."


class _Missing(NamedTuple):
    """A value that a worker needs and would not have."""

    route: graph.Route
    obj: object
    is_lazy: bool = False  # Whether worker code makes it on demand.


class RerunPlan:
    """What workers are to make again, and the warnings that go with it."""

    def __init__(self, program: Program) -> None:
        self.reruns: list[Rerun] = []
        self.losses: list[Loss] = []
        self.remade: set[int] = set()  # The ids of the objects that workers will make again.
        self._program = program

    def add(self, module: str, missing: list[_Missing]) -> None:
        """Plan for some values in one module. Unrelated values get a rerun each, to fail alone."""
        names = dict.fromkeys(route[0][1] for route, _, _ in missing)
        alone = {name: Statements(self._program, module, {name}) for name in names}
        groups: list[set[Any]] = []  # Each has names and lines, and shares none with another.
        for each in alone.values():
            joined = {*each.subjects, *each.lines, *(each.inputs() & names.keys())}
            joined.update(*(group for group in groups if group & joined))
            groups = [*(group for group in groups if not group & joined), joined]
        for group in groups:
            statements = Statements(self._program, module, group & names.keys())
            values = []
            for route, obj, is_lazy in missing:
                is_made = bool(alone[name := route[0][1]].lines)
                if name not in group or not (is_made or is_lazy):
                    continue
                self.remade.add(id(obj))
                kind, progress = remade_values.kind_of(obj), remade_values.progress_of(obj)
                checksum = remade_values.checksum_of(obj) if is_made else None
                values.append(RemadeValue(route, kind, progress, is_lazy, checksum))
                cause = _MMAP if type(obj) is mmap.mmap else None if is_made else _LAZY
                cause = cause or (statements.why_outdated(name) if checksum is None else None)
                if cause is not None and (module, name) not in worker_options.overrides:
                    self.losses.append(Loss.of_remade(path_of_global(module, name), cause))
            if values:
                self.reruns.append(
                    Rerun(
                        module,
                        statements.codes(),
                        statements.lines,
                        values,
                        wider_codes=statements.wider_codes(),
                    )
                )


def plan_for_uncarried(
    uncarried: list[Uncarried], program: Program, pruner: Pruner, classifier: Classifier
) -> RerunPlan:
    """Plan, in the parent, for the uncarried objects that worker code names."""
    plan = RerunPlan(program)
    objects = {id(item.obj): item.obj for item in uncarried if _may_be_remade(item)}

    def stop(obj: object) -> bool:  # The user's classes are entered, for their attributes.
        return classifier.is_boundary(obj) and not (_is_class(obj) and is_user_object(obj))

    bounds = (stop, _MOST_ITEMS, _LONGEST_ROUTE)
    for module, namespace in program.globals.items() if objects else ():
        roots = _roots(namespace)
        if pruner.fixed_code:  # The worker's reach is then quick to find, and usually small.
            roots = _reached(roots, module, pruner.likely)
        nearby = graph.routes(roots, objects.keys() - plan.remade, *bounds)
        wrappers = [root for root in roots if _class_holds_any(root[1], objects, classifier)]
        if not nearby and not wrappers:
            continue
        reach = pruner.likely
        # Prefer a name that this module makes to one from `from database import connection`.
        top = (
            s
            for s in source_of(namespace).unguarded()
            if not isinstance(s, ast.Import | ast.ImportFrom)
        )
        made = {name for statement in top for name in bound_names(statement)}
        roots = sorted(_reached(roots, module, reach), key=lambda root: root[0][1] not in made)
        missing = [
            _Missing(route, objects[key], _is_made_on_demand(route, reach))
            for key, route in graph.routes(roots, nearby, *bounds).items()
            if _is_named(namespace, route, reach)
        ]
        missing += (_Missing((step,), value) for step, value in _reached(wrappers, module, reach))
        plan.add(module, missing)
    return plan


def _may_be_remade(item: Uncarried) -> bool:
    """A thread is never made again: to start it would be to repeat all that it did."""
    return not item.stops_start and not issubclass(type(item.obj), threading.Thread)


def plan_for_failures(failed: dict[int, object], planned: list[Rerun]) -> RerunPlan:
    """Plan, in a worker, for the values that could not be loaded, and that code will name."""
    program = Program()
    program.left_behind.update(failed)
    functions = (
        function
        for code in program.code
        for function in (bytecode.children(code) if code.co_name == "<module>" else [code])
    )
    statements = (marshal.loads(code) for rerun in planned for code in rerun.codes)
    named = set().union(*map(bytecode.mentions, (*functions, *statements)))
    plan = RerunPlan(program)

    def stop(obj: object) -> bool:
        if mp.is_stock(layout.module_name_of(type(obj))):  # A new lock would be shared with nobody.
            return True
        return id(obj) in failed or (_is_class(obj) and not is_user_object(obj))

    for module, namespace in program.globals.items():
        wanted = failed.keys() - plan.remade
        roots = [root for root in _roots(namespace) if root[0][1] in named]
        if routes := graph.routes(roots, wanted, stop, _MOST_ITEMS, _LONGEST_ROUTE):
            plan.add(module, [_Missing(route, failed[key]) for key, route in routes.items()])
    return plan


def plan_for_settings(program: Program, chosen: library_settings.Repeated) -> Rerun:
    """Plan, in the parent, a rerun that is wanted for what it does to a library."""
    statements = Statements(program, chosen.module, chosen.subjects, chosen.statements)
    return Rerun(chosen.module, statements.codes(), statements.lines, [], chosen.path)


def losses_in_rebuilt(
    copies: list[InexactCopy], roots: list[tuple[str, object]], program: Program, pruner: Pruner
) -> Iterator[Loss]:
    """Yield a loss for each object in worker code's reach that a reducer rebuilds imperfectly."""
    by_id = {id(obj): texts for obj, *texts in copies if id(obj) in pruner.likely.objects}
    named = [((graph.ROOT, label), value) for label, value in roots]
    for module, namespace in program.globals.items() if by_id else ():
        for (_, name), value in _roots(namespace):
            if (module, name) not in worker_options.overrides:
                named.append(((graph.ROOT, path_of_global(module, name)), value))
    for key, route in graph.routes(named, by_id).items():
        yield Loss.of_remade(graph.format_route(route), *by_id[key])


def _is_class(obj: object) -> bool:
    return issubclass(type(obj), type)


def _class_holds_any(value: object, ids: Container[int], classifier: Classifier) -> bool:
    """Whether a value's class is generated, as cffi's are, and holds an object in `ids`."""
    kind = type(value)
    if layout.is_native(kind) or is_user_object(kind) or classifier.has_library_name(kind):
        return False
    members = list(layout.class_dict(kind).values())
    parts = graph.breadth_first(members, classifier.is_boundary, _MOST_ITEMS)
    return any(id(part) in ids for _, part in parts)


def _roots(namespace: dict[str, Any]) -> list[_Root]:
    return [((graph.ATTRIBUTE, k), v) for k, v in namespace.items() if k != "__builtins__"]


def _reached(roots: list[_Root], module: str, reach: Reach) -> list[_Root]:
    return [(s, v) for s, v in roots if reach.wants(module, s[1]) or id(v) in reach.objects]


def _is_named(namespace: dict[str, Any], route: graph.Route, reach: Reach) -> bool:
    """Whether worker code names each attribute on a route, up to where a library takes over."""
    holder = namespace[route[0][1]]
    for (form, key), part in zip(route[1:], graph.along(holder, route[1:]), strict=True):
        if form == graph.ATTRIBUTE and not key.startswith("__"):
            # The attributes of a `SimpleNamespace` or an `argparse.Namespace` are the user's.
            if not is_user_object(holder) and name_of(type(holder))[0] not in ("types", "argparse"):
                return True
            # `nn.Module`'s own methods read `_parameters`, which the user's subclass never names.
            is_read = key in reach.wanted or key in names_in_library_bases(type(holder))
            if not is_read and "getattr" not in reach.wanted:
                return False
        holder = part
    return True


def _is_made_on_demand(route: graph.Route, reach: Reach) -> bool:
    """Whether worker code both assigns a value and looks at it, as in `if client is None`."""
    form, name = route[-1]
    if len(route) == 1:
        return any(name in bytecode.rebound(c) & bytecode.read_globals(c) for c in reach.code)
    if form == graph.ATTRIBUTE:  # A reader of the attribute must be, or call, a writer of it.
        codes = [code for code in reach.code if code.co_name != "__init__"]
        writers = {code.co_name for code in codes if name in bytecode.assigned_attributes(code)}
        readers = (c for c in codes if name in bytecode.read_attributes(c) | bytecode.strings(c))
        return any(not writers.isdisjoint({c.co_name, *bytecode.names(c)}) for c in readers)
    naming_container = (code for code in reach.code if route[-2][1] in bytecode.names(code))
    return any(map(bytecode.stores_items, naming_container))
