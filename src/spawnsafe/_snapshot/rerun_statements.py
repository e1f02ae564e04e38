"""Chooses the top-level statements that make some globals, for `rerun_plan`.

The *subject* here is `context`:

    CERTS = find_certs()                        # Not run: the snapshot has CERTS.
    context = ssl.create_default_context()      # Run: it makes the subject.
    context.load_verify_locations(CERTS)        # Run: it is a call on the subject.
    print("ready")                              # Not run.
"""

from __future__ import annotations

import ast
import copy
import functools
import io
import itertools
import marshal
import re
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import _adapters
from .._compat import interpreter, layout
from .._inspect import bytecode, graph
from .._inspect.names import name_of
from .._inspect.ownership import home_of, is_definition, is_user_object, package_of
from .._inspect.source_files import bound_names, last_word, source_of, words
from .._libraries import baseline
from .headers import CALL
from .parent_code import DEFINITIONS, executed, nodes_run, root_of
from .program import Program

_MOST_PARTS = 200  # Of a value, among which to look for one that stays behind.
_IMPORTS = (ast.Import, ast.ImportFrom)
_RANDOM = "random"  # As a subject, it stands for the generators of `random` and `numpy.random`.
_SEEDING = ("seed", "default_rng", "RandomState", "Random", "Generator")
_CONTROL = (ast.Break, ast.Continue, ast.Pass)
# The verbs of methods that change their object, or move it on, although they return something.
_CHANGING = re.compile(
    r"^_*(add|append|insert|put|push|pop|remove|del|clear|reset|set|update|load|read|recv|fetch|seek"
    r"|create|new|make|build|define|declare|register|attach|connect|open|close|write|send|feed|exec"
    r"|eval|run|step|advance|solve|optimi|fit|train|(de)?compress|(en|de)crypt|sample|take|cursor)"
    r"|next|rand|seed|^(get|begin|commit|call|change|enable|disable|init)$",
    re.IGNORECASE,
)


class Statements:
    """One module's statements, outside the main guard, that concern some globals: the *subjects*.

    An input of those statements becomes a subject too, if it is uncarried or has been rebound. So
    does an uncarried result. `lines` is empty if none of them makes anything. The statements with
    an id in `settings` are chosen in any case.
    """

    def __init__(
        self, program: Program, module: str, wanted: set[str], settings: Collection[int] = ()
    ) -> None:
        self._settings = settings
        self._program, self._namespace = program, program.globals[module]
        self._source, self._wanted = source_of(self._namespace), wanted
        running = program.top_level_at.get(module, sys.maxsize)
        top = () if self._source.was_edited(program.started) else self._source.unguarded()
        self._top = [statement for statement in top if statement.lineno < running]
        self.subjects = set(wanted)
        self._module, self._last_line = module, 0
        self._names: dict[ast.stmt, set[str]] = {}
        while True:
            self._chosen: list[ast.stmt] = []  # Without the `if`, `for` or `with` around them,
            self._headers: list[ast.AST] = []  # whose expressions are here.
            self._body = self._filter(self._top, running)
            more = {*filter(self._is_needed_anew, self.inputs()), *self._uncarried_results()}
            more.update(*map(self._sequences_in, self._chosen), *map(self._shuffled, self._chosen))
            before, self._last_line = self._last_line, max((0, *(s.lineno for s in self._chosen)))
            if more <= self.subjects and before == self._last_line:
                break
            self.subjects |= more
        makers = (getattr(s, "value", s) for s in self._chosen if self._binds_subject(s))
        makes_something = settings or any(not isinstance(value, ast.Constant) for value in makers)
        self.lines = [statement.lineno for statement in self._chosen if makes_something]

    def _filter(self, body: list[Any], running: int) -> list[Any]:
        """Return what is to be run of a block, or of a list of clauses, before a line."""
        kept = []
        for node in (node for node in body if getattr(node, "lineno", 0) < running):
            if isinstance(node, DEFINITIONS) or not _blocks_of(node):
                if (
                    id(node) in self._settings
                    or self._concerns_subject(node)
                    or self._draws_first(node)
                ):
                    self._chosen.append(node)
                kept += [node] if node in self._chosen[-1:] or isinstance(node, _CONTROL) else []
                continue
            if getattr(node, "handlers", None) and node.handlers[0].lineno >= running:
                kept += self._filter(node.body, running)  # The parent is still in this `try`.
                continue
            count, part = len(self._chosen), copy.copy(node)
            for field in _blocks_of(node):
                setattr(part, field, self._filter(getattr(node, field), running) or [ast.Pass()])
            opens = any(map(self._binds_subject, getattr(node, "items", ())))
            if len(self._chosen) > count or opens or not isinstance(node, ast.stmt):
                kept.append(part)
                self._headers += (c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr))
        return kept

    def _binds_subject(self, node: ast.AST) -> bool:
        """Whether a node, or a function that it calls, binds a subject or a part of one."""
        names = set(bound_names(node))
        if isinstance(node, _IMPORTS):  # A wanted value is made again where it comes from.
            return not names.isdisjoint(self.subjects - self._wanted - {_RANDOM})
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        names.update(root_of(part) for one in targets for part in getattr(one, "elts", [one]))
        for call in (part for part in executed(node) if isinstance(part, ast.Call)):
            if code := _code_run_by(self._namespace.get(getattr(call.func, "id", ""))):
                names |= bytecode.rebound(code)
        return not isinstance(node, ast.Delete) and not names.isdisjoint(self.subjects)

    def _concerns_subject(self, statement: ast.stmt) -> bool:
        """Whether a statement binds or calls a subject, or is a definition that one decorates."""
        used = list(getattr(statement, "decorator_list", ()))
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and not isinstance(statement, ast.Expr):
            used += [] if _only_reads(call) else [call]
        elif isinstance(call, ast.Call):
            # `configure(subject)` counts, and `other.add(subject)` does not: `other` is carried.
            callee = self._namespace.get(root_of(call), ast)
            used += [call, *call.args * (is_definition(callee) or isinstance(callee, ModuleType))]
        subjects = self.subjects - {_RANDOM}
        return self._binds_subject(statement) or not subjects.isdisjoint(map(root_of, used))

    def _names_in(self, statement: ast.stmt) -> set[str]:
        """Return the names in a statement, and in the user's functions that it calls."""
        if statement not in self._names:
            nodes = list(executed(statement))
            named = self._names[statement] = set(map(last_word, nodes))
            pending = [last_word(node.func) for node in nodes if isinstance(node, ast.Call)]
            for callee in map(self._namespace.get, pending):
                if (code := _code_run_by(callee)) is not None:
                    pending += bytecode.names(code) - named
                    named |= bytecode.names(code)
        return self._names[statement]

    def _sequences_in(self, statement: ast.stmt) -> set[str]:
        """Name the random generators and the iterators that a statement draws from.

        The snapshot has them as the parent has left them, and not as the statement found them.
        """
        named = self._names_in(statement)
        return {n for n in named if n == _RANDOM or _is_sequence(self._namespace.get(n))}

    def _shuffled(self, statement: ast.stmt) -> set[str]:
        """Name what a call such as `rng.shuffle(rows)` may change, which must not happen twice."""
        call = statement.value if isinstance(statement, ast.Expr) else None
        if not isinstance(call, ast.Call) or not self._sequences_in(statement):
            return set()
        given = {name: self._namespace.get(name) for name in map(root_of, call.args)}
        return {k for k, v in given.items() if layout.defining_class(type(v), "__setitem__")}

    def _draws_first(self, statement: ast.stmt) -> bool:
        """Whether a statement draws from a subject, before the last of the others is run."""
        is_before = statement.lineno < self._last_line and not isinstance(statement, _IMPORTS)
        return is_before and not self.subjects.isdisjoint(self._sequences_in(statement))

    def wider_codes(self) -> list[bytes]:
        """Return the `codes` to try if those raise: with all earlier uses of the same libraries."""

        def libraries(node: ast.AST) -> set[str]:
            named = (self._namespace.get(getattr(part, "id", "")) for part in executed(node))
            return set(map(package_of, map(home_of, named))) - {"", *_adapters.imported_libraries()}

        used = set().union(*map(libraries, self._chosen)) - self._program.modules.keys()
        nodes = (node for statement in self._top for node in executed(statement))
        simple = (n for n in nodes if isinstance(n, ast.Expr | ast.Assign))
        more = {id(n) for n in simple if n.lineno < self._last_line and libraries(n) & used}
        if not self._program.is_guarded or more <= set(map(id, self._chosen)):
            return []
        return Statements(self._program, self._module, self._wanted, more).codes()

    def _uncarried_results(self) -> Iterator[str]:
        """Yield the uncarried globals that come from a subject, like `cursor = db.cursor()`."""
        for statement in self._top:
            value = statement.value if isinstance(statement, ast.Assign) else None
            if isinstance(value, ast.Call) and root_of(value) in self.subjects:
                yield from filter(self._is_uncarried, bound_names(statement))

    def _is_uncarried(self, name: str) -> bool:
        """Whether a global stays behind, or is a library's wrapper of something that does."""
        parts = graph.breadth_first([self._namespace.get(name)], _is_no_wrapper, _MOST_PARTS)
        return any(id(part) in self._program.left_behind for _, part in parts)

    def changes(self, name: str) -> bool:
        """Whether one of the statements acts on a global once that is made."""
        return any(name in words(s) and name not in bound_names(s) for s in self._chosen)

    def inputs(self) -> set[str]:
        nodes = (node for statement in self._body for node in executed(statement))
        return {node.id for node in nodes if isinstance(node, ast.Name)}

    def _is_needed_anew(self, name: str) -> bool:
        """Whether the snapshot lacks the value of a global that the statements first saw."""
        binders = [statement for statement in self._top if name in bound_names(statement)]
        value = self._namespace.get(name)
        if not binders or isinstance(value, ModuleType):
            return False
        if name not in self._namespace or self._is_uncarried(name):
            return True
        guarded = (s for s in self._source.statements if s not in self._top)
        later = itertools.chain(
            map(bound_names, guarded), map(bytecode.rebound, self._program.code)
        )
        is_rebound = binders[1:] or _blocks_of(binders[0]) or any(name in names for names in later)
        return bool(is_rebound) and not is_definition(value)

    def codes(self) -> list[bytes]:
        """Return the code of each statement. One that is only a call is named `CALL`."""
        codes = []
        for statement in self._body if self.lines else ():
            tree = ast.fix_missing_locations(ast.Module([statement], []))
            with interpreter.no_warnings():
                code = compile(tree, self._source.path or "", "exec", dont_inherit=True)
            name = code.co_name if self._binds_subject(statement) else CALL
            codes.append(marshal.dumps(code.replace(co_name=name)))
        return codes

    def why_outdated(self, subject: str) -> str | None:
        """Say if other code that the parent ran names the value, an alias, or a mutable input."""
        named = set().union(*map(self._names_in, self._chosen))
        if _RANDOM in named and named.isdisjoint(_SEEDING):
            return "It cannot be carried, and is made of random numbers that have no seed."
        makers = (s for s in self._chosen if not isinstance(s, _IMPORTS))
        drawn = set().union(*map(self._sequences_in, self._chosen)) - {_RANDOM}
        if moved := drawn.difference(*map(bound_names, makers)):
            return f"It cannot be carried, and is made from {min(moved)}, which has moved on since."
        watched, value = {subject}, self._namespace[subject]
        for namespace in self._program.globals.values():
            watched.update(name for name, other in namespace.items() if other is value)
        for name in self.inputs():
            given = self._namespace.get(name)
            is_instance = is_user_object(given) and not is_definition(given)
            watched.update([name] if is_instance or type(given) in (dict, list, set) else ())
        for path, node in self._named_elsewhere:
            name = last_word(node)
            is_input = self._namespace.get(name) is not value
            if name in watched and not (is_input and self._is_before_use(node, name)):
                place = f"{path}:{node.lineno}"
                return f"It cannot be carried, and {place} may have changed or replaced {name}."
        return None

    def _is_before_use(self, node: Any, name: str) -> bool:
        """Whether a node is at the top level, above all the statements that use an input."""
        uses = (s.lineno for s in self._body if name in words(s))
        is_at_top = node in self._source.parents and self._source.runs_at_import(node)
        return is_at_top and node.lineno < min(uses, default=0)

    @functools.cached_property
    def _named_elsewhere(self) -> list[tuple[str, Any]]:
        """The names in other code, less operands, and the objects of methods that seem to read."""
        skipped = {*map(id, self._chosen), *map(id, self._headers), *self._program.repeated}
        nodes = [(path, node) for path, node, _ in nodes_run(self._program, skipped)]
        dropped = {id(node.value) for _, node in nodes if isinstance(node, ast.Expr)}
        calls = (n for _, n in nodes if isinstance(n, ast.Call) and id(n) not in dropped)
        objects = (call.func.value for call in calls if _only_reads(call))  # type: ignore[attr-defined]
        # What a dict hands out may be changed, as in `for index in indexes.values()`.
        read = {id(n) for n in objects if type(self._namespace.get(last_word(n))) is not dict}
        for _, node in nodes:  # A shift may stand for a stream's `<<`.
            if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.LShift | ast.RShift):
                read.update((id(node.left), id(node.right)))
        return [(path, node) for path, node in nodes if last_word(node) and id(node) not in read]


def _code_run_by(callee: object) -> CodeType | None:
    function = vars(callee).get("__init__") if issubclass(type(callee), type) else callee
    return (
        function.__code__ if type(function) is FunctionType and is_user_object(function) else None
    )


def _is_sequence(value: object) -> bool:
    """Whether a value gives another item at each use. Files are left to the barrier."""
    cls = type(value)
    if is_definition(value) or issubclass(cls, io.IOBase) or id(value) in baseline.holders:
        return False
    is_random = re.search("Random|Generator|Rng|Faker", name_of(cls)[1]) and not is_user_object(
        value
    )
    return bool(is_random) or layout.defining_class(cls, "__next__") is not None


def _is_no_wrapper(obj: object) -> bool:
    if type(obj) in (dict, list, tuple):
        return False
    is_own = is_definition(obj) or is_user_object(obj) or id(obj) in baseline.holders
    return is_own or not package_of(layout.module_name_of(type(obj)))


def _only_reads(call: ast.Call) -> bool:
    """Guess whether a method whose result is used leaves its object as it was."""
    return isinstance(call.func, ast.Attribute) and not _CHANGING.search(call.func.attr)


def _blocks_of(node: object) -> list[str]:
    """Name the fields of a compound statement, or of a clause, that hold statements or clauses."""
    fields = ("body", "orelse", "finalbody", "handlers", "cases")
    return [field for field in fields if type(part := getattr(node, field, None)) is list and part]
