"""Chooses the top-level statements to run again, for a value that only they can make.

That is the last resort for a value that worker code names and that cannot be carried. The rest of
the module is not run: the statements find the snapshot's values under the other names.
"""

from __future__ import annotations

import ast
import collections
import copy
import marshal
import mmap
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .._compat import layout
from .._compat.interpreter import no_warnings
from .._compat.layout import SCALARS
from .._inspect import bytecode, graph, names
from .._inspect.ownership import is_definition, is_user_object
from .._inspect.source_files import bound_names, source_of
from .._pickling.pickler import Classifier
from .._pickling.recipes import Uncarried
from . import rerunning, worker_options
from .headers import RemadeValue, Rerun, path_of_global
from .program import Program
from .pruning import Pruner, Reach
from .reporting import Loss
from .rerunning import kind_of, progress_of

# SECTION: Picks out of a module's top level the statements that make some values, and nothing else.


# A global, or a class and one of its attributes.
Subject = tuple[str, ...]

_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# What is passed to these is run by workers, and not by the parent.
_FOR_WORKERS = re.compile(r"(i|star)?map(_async|_unordered)?|apply(_async)?|submit")
_STARTERS = {"Process", "Pool", "ProcessPoolExecutor", "DataLoader", "register_setup"}
# Compiled code writes files, and talks to databases, out of sight of `remaking`'s audit hook.
_WRITES = re.compile(r"^[wx][bt+-]*$|^\s*(drop|delete|insert|update|truncate|alter)\s", re.I)


def subject_of(program: Program, module: str, route: graph.Route) -> Subject:
    """Return what must be made again to get the value at the end of a route."""
    name = route[0][1]
    is_class = issubclass(type(program.globals[module][name]), type)
    return (name, route[1][1]) if is_class and route[1:] else (name,)


def top_level_names(program: Program, module: str) -> set[str]:
    """Return the globals that a module's top level binds, other than by importing them."""
    top = source_of(program.globals[module]).unguarded()
    return {name for one in top if not isinstance(one, _IMPORTS) for name in bound_names(one)}


def select(program: Program, module: str, subjects: set[Subject]) -> Selection | None:
    """Return the statements, or None if there are none that can safely be run again."""
    source = source_of(program.globals[module])
    if not subjects or source.tree is None or source.was_edited(program.started):
        return None
    selection = Selection(program, module, subjects)
    return selection if selection.makes_something and not selection.may_destroy() else None


class Selection:
    """Some statements of one module, in order."""

    def __init__(self, program: Program, module: str, subjects: set[Subject]) -> None:
        self._program = program
        self._module = module
        self._namespace = program.globals[module]
        self._reached = program.top_level_at.get(module, sys.maxsize)
        self._top = list(source_of(self._namespace).unguarded())
        self._subjects = set(subjects)
        self._given = subjects
        while True:
            self._simple: list[ast.stmt] = []
            self._makers: list[ast.stmt] = []
            self._decorated: set[int] = set()  # The ids of the decorators that are applied again.
            self._kept = self._pruned(self._top, ())
            more: set[Subject] = {(name,) for name in self._inputs() if not self._is_settled(name)}
            more |= self._derived()
            if more <= self._subjects:
                break
            self._subjects |= more
        values = (getattr(statement, "value", statement) for statement in self._makers)
        self.makes_something = any(not isinstance(value, ast.Constant) for value in values)
        self.lines = [statement.lineno for statement in self._simple]

    def _pruned(self, body: Iterable[Any], owner: Subject) -> list[Any]:
        kept = []
        for statement in body:
            if getattr(statement, "lineno", 0) >= self._reached:
                break
            is_owner = isinstance(statement, ast.ClassDef) and not owner
            if is_owner and any(s[1:] and s[0] == statement.name for s in self._subjects):
                inner = self._pruned(statement.body, (statement.name,))
                kept += self._in_class(statement.name, inner)
            elif not isinstance(statement, _DEFINITIONS) and _bodies(statement):
                parts = {name: self._pruned(part, owner) for name, part in _bodies(statement)}
                opened = {
                    (*owner, n) for i in getattr(statement, "items", ()) for n in bound_names(i)
                }
                is_needed = any(map(_has_work, parts.values())) or opened & self._subjects
                if is_needed or isinstance(statement, ast.ExceptHandler | ast.match_case):
                    kept.append(_with_bodies(statement, parts))
            elif isinstance(statement, ast.Break | ast.Continue):
                kept.append(statement)
            elif self._concerns_subject(statement, owner):
                kept.append(statement)
                self._simple.append(statement)
            elif isinstance(statement, _DEFINITIONS) and not owner:
                kept += self._registrations(statement)
        return kept

    def _registrations(self, definition: Any) -> Iterator[ast.stmt]:
        """Yield a call that gives a function or class to the subject that decorated it."""
        for decorator in definition.decorator_list:
            if _dotted(decorator)[:1] in self._subjects and definition.name in self._namespace:
                self._decorated.add(id(decorator))
                call = ast.Call(decorator, [ast.Name(definition.name, ast.Load())], [])
                yield ast.copy_location(ast.Expr(call), decorator)

    def _derived(self) -> set[Subject]:
        """Return the globals that stay behind and that a subject's method has returned."""
        return {
            (name,)
            for statement in self._top
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)
            if _dotted(statement.value)[:1] in self._subjects
            for name in bound_names(statement)
            if id(self._namespace.get(name)) in self._program.left_behind
        }

    def _in_class(self, name: str, body: list[ast.stmt]) -> list[ast.stmt]:
        """Return statements that run a part of a class's body, and store the results in it."""
        given = f"locals().update({{k: v for k, v in vars({name}).items() if k[:2] != '__'}})"
        stores = (f"{name}.{s[1]} = vars(_part)[{s[1]!r}]" for s in self._subjects if s[0] == name)
        runner, *rest = ast.parse("\n".join([f"class _part: {given}", *stores])).body
        assert isinstance(runner, ast.ClassDef)
        runner.body += body
        return [runner, *rest] if body else []

    def _concerns_subject(self, statement: ast.stmt, owner: Subject) -> bool:
        """Whether a statement binds a subject, assigns into one, or is a call on one."""
        names = {*bound_names(statement), *self._bound_by_calls(statement)}
        if isinstance(statement, _IMPORTS):
            return any((name,) in self._subjects - self._given for name in names)
        assigned = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        targets = [(*owner, *_dotted(target)) for target in assigned]
        if any((*owner, name) in self._subjects for name in names) or self._subjects & {*targets}:
            if not isinstance(statement, ast.Delete):
                self._makers.append(statement)
            return not isinstance(statement, ast.Delete)
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call):
            targets.append((*owner, *_dotted(call.func)))
            callee = self._namespace.get("".join(_dotted(call.func)[:1]), print)
            if is_definition(callee) or callee is print or isinstance(callee, ModuleType):
                targets += ((*owner, *_dotted(argument)) for argument in call.args)
        return any(t[: len(s)] == s for t in targets for s in self._subjects)

    def _functions_called(self, statement: ast.stmt) -> Iterator[FunctionType]:
        calls = (node for node in _executed(statement) if isinstance(node, ast.Call))
        for value in (self._namespace.get(".".join(_dotted(call.func))) for call in calls):
            if is_definition(value) and is_user_object(value):
                function = value if type(value) is FunctionType else vars(value).get("__init__")
                yield from [function] if type(function) is FunctionType else []

    def _bound_by_calls(self, statement: ast.stmt) -> Iterator[str]:
        for function in self._functions_called(statement):
            yield from bytecode.rebound(function.__code__)

    def _inputs(self) -> set[str]:
        nodes = (node for statement in self._kept for node in _executed(statement))
        return {node.id for node in nodes if isinstance(node, ast.Name)}

    def _is_settled(self, name: str) -> bool:
        """Whether the snapshot has under a name what the top level had there at the time."""
        binders = [statement for statement in self._top if name in bound_names(statement)]
        value = self._namespace.get(name)
        if not binders or (name in self._namespace and isinstance(value, ModuleType)):
            return True
        if name not in self._namespace or id(value) in self._program.left_behind:
            return False
        if is_definition(value):
            return True
        return not (binders[1:] or _bodies(binders[0]) or name in self._rebound_later())

    def _rebound_later(self) -> set[str]:
        tree = source_of(self._namespace).tree
        guarded = (s for s in (tree.body if tree else ()) if not any(s is t for t in self._top))
        rebound = (bytecode.rebound(code) for code in self._program.code)
        return {name for statement in guarded for name in bound_names(statement)}.union(*rebound)

    def may_destroy(self) -> bool:
        """Whether making the values may empty or change a file or a database."""
        nodes = [node for statement in self._makers for node in _executed(statement)]
        texts: list[Any] = [node.value for node in nodes if isinstance(node, ast.Constant)]
        texts += (self._namespace.get(node.id) for node in nodes if isinstance(node, ast.Name))
        for function in (f for s in self._makers for f in self._functions_called(s)):
            texts += bytecode.strings(function.__code__)
        names = [os.fspath(text) for text in texts if issubclass(type(text), (str, os.PathLike))]
        written = rerunning.files_being_written()
        is_in_memory = ":memory:" in names
        return any(
            (_WRITES.search(name) and not is_in_memory) or rerunning.file_id(name) in written
            for name in names
        )

    def codes(self) -> list[CodeType]:
        """Return the code of each statement. One that is only a call has the name `CALL`."""
        path, compiled = source_of(self._namespace).path or "", []
        for statement in self._kept:
            tree = ast.fix_missing_locations(ast.Module([statement], []))
            with no_warnings():
                code = compile(tree, path, "exec", dont_inherit=True)
            inside = set(map(id, ast.walk(statement)))
            is_call = inside.isdisjoint(map(id, self._makers)) and any(
                isinstance(one, ast.Expr) and id(one) in inside for one in self._simple
            )
            compiled.append(code.replace(co_name=rerunning.CALL) if is_call else code)
        return compiled

    def doubt(self, whole: Selection) -> str | None:
        """Return why the parent's value may by now be other than what `whole` makes of it."""
        watched = {subject[-1] for subject in self._given}
        values = [self._namespace.get(subject[0]) for subject in self._given]
        for namespace in self._program.globals.values():
            watched.update(k for k, v in namespace.items() if any(v is one for one in values))
        watched -= {subject[0] for subject in self._given if subject[1:]}
        for name in self._inputs():
            value = self._namespace.get(name)
            is_data = id(type(value)) not in SCALARS and type(value) in (dict, list, set)
            watched.update(
                [name] * (is_data or (is_user_object(value) and not is_definition(value)))
            )
        for word, place in _words_run_by_parent(
            self._program, {*map(id, whole._simple), *whole._decorated}
        ):
            if word in watched:
                return f"It cannot be carried, and {place} may have changed or replaced {word}."
        return None


def _bodies(statement: object) -> list[tuple[str, list[Any]]]:
    parts = ((name, getattr(statement, name, None)) for name in _BODIES)
    return [(name, part) for name, part in parts if type(part) is list]


def _has_work(body: list[Any]) -> bool:
    idle = (ast.Break, ast.Continue, ast.Pass)
    return any(
        any(_has_work(part) for _, part in _bodies(s))
        if isinstance(s, ast.ExceptHandler | ast.match_case)
        else not isinstance(s, idle)
        for s in body
    )


def _with_bodies(statement: Any, bodies: dict[str, list[Any]]) -> Any:
    pruned = copy.copy(statement)
    for name, body in bodies.items():
        needs_filling = not body and getattr(statement, name) and name not in _BODIES[3:]
        setattr(pruned, name, [ast.Pass()] if needs_filling else body)
    return pruned


def _dotted(node: object) -> Subject:
    """Return the names in `a.b[0].c`, from the left."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := _dotted(node.value)) else ()
    if isinstance(node, ast.Subscript | ast.Call):
        start = _dotted(node.value if isinstance(node, ast.Subscript) else node.func)
        return (*start, "") if start else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _executed(node: ast.AST, skipped: Container[int] = ()) -> Iterator[ast.AST]:
    """Yield a statement's nodes, less the bodies of functions and what is handed to workers."""
    pending = [node]
    for one in pending:
        if id(one) not in skipped:
            yield one
            children = list(ast.iter_child_nodes(one))
            if isinstance(one, ast.FunctionDef | ast.AsyncFunctionDef):
                children = [*one.decorator_list, one.args]
            elif isinstance(one, ast.Call) and _is_for_workers(one.func):
                given = (*one.args, *(keyword.value for keyword in one.keywords))
                children = [one.func, *(g for g in given if not isinstance(g, ast.Name))]
            pending += children


def _is_for_workers(callee: ast.expr) -> bool:
    words = _dotted(callee)
    return bool(words) and bool(
        words[-1] in _STARTERS or (words[1:] and _FOR_WORKERS.fullmatch(words[-1]))
    )


def _words_run_by_parent(program: Program, skipped: set[int]) -> Iterator[tuple[str, str]]:
    """Yield each name in the code that the parent may have run, with its file and line."""
    definitions: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)
    pending: list[tuple[str, ast.AST]] = []
    called = {code.co_name for code in program.running}
    for module, namespace in program.globals.items():
        source, reached = source_of(namespace), program.top_level_at.get(module, sys.maxsize)
        body = source.tree.body if source.tree else []
        pending += ((str(source.path), one) for one in body if one.lineno <= reached)
        for node in (n for one in body for n in ast.walk(one) if isinstance(n, _DEFINITIONS)):
            definitions[node.name].append((str(source.path), node))
            is_bare = isinstance(node, ast.ClassDef) or not node.decorator_list
            is_bare |= skipped.issuperset(map(id, node.decorator_list))
            called.update([] if is_bare or id(node) in skipped else [node.name])

    def enter(name: str) -> None:
        for path, node in definitions.pop(name, ()):
            is_class = isinstance(node, ast.ClassDef)
            special = (m for m in node.body if getattr(m, "name", "").startswith("__"))
            pending.extend((path, s) for one in (special if is_class else [node]) for s in one.body)

    for name in called:
        enter(name)
    for path, statement in pending:
        parts = list(_executed(statement, skipped))
        callees = {id(part.func) for part in parts if isinstance(part, ast.Call)}
        for part in parts:
            word = getattr(part, "id", None) or getattr(part, "attr", None)
            if word is not None:
                if id(part) not in callees:  # To call a value is only to use it.
                    yield word, f"{path}:{getattr(part, 'lineno', 0)}"
                enter(word)


_MOST_ITEMS = 200
_LONGEST_ROUTE = 16
_SHARED = "It is an anonymous mmap, and what is written to a new one is shared with nobody."
_ON_DEMAND = (
    "It cannot be carried, so worker code makes its own, without what the parent did to it."
)


class RerunPlan:
    """What workers are to make again, and the doubts that go with it."""

    def __init__(self, program: Program) -> None:
        self.reruns: list[Rerun] = []
        self.losses: list[Loss] = []
        self.remade: set[int] = set()  # The ids of the leaves concerned.
        self._program = program

    def add(self, module: str, wanted: list[tuple[graph.Route, object, bool]]) -> None:
        """Plan for some values in a module: each has a route, and may be made on demand."""
        subjects = {subject_of(self._program, module, route) for route, _, _ in wanted}
        possible = {s: select(self._program, module, {s}) for s in subjects}
        chosen = select(self._program, module, {s for s in subjects if possible[s]})
        needs = []
        for route, obj, is_lazy in wanted:
            own = possible[subject_of(self._program, module, route)]
            if own is not None or is_lazy:
                self.remade.add(id(obj))
                needs.append(RemadeValue(route, kind_of(obj), progress_of(obj), is_lazy))
                doubt = _ON_DEMAND if own is None else own.doubt(chosen or own)
                doubt = _SHARED if type(obj) is mmap.mmap else doubt
                if doubt is not None and not (type(obj) is GeneratorType and own is None):
                    self._doubt(module, route, doubt)
        if needs:
            codes = [] if chosen is None else [marshal.dumps(code) for code in chosen.codes()]
            lines = [] if chosen is None else chosen.lines
            self.reruns.append(Rerun(module, codes, lines, needs))

    def _doubt(self, module: str, route: graph.Route, cause: str) -> None:
        if (module, route[0][1]) not in worker_options.overrides:
            self.losses.append(Loss.of_remade(path_of_global(module, route[0][1]), cause))


def plan_for_uncarried(
    uncarried: list[Uncarried], program: Program, pruner: Pruner, classifier: Classifier
) -> RerunPlan:
    """Plan for the leaves that worker code names."""
    plan = RerunPlan(program)
    objects = {id(leaf.obj): leaf.obj for leaf in uncarried if not leaf.stops_start}
    bounds = (_stop_at(classifier), _MOST_ITEMS, _LONGEST_ROUTE)
    for module, namespace in program.globals.items() if objects else ():
        roots = _roots(namespace)
        if pruner.closed:  # What it can reach is then quick to find, and usually little.
            roots = _reached(roots, module, pruner.likely)
        nearby = graph.routes(roots, objects.keys() - plan.remade, *bounds)
        wrappers = list(_with_leaves_in_class(roots, objects, classifier))
        if nearby or wrappers:
            reach = pruner.likely
            made = top_level_names(program, module)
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
        own = (
            pair
            for pair in _roots(namespace)
            if (module, pair[0][1]) not in worker_options.overrides
        )
        named += (((graph.ROOT, path_of_global(module, step[1])), value) for step, value in own)
    for key, route in graph.routes(named, by_id).items():
        yield Loss.of_remade(graph.format_route(route), *by_id[key])


def plan_for_failures(failed: dict[int, object], program: Program) -> RerunPlan:
    """Plan, in a worker, for the values that were sent and could not be put together again."""
    plan = RerunPlan(program)

    def stop(obj: object) -> bool:
        return id(obj) in failed or (issubclass(type(obj), type) and not is_user_object(obj))

    for module, namespace in program.globals.items():
        wanted = failed.keys() - plan.remade
        routes = graph.routes(_roots(namespace), wanted, stop, _MOST_ITEMS, _LONGEST_ROUTE)
        if routes:
            plan.add(module, [(route, failed[key], False) for key, route in routes.items()])
    return plan


def _with_leaves_in_class(
    roots: list[Any], uncarried: Container[int], classifier: Classifier
) -> Iterator[Any]:
    """Yield the globals for which a library has made a class that holds a leaf, as cffi does."""
    for step, value in roots:
        kind = type(value)
        if not (
            layout.is_native(kind) or is_user_object(kind) or classifier.has_library_name(kind)
        ):
            parts = graph.breadth_first(
                [*layout.class_dict(kind).values()], classifier.is_boundary, _MOST_ITEMS
            )
            if any(id(part) in uncarried for _, part in parts):
                yield step, value


def _roots(namespace: dict[str, Any]) -> list[Any]:
    return [((graph.ATTRIBUTE, k), v) for k, v in namespace.items() if k != "__builtins__"]


def _reached(roots: list[Any], module: str, reach: Reach) -> list[Any]:
    return [
        root for root in roots if reach.wants(module, root[0][1]) or id(root[1]) in reach.objects
    ]


def _stop_at(classifier: Classifier) -> Any:
    return lambda obj: (
        classifier.is_boundary(obj) and not (issubclass(type(obj), type) and is_user_object(obj))
    )


def _is_named(namespace: dict[str, Any], route: graph.Route, reach: Reach) -> bool:
    """Whether worker code names each attribute on a route, up to where a library takes over."""
    holder = namespace[route[0][1]]
    for step, part in zip(route[1:], graph.along(holder, route[1:]), strict=True):
        if step[0] == graph.ATTRIBUTE and not step[1].startswith("__"):
            if not is_user_object(holder) and names.name_of(type(holder))[0] not in (
                "types",
                "argparse",
            ):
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
