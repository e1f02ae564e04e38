"""Finds, in the parent, the statements that may have set something in a library's compiled code.

A *setting* is a statement that acts on a library itself, and not on an object of the program's:

    spice.furnsh("leapseconds.tls")         # A call whose result is dropped.
    gmpy2.get_context().precision = 200     # An assignment.
    context = gmpy2.get_context()           # An *alias*, and an assignment through it.
    context.precision = 200

Most are carried as a difference or a recorded call. A worker repeats each other one that stock
spawn would have run, behind the barrier of a rerun. The rest end in a warning.
"""

from __future__ import annotations

import ast
import io
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .._compat import layout, wrappers
from .._compat.layout import namespace_of
from .._compat.records import NamedTuple
from .._inspect import bytecode, graph
from .._inspect.ownership import (
    carried_by_value,
    home_of,
    is_definition,
    is_process_local,
    is_user_object,
    package_of,
)
from .._inspect.source_files import Source, bound_names, last_word, source_of, span, words
from .._libraries import baseline, recorded_calls
from .._pickling.placeholder import error_summary
from . import compiled_libraries, library_changes, worker_options
from .library_state import GatheredLibraryState
from .parent_code import DEFINITIONS, executed, nodes_run, root_of, trees_of
from .program import Program
from .reporting import Loss
from .setting_candidates import Scope, aliases_used, candidates, may_be_alias

_CALLED, _INDEXED = "()", "[]"  # Steps of a chain, besides the names of attributes.
# The verbs of functions that put something out, or only check it.
_OUTPUT = ("save", "write", "dump", "export", "print", "plot", "show", "draw", "check", "assert")
_UNKNOWN = object()
_MOST_PARTS = 200  # Of a value, among which to look for a compiled object.


class Repeated(NamedTuple):
    """The top-level statements of one module that set up one package."""

    module: str
    package: str
    path: str  # Of the first setting, for a warning.
    statements: set[int]  # Their ids.
    subjects: set[str]  # Globals that they act on or through, which are made anew and dropped.


class _Setting(NamedTuple):
    statement: ast.stmt
    chain: list[str]  # Such as ["gmpy2", "get_context", "()", "precision"].
    is_carried: bool
    is_doubtful: bool  # Whether its result is kept, so that it may well have only computed that.

    @property
    def path(self) -> str:
        return ".".join(step for step in self.chain if step.isidentifier())


class Settings:
    """What becomes of the program's settings, given what `libraries` carries."""

    def __init__(
        self,
        program: Program,
        libraries: GatheredLibraryState,
        unvouched: set[str],
        may_use: Callable[[str], bool],
    ) -> None:
        """`may_use` says whether workers may use a package."""
        self.repeated: list[Repeated] = []
        self._program, self._libraries = program, libraries
        # The program's own adapter for a package has the last word on its settings.
        self._unvouched = unvouched - set(map(package_of, worker_options.adapters))
        self._unrecorded = {*_setters_without_record(program), *libraries.withheld_calls}
        packages = self._unvouched | {package for package, _ in self._unrecorded}
        self._packages = {one for one in packages if not is_process_local(one) and may_use(one)}
        if self._packages:
            try:
                self._find()
            except Exception as error:
                cause = f"Looking for its settings raised {error_summary(error)} in spawnsafe."
                for package in self._packages:
                    libraries.losses.append((package, Loss.of_repeated_setting(package, cause)))

    def _find(self) -> None:
        """Fill `repeated`, and add to the libraries' losses."""
        program, libraries = self._program, self._libraries
        changes = (change for patch in libraries.state().patches for change in patch.changes)
        self._patched = {key for c in changes for key, _ in c.edit.assigned if type(key) is str}
        found = {m: list(self._settings_in(m)) for m in filter(self._uses_any, program.globals)}
        lost = {id(s.statement): s for each in found.values() for s in each if not s.is_carried}
        for package in sorted({setting.chain[0] for setting in lost.values()}):
            own = {m: [s for s in each if s.chain[0] == package] for m, each in found.items()}
            self.repeated += self._choose(package, own)
        skipped = program.repeated
        skipped.update(*(repeated.statements for repeated in self.repeated))
        dealt_with = [lost[key] for key in lost.keys() & skipped]
        for path, node, has_run in nodes_run(program, skipped) if lost.keys() - skipped else ():
            if has_run and (setting := lost.get(id(node))) and not setting.is_doubtful:
                loss = Loss.of_setting(setting.path, f"{path}:{node.lineno}")
                libraries.losses.append((setting.chain[0], loss))
                dealt_with.append(setting)
        for chain in (setting.chain for setting in dealt_with):
            if entry := libraries.withheld_calls.pop((chain[0], chain[-2]), None):
                libraries.losses.remove(entry)

    def _uses_any(self, module: str) -> bool:
        """Whether a module has one of the packages. This spares parsing the others."""
        namespace = self._program.globals[module]
        if module in carried_by_value:  # It is a library's, and only travels as the user's do.
            return False
        code = source_of(namespace).code
        if module == "__main__" or code is None:  # It may have cells.
            return True
        held = (value for value in namespace.values() if type(value) is ModuleType)
        used = (*bytecode.imports(code), *map(home_of, held))
        return not self._packages.isdisjoint(map(package_of, used))

    def _settings_in(self, module: str) -> Iterator[_Setting]:
        namespace = self._program.globals[module]
        for _, statements in trees_of(self._program, module):
            for statement, target, scope in candidates(tuple(statements)):
                chain = self._chain_of(target, namespace, scope)
                is_ours = chain[1:] and chain[0] in self._packages and self._is_in_force(statement)
                if is_ours and (found := self._judge(statement, target, chain, namespace, scope)):
                    yield found

    def _is_in_force(self, statement: ast.stmt) -> bool:
        """What a `with` has set lasts only while its body runs."""
        lines = (frame.f_lineno for frame in self._program.frames())
        return not isinstance(statement, ast.With) or any(line in span(statement) for line in lines)

    def _chain_of(self, node: ast.expr, namespace: dict[str, Any], scope: Scope) -> list[str]:
        """Return the steps of an expression from a package, or none if it begins elsewhere."""
        steps: list[str] = []
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            if isinstance(node, ast.Call):
                node, steps = node.func, [_CALLED, *steps]
            else:
                node, steps = node.value, [getattr(node, "attr", _INDEXED), *steps]
        name = getattr(node, "id", "")
        if (bound := scope.get(name, "")) and type(bound) is str:
            start = bound.split(".")
            if not library_changes.is_excluded(bound) and start[0] in self._packages:
                return start + steps
        elif bound and may_be_alias(bound):
            start = self._chain_of(bound, namespace, {**scope, name: None})
            return start and start + steps
        value = namespace.get(name) if bound is not None else None
        if issubclass(type(value), ModuleType):  # It has come through one of the user's modules.
            return home_of(value).split(".") + steps
        home = home_of(value)  # Or by `import *`.
        is_same = value is not None and namespace_of(sys.modules.get(home)).get(name) is value
        return [*home.split("."), name, *steps] if is_same else []

    def _judge(
        self,
        statement: ast.stmt,
        target: Any,
        chain: list[str],
        namespace: dict[str, Any],
        scope: Scope,
    ) -> _Setting | None:
        is_call = isinstance(target, ast.Call)
        steps = chain[:-1] if is_call else chain
        word, verb = steps[-1], recorded_calls.verb_of(steps[-1]) if is_call else None
        is_doubtful = is_call and isinstance(statement, ast.Assign) and verb is None
        setting = _Setting(statement, chain, False, is_doubtful)
        if library_changes.is_excluded(setting.path):
            return None
        if is_call and (chain[0], word) in self._unrecorded:
            return setting
        if chain[0] not in self._unvouched or (is_call and word.lower().startswith(_OUTPUT)):
            return None
        if is_doubtful:  # It counts only if it has given a status or a handle, as `connect` may.
            results = (namespace.get(name, _UNKNOWN) for name in bound_names(statement))
            if type(next(results, _UNKNOWN)) not in (int, bool, type(None)):
                return None
        is_function = is_call and not verb and _CALLED not in steps
        if is_function and any(_is_object(a, namespace, scope) for a in target.args):
            return None
        first_call = chain.index(_CALLED) if _CALLED in chain else None
        value = _look_up(steps[:-1] if first_call is None else chain[:first_call])
        if first_call is None:
            is_compiled = _sets_in_compiled_code(value, word, chain[0])
        elif issubclass(type(value), type):  # The statement acts on a new object.
            return None
        else:
            given = graph.named_globals(value) if type(value) is FunctionType else ()
            is_compiled = _is_compiled_callable(value, chain[0])
            is_compiled |= any(_is_of_compiled_class(part) for _, part in given)
        if is_compiled and (is_call or word not in self._patched):
            return setting
        # A setting that is carried is worth repeating only as a step towards one that is not.
        is_step = verb not in (None, *recorded_calls.REGISTERING) if is_call else True
        is_step &= is_call or word in self._patched  # Otherwise it has since been undone.
        return setting._replace(is_carried=True) if is_step else None

    def _choose(self, package: str, settings: dict[str, list[_Setting]]) -> Iterator[Repeated]:
        """Choose the top-level statements that are settings, or that call a function with one."""
        program = self._program
        by_id = {id(s.statement): s for each in settings.values() for s in each}
        # Without a main guard, nothing says that the top level is fit to be run again as a whole.
        functions = _functions_with(program, by_id) if program.is_guarded else {}
        for module, namespace in program.globals.items():
            source, line = source_of(namespace), program.top_level_at.get(module, sys.maxsize)
            top = () if source.was_edited(program.started) else source.unguarded()
            chosen: list[tuple[ast.stmt, _Setting]] = []
            subjects: set[str] = set()
            for node in (node for outer in top for node in executed(outer)):
                if not isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign):
                    continue
                if node.lineno >= line or not _is_in_module_scope(source, node):
                    continue
                called = [functions[name] for name in _callees(node) if name in functions]
                setting = by_id.get(id(node)) or (called[0][0] if called else None)
                if setting and (program.is_guarded or not setting.is_doubtful):
                    chosen.append((node, setting))
                    # A compiled object cannot be put back, so the statement must get a new one.
                    named = set().union(*(names for _, names in called)) & namespace.keys()
                    subjects.update(name for name in named if _holds_compiled(namespace[name]))
                    subjects.update(aliases_used(node, source.statements))
            if lost := [setting for _, setting in chosen if not setting.is_carried]:
                statements = {id(node) for node, _ in chosen}
                yield Repeated(module, package, lost[0].path, statements, subjects)


def _is_in_module_scope(source: Source, node: ast.AST) -> bool:
    return not any(isinstance(outer, DEFINITIONS) for outer in source.ancestors(node))


def _callees(node: ast.AST) -> set[str]:
    return {last_word(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}


def _functions_with(
    program: Program, settings: dict[int, _Setting]
) -> dict[str, tuple[_Setting, set[str]]]:
    """Return for each definition that leads to a lost setting: that, and the words on the way."""
    sources = map(source_of, program.globals.values())
    bodies = []
    for node in (node for source in sources for node in source.nodes(*DEFINITIONS)):
        is_class = isinstance(node, ast.ClassDef)
        parts = (
            [m for m in node.body if getattr(m, "name", "") == "__init__"] if is_class else [node]
        )
        bodies += [(node.name, part) for part in parts if node.name != "__init__"]
    found: dict[str, tuple[_Setting, set[str]]] = {}
    for name, body in bodies:
        for setting in filter(None, map(settings.get, map(id, ast.walk(body)))):
            if not setting.is_carried and not setting.is_doubtful:
                found.setdefault(name, (setting, words(body)))
    callers = [(name, body, _callees(body)) for name, body in bodies] if found else []
    for callee in (pending := list(found)):
        for name, body, callees in callers:
            if callee in callees and name not in found:
                found[name] = (found[callee][0], found[callee][1] | words(body))
                pending.append(name)
    return found


def _setters_without_record(program: Program) -> Iterator[tuple[str, str]]:
    """Yield the package and the name of each setter that may have been called before we were on."""
    packages = set(map(package_of, program.libraries))
    is_late = not worker_options.is_from_start.value
    for module, setter in recorded_calls.setters_watched_late(packages) if is_late else ():
        if not library_changes.is_excluded(f"{module}.{setter}"):
            # SWIG compiles the static method `DM.set_precision` as `DM_set_precision`.
            names = program.named & {setter.strip("_"), setter.partition("_")[2]}
            yield from ((package_of(module).lstrip("_"), name) for name in names)


def _look_up(steps: list[str]) -> Any:
    """Follow some attributes from a package, without running any of its code."""
    import inspect

    value: Any = sys.modules.get(steps[0], _UNKNOWN)
    for step in steps[1:]:
        holder, value = value, inspect.getattr_static(value, step, _UNKNOWN)
        if not issubclass(type(holder), type | ModuleType) and inspect.isdatadescriptor(value):
            return _UNKNOWN
    return value


def _is_compiled_callable(value: Any, package: str) -> bool:
    if type(value) in (staticmethod, classmethod, MethodType):
        value = value.__func__
    if type(value) is FunctionType:
        return library_changes.calls_compiled_code(value) and not is_user_object(value)
    if type(value) is wrappers.Wrapper or is_user_object(value):  # A worker repeats its calls.
        return False
    owner = getattr(value, "__objclass__", None) if layout.is_native(type(value)) else None
    if owner is not None:  # It is a method, perhaps that of a plain list in the library.
        return bool(package_of(layout.module_name_of(owner)))
    if value is _UNKNOWN:
        return compiled_libraries.has_extension(package)
    return layout.is_native(type(value))


def _sets_in_compiled_code(holder: object, name: str, package: str) -> bool:
    """Whether an assignment to an attribute or an item of an object may reach compiled code."""
    kind = type(holder)
    for hook in ("__setitem__",) if name == _INDEXED else (name, "__setattr__"):
        if (owner := layout.defining_class(kind, hook)) is not None:
            member = layout.class_dict(owner)[hook]
            if type(member) is property or (hook != name and type(member) is FunctionType):
                return _is_compiled_callable(getattr(member, "fset", member), package)
    if holder is _UNKNOWN:
        return compiled_libraries.has_extension(package)
    return _is_of_compiled_class(holder)


def _is_of_compiled_class(value: object) -> bool:
    """Whether a value's state is in a compiled class, other than the standard library's."""
    base = layout.native_base(type(value))
    home = layout.module_name_of(base)
    if home == "builtins":  # SWIG and PyO3 leave their classes without a module.
        return namespace_of(sys.modules[home]).get(base.__name__) is not base and base not in _CORE
    return bool(package_of(home))


_CORE = frozenset(v for v in vars(sys.modules["types"]).values() if isinstance(v, type))


def _holds_compiled(value: object) -> bool:
    """Whether a value is, or holds, a compiled object that is the program's own."""

    def stop(part: object) -> bool:
        is_code = is_definition(part) or issubclass(type(part), ModuleType)
        return is_code or id(part) in baseline.holders

    parts = graph.breadth_first([value], stop, _MOST_PARTS)
    return any(not stop(part) and _is_of_compiled_class(part) for _, part in parts)


def _is_object(argument: ast.expr, namespace: dict[str, Any], scope: Scope) -> bool:
    """Guess whether an argument is a stream or a compiled object, on which the call then acts."""
    if isinstance(argument, ast.Call) or type(bound := scope.get(root_of(argument))) is str:
        return False
    if root_of(argument) in namespace:
        value = namespace[root_of(argument)]
        return issubclass(type(value), io.IOBase) or _holds_compiled(value)
    if isinstance(bound, ast.Call) and last_word(bound.func) in ("BytesIO", "StringIO", "open"):
        return True
    maker = scope.get(root_of(bound)) if isinstance(bound, ast.Call) else None  # It is a local.
    return (type(maker) is str and bool(package_of(maker))) or isinstance(maker, ast.Call)
