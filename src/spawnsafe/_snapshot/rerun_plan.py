"""Chooses the top-level statements to run again, for a value that only they can make.

That is the last resort for a value that worker code *names* (mentions) and that cannot be carried.
The parent (`capture`) plans for what it could not pickle, and a worker (`restore`) for what it
could not load. `rerunning` carries out the plan. For example:

    CERTS = find_certs()                        # Not run: the snapshot has CERTS.
    context = ssl.create_default_context()      # Run: it makes the *subject*, `context`.
    context.load_verify_locations(CERTS)        # Run: it is a call on the subject.
    print("ready")                              # Not run.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import copy
import marshal
import mmap
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .._compat import interpreter, layout
from .._compat.records import NamedTuple
from .._inspect import bytecode, graph
from .._inspect.names import name_of
from .._inspect.ownership import is_definition, is_user_object
from .._inspect.source_files import bound_names, source_of
from .._pickling.pickler import Classifier
from .._pickling.recipes import InexactCopy, Uncarried
from . import rerunning, worker_options
from .headers import RemadeValue, Rerun, path_of_global
from .program import Program
from .pruning import Pruner, Reach, names_in_library_bases
from .reporting import Loss

Subject = tuple[str, ...]  # What is to be made again: a global, or a class and an attribute of it.
_Root = tuple[graph.Step, Any]  # A global, as the start of a route.

# Bounds on the search for a value: the items of each container, and the steps from a global.
_MOST_ITEMS, _LONGEST_ROUTE = 200, 16
# The fields of a compound statement that hold statements, and those that hold clauses.
_BLOCKS, _CLAUSES = ("body", "orelse", "finalbody"), ("handlers", "cases")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# What is passed to these methods and callables is run by workers, and not by the parent.
_SUBMITTERS = re.compile(r"(i|star)?map(_async|_unordered)?|apply(_async)?|submit")
_STARTERS = {"Process", "Pool", "ProcessPoolExecutor", "DataLoader", "register_setup"}
# A file mode or SQL that writes. Compiled code could write unseen by `rerunning`'s audit hook.
_WRITES = re.compile(r"^[wx][bt+-]*$|^\s*(drop|delete|insert|update|truncate|alter)\s", re.I)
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
        """Plan for some values in one module."""
        subjects = [self._subject_of(module, value.route) for value in missing]
        separate = {s: _select(self._program, module, {s}) for s in set(subjects)}
        together = _select(self._program, module, {s for s in separate if separate[s]})
        values = []
        for (route, obj, is_lazy), subject in zip(missing, subjects, strict=True):
            statements = separate[subject]
            if statements is None and not is_lazy:
                continue
            self.remade.add(id(obj))
            kind, progress = rerunning.kind_of(obj), rerunning.progress_of(obj)
            checksum = None if statements is None else rerunning.checksum_of(obj)
            values.append(RemadeValue(route, kind, progress, is_lazy, checksum))
            if type(obj) is mmap.mmap:
                cause: str | None = _MMAP
            elif statements is None:
                cause = None if type(obj) is GeneratorType else _LAZY
            elif checksum is None:
                cause = statements.why_outdated(together or statements)
            else:
                cause = None  # The worker compares the contents.
            if cause is not None and (module, route[0][1]) not in worker_options.overrides:
                self.losses.append(Loss.of_remade(path_of_global(module, route[0][1]), cause))
        if values:
            codes = [] if together is None else list(map(marshal.dumps, together.codes()))
            self.reruns.append(Rerun(module, codes, together.lines if together else [], values))

    def _subject_of(self, module: str, route: graph.Route) -> Subject:
        name = route[0][1]
        is_class = issubclass(type(self._program.globals[module][name]), type)
        return (name, route[1][1]) if is_class and route[1:] else (name,)


def plan_for_uncarried(
    uncarried: list[Uncarried], program: Program, pruner: Pruner, classifier: Classifier
) -> RerunPlan:
    """Plan, in the parent, for the uncarried objects that worker code names."""
    plan = RerunPlan(program)
    objects = {id(item.obj): item.obj for item in uncarried if not item.stops_start}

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
        top = (s for s in source_of(namespace).unguarded() if not isinstance(s, _IMPORTS))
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


def plan_for_failures(failed: dict[int, object]) -> RerunPlan:
    """Plan, in a worker, for the values that were sent and could not be loaded."""
    program = Program()
    plan = RerunPlan(program)

    def stop(obj: object) -> bool:
        return id(obj) in failed or (_is_class(obj) and not is_user_object(obj))

    for module, namespace in program.globals.items():
        wanted = failed.keys() - plan.remade
        if routes := graph.routes(_roots(namespace), wanted, stop, _MOST_ITEMS, _LONGEST_ROUTE):
            plan.add(module, [_Missing(route, failed[key]) for key, route in routes.items()])
    return plan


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


def _select(program: Program, module: str, subjects: set[Subject]) -> _Statements | None:
    """Return the statements that make some subjects, or None if none can safely be run again."""
    source = source_of(program.globals[module])
    if not subjects or source.tree is None or source.was_edited(program.started):
        return None
    statements = _Statements(program, module, subjects)
    return statements if statements.makes_something and not statements.may_destroy() else None


class _Statements:
    """The statements of one module, outside the main guard, that concern some subjects.

    An input of those statements becomes a subject too, if it is uncarried or has been rebound.
    """

    def __init__(self, program: Program, module: str, subjects: set[Subject]) -> None:
        self._program = program
        self._namespace = program.globals[module]
        self._running_line = program.top_level_at.get(module, sys.maxsize)
        self._top = list(source_of(self._namespace).unguarded())
        self._requested = subjects
        self._subjects = set(subjects)
        while True:
            self._chosen: list[ast.stmt] = []  # Without the `if`, `for` or `with` around them.
            self._makers: list[ast.stmt] = []  # The chosen statements that bind a subject.
            self._decorators: set[int] = set()  # The ids of the decorators that are applied again.
            self._body = self._filter(self._top, ())
            more = self._uncarried_results()
            more.update((name,) for name in self._inputs() if not self._snapshot_will_do(name))
            if more <= self._subjects:
                break
            self._subjects |= more
        values = (getattr(statement, "value", statement) for statement in self._makers)
        self.makes_something = any(not isinstance(value, ast.Constant) for value in values)
        self.lines = [statement.lineno for statement in self._chosen]

    def _filter(self, body: Iterable[Any], owner: Subject) -> list[Any]:
        """Return what is to be run of a block. `owner` names the class that it is in, if any."""
        kept = []
        for statement in body:
            if getattr(statement, "lineno", 0) >= self._running_line:
                break
            is_class = isinstance(statement, ast.ClassDef) and not owner
            if is_class and any(s[1:] and s[0] == statement.name for s in self._subjects):
                inner = self._filter(statement.body, (statement.name,))
                kept += self._in_class(statement.name, inner)
            elif not isinstance(statement, _DEFINITIONS) and _bodies(statement):
                parts = {field: self._filter(part, owner) for field, part in _bodies(statement)}
                with_items = getattr(statement, "items", ())
                opened = {(*owner, name) for item in with_items for name in bound_names(item)}
                is_needed = any(map(_has_work, parts.values())) or opened & self._subjects
                if is_needed or isinstance(statement, ast.ExceptHandler | ast.match_case):
                    kept.append(_with_bodies(statement, parts))
            elif isinstance(statement, ast.Break | ast.Continue):
                kept.append(statement)
            elif self._concerns_subject(statement, owner):
                kept.append(statement)
                self._chosen.append(statement)
            elif isinstance(statement, _DEFINITIONS) and not owner:
                kept += self._registrations(statement)
        return kept

    def _registrations(self, definition: Any) -> Iterator[ast.stmt]:
        """Yield `app.route("/")(view)` for a decorated `view`, if `app` is a subject."""
        for decorator in definition.decorator_list:
            if _dotted(decorator)[:1] in self._subjects and definition.name in self._namespace:
                self._decorators.add(id(decorator))
                call = ast.Call(decorator, [ast.Name(definition.name, ast.Load())], [])
                yield ast.copy_location(ast.Expr(call), decorator)

    def _uncarried_results(self) -> set[Subject]:
        """Return the uncarried globals that come from a subject, like `cursor = db.cursor()`."""
        return {
            (name,)
            for statement in self._top
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)
            if _dotted(statement.value)[:1] in self._subjects
            for name in bound_names(statement)
            if id(self._namespace.get(name)) in self._program.left_behind
        }

    def _in_class(self, name: str, body: list[ast.stmt]) -> list[ast.stmt]:
        """Return statements that run a part of a class's body, and store the results in the class.

        The part runs in a scratch class, which starts with the attributes of the real one.
        """
        start = f"locals().update({{k: v for k, v in vars({name}).items() if k[:2] != '__'}})"
        stores = (f"{name}.{s[1]} = vars(_part)[{s[1]!r}]" for s in self._subjects if s[0] == name)
        scratch, *rest = ast.parse("\n".join([f"class _part: {start}", *stores])).body
        assert isinstance(scratch, ast.ClassDef)
        scratch.body += body
        return [scratch, *rest] if body else []

    def _concerns_subject(self, statement: ast.stmt, owner: Subject) -> bool:
        """Whether a statement binds, alters or calls a subject. A binder is added to `_makers`."""
        names = set(bound_names(statement))
        names.update(*(bytecode.rebound(f.__code__) for f in self._functions_called(statement)))
        if isinstance(statement, _IMPORTS):  # A requested subject is remade at its origin.
            return any((name,) in self._subjects - self._requested for name in names)
        assigned = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        targets = [(*owner, *_dotted(target)) for target in assigned]
        if any((*owner, name) in self._subjects for name in names) or self._subjects & {*targets}:
            if isinstance(statement, ast.Delete):
                return False
            self._makers.append(statement)
            return True
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call):
            targets.append((*owner, *_dotted(call.func)))
            # `configure(subject)` counts, and `other.add(subject)` does not: `other` is carried.
            callee = self._namespace.get("".join(_dotted(call.func)[:1]), print)
            is_builtin = callee is print  # `print` was the default, for a name that is no global.
            if is_builtin or is_definition(callee) or isinstance(callee, ModuleType):
                targets += ((*owner, *_dotted(argument)) for argument in call.args)
        return any(t[: len(s)] == s for t in targets for s in self._subjects)

    def _functions_called(self, statement: ast.stmt) -> Iterator[FunctionType]:
        """Yield the user's functions and `__init__` methods that a statement calls by name."""
        calls = (node for node in _executed(statement) if isinstance(node, ast.Call))
        for value in (self._namespace.get(".".join(_dotted(call.func))) for call in calls):
            if is_definition(value) and is_user_object(value):
                function = value if type(value) is FunctionType else vars(value).get("__init__")
                if type(function) is FunctionType:
                    yield function

    def _inputs(self) -> set[str]:
        nodes = (node for statement in self._body for node in _executed(statement))
        return {node.id for node in nodes if isinstance(node, ast.Name)}

    def _snapshot_will_do(self, name: str) -> bool:
        """Whether the snapshot's value of a global is the one that the statements first saw."""
        binders = [statement for statement in self._top if name in bound_names(statement)]
        value = self._namespace.get(name)
        if not binders or isinstance(value, ModuleType):
            return True
        if name not in self._namespace or id(value) in self._program.left_behind:
            return False
        if is_definition(value):
            return True
        return not (binders[1:] or _bodies(binders[0]) or name in self._rebound_later())

    def _rebound_later(self) -> set[str]:
        """Return the globals that are assigned under the main guard, or by a function."""
        tree = source_of(self._namespace).tree
        guarded = (s for s in (tree.body if tree else ()) if s not in self._top)
        rebound = map(bytecode.rebound, self._program.code)
        return {name for statement in guarded for name in bound_names(statement)}.union(*rebound)

    def may_destroy(self) -> bool:
        """Whether making the values may empty or change a file or a database."""
        nodes = [node for statement in self._makers for node in _executed(statement)]
        values: list[Any] = [node.value for node in nodes if isinstance(node, ast.Constant)]
        values += (self._namespace.get(node.id) for node in nodes if isinstance(node, ast.Name))
        for function in (f for s in self._makers for f in self._functions_called(s)):
            values += bytecode.strings(function.__code__)
        texts = [os.fspath(v) for v in values if issubclass(type(v), (str, os.PathLike))]
        if ":memory:" not in texts and any(map(_WRITES.search, texts)):  # SQLite's in-memory name.
            return True
        files = rerunning.open_files().items()
        written = [status for fd, status in files if rerunning.is_file_being_written(fd, status)]
        for text in texts:
            with contextlib.suppress(OSError, ValueError, TypeError):  # It names no file.
                if any(os.path.samestat(os.stat(text), status) for status in written):
                    return True
        return False

    def codes(self) -> Iterator[CodeType]:
        """Yield the code of each statement. One that is only a call is named `rerunning.CALL`."""
        path = source_of(self._namespace).path or ""
        for statement in self._body:
            tree = ast.fix_missing_locations(ast.Module([statement], []))
            with interpreter.no_warnings():
                code = compile(tree, path, "exec", dont_inherit=True)
            inside = set(ast.walk(statement))
            has_call = any(isinstance(s, ast.Expr) and s in inside for s in self._chosen)
            is_call = has_call and inside.isdisjoint(self._makers)
            yield code.replace(co_name=rerunning.CALL) if is_call else code

    def why_outdated(self, rerun: _Statements) -> str | None:
        """Return why the parent's value may differ from the one that running `rerun` makes.

        It may differ if other code run by the parent names the value, an alias, or a mutable input.
        """
        watched = {subject[-1] for subject in self._requested}
        values = [self._namespace.get(subject[0]) for subject in self._requested]
        for namespace in self._program.globals.values():
            watched.update(k for k, v in namespace.items() if id(v) in map(id, values))
        watched -= {subject[0] for subject in self._requested if subject[1:]}
        for name in self._inputs():
            value = self._namespace.get(name)
            is_instance = is_user_object(value) and not is_definition(value)
            if is_instance or type(value) in (dict, list, set):
                watched.add(name)
        repeated = {*map(id, rerun._chosen), *rerun._decorators}
        for name, place in _names_run_by_parent(self._program, repeated):
            if name in watched:
                return f"It cannot be carried, and {place} may have changed or replaced {name}."
        return None


def _bodies(statement: object) -> list[tuple[str, list[Any]]]:
    """Return the blocks and clauses of a compound statement, each with the name of its field."""
    parts = ((field, getattr(statement, field, None)) for field in (*_BLOCKS, *_CLAUSES))
    return [(field, part) for field, part in parts if type(part) is list]


def _has_work(body: list[Any]) -> bool:
    """Whether a filtered block, or list of clauses, has more left in it than control flow."""
    return any(
        any(_has_work(part) for _, part in _bodies(node))
        if isinstance(node, ast.ExceptHandler | ast.match_case)
        else not isinstance(node, ast.Break | ast.Continue | ast.Pass)
        for node in body
    )


def _with_bodies(statement: Any, bodies: dict[str, list[Any]]) -> Any:
    """Copy a compound statement with other bodies. A block that has become empty gets `pass`."""
    result = copy.copy(statement)
    for field, body in bodies.items():
        is_emptied = not body and getattr(statement, field) and field in _BLOCKS
        setattr(result, field, [ast.Pass()] if is_emptied else body)
    return result


def _dotted(node: object) -> Subject:
    """Return ("a", "b", "", "c") for `a.b[0].c` or `a.b().c`, and () if no name comes first."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := _dotted(node.value)) else ()
    if isinstance(node, ast.Subscript | ast.Call):
        start = _dotted(node.value if isinstance(node, ast.Subscript) else node.func)
        return (*start, "") if start else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _executed(statement: ast.AST, skipped: Container[int] = ()) -> Iterator[ast.AST]:
    """Yield a statement's nodes, less the bodies of functions and the names handed to workers."""
    pending = [statement]
    for node in pending:
        if id(node) not in skipped:
            yield node
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                pending += (*node.decorator_list, node.args)
            elif isinstance(node, ast.Call) and _is_for_workers(_dotted(node.func)):
                arguments = (*node.args, *(keyword.value for keyword in node.keywords))
                pending += (node.func, *(a for a in arguments if not isinstance(a, ast.Name)))
            else:
                pending += ast.iter_child_nodes(node)


def _is_for_workers(callee: Subject) -> bool:
    is_submitter = len(callee) > 1 and _SUBMITTERS.fullmatch(callee[-1])  # Not the builtin `map`.
    return bool(is_submitter) or not _STARTERS.isdisjoint(callee[-1:])


def _names_run_by_parent(program: Program, skipped: set[int]) -> Iterator[tuple[str, str]]:
    """Yield each name, with its file and line, in the code that the parent may have run.

    That code is the top levels so far, the running and the decorated functions, and each definition
    that such code names. `skipped` has the ids of nodes to pass over.
    """
    definitions: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)
    pending: list[tuple[str, ast.AST]] = []
    called = {code.co_name for code in program.running}
    for module, namespace in program.globals.items():
        source, line = source_of(namespace), program.top_level_at.get(module, sys.maxsize)
        body = source.tree.body if source.tree else []
        pending += ((str(source.path), s) for s in body if s.lineno <= line)
        for node in (n for s in body for n in ast.walk(s) if isinstance(n, _DEFINITIONS)):
            definitions[node.name].append((str(source.path), node))
            is_decorated = not skipped.issuperset(map(id, node.decorator_list))
            if is_decorated and not isinstance(node, ast.ClassDef) and id(node) not in skipped:
                called.add(node.name)

    def enter(name: str) -> None:
        for path, node in definitions.pop(name, ()):
            # Naming a class may run its special methods, which no code names.
            special = (m for m in node.body if getattr(m, "name", "").startswith("__"))
            functions = special if isinstance(node, ast.ClassDef) else [node]
            pending.extend((path, s) for function in functions for s in function.body)

    for name in called:
        enter(name)
    for path, statement in pending:
        parts = list(_executed(statement, skipped))
        callees = {id(part.func) for part in parts if isinstance(part, ast.Call)}
        for part in parts:
            word = getattr(part, "id", None) or getattr(part, "attr", None)
            if word is not None:
                if id(part) not in callees:  # Calling a value is not taken to change it.
                    yield word, f"{path}:{getattr(part, 'lineno', 0)}"
                enter(word)
