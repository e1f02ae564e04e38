"""Finds the user's modules and frames, and the source lines (*sites*) for `check`'s findings."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from .._compat.layout import module_name_of, namespace_of
from .._inspect import names, ownership, sites, source_files
from .._inspect.source_files import Source, last_word, source_at, source_of
from .findings import NOWHERE, Site

# Methods that change a part of their object, and methods that may replace all its contents.
MUTATORS = frozenset({"append", "appendleft", "extend", "insert", "add", "remove", "discard"})
RESETTERS = frozenset({"update", "clear", "set", "load_state_dict", "merge_from_file"})
_PATCHERS = {"patch", "object", "setattr", "setitem"}  # Of `unittest.mock` and `monkeypatch`.
_MACHINERY = {"spawnsafe", "multiprocessing", "multiprocess", "concurrent", "importlib", "runpy"}


def has_globals(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of the user's code, which is what gets checked.

    A snapshot also sends some installed files by value (Django's modules, or pytest's `__main__`).
    The user cannot rewrite those, so the file decides wherever there is one.
    """
    name, path = namespace.get("__name__"), namespace.get("__file__")
    if type(name) is str and type(path) is str:
        return not ownership.is_library_file(name, path)
    return ownership.is_user_namespace(namespace)


def has_frame(frame: FrameType) -> bool:
    return has_globals(frame.f_globals)


def defines(obj: Any) -> bool:
    """Whether an object is a function or class of the user's."""
    if type(obj) is FunctionType:
        return has_globals(obj.__globals__)
    module = module_name_of(obj) if issubclass(type(obj), type) else ""
    return has_globals(namespace_of(sys.modules.get(module)))


def modules() -> dict[str, dict[str, Any]]:
    """Return the globals of the user's modules, in the order in which their imports ended."""
    pairs = ((name, namespace_of(module)) for name, module in ownership.user_modules().items())
    return {name: ns for name, ns in pairs if ns.get("__name__") == name and has_globals(ns)}


def sources() -> list[Source]:
    return list(map(source_of, modules().values()))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and its callers, less those of spawnsafe, multiprocessing and imports."""
    while frame is not None:
        if package_of(frame) not in _MACHINERY:
            yield frame
        frame = frame.f_back


def site_of(frame: FrameType) -> Site:
    return frame.f_code.co_filename, frame.f_lineno or 0


def calling_site() -> Site | None:
    """Return the innermost line of the user's that this thread is running."""
    return next(map(site_of, filter(has_frame, callers(sys._getframe()))), None)


def parse_site(text: str | None) -> Site:
    """Return the site in "file:line"."""
    path, _, line = (text or "").rpartition(":")
    return (path, int(line)) if line.isdigit() else NOWHERE


def statement_at(site: Site) -> str | None:
    """Return the text of the statement at a site, unless that statement has a body."""
    statement = source_at(site[0]).statement_at(site[1])
    return None if statement is None or hasattr(statement, "body") else ast.unparse(statement)


def source_of_class(cls: type) -> Source:
    return source_of(namespace_of(sys.modules.get(module_name_of(cls))))


def making_call(cls: type) -> ast.Call | None:
    """Return the call that has made a class, such as `namedtuple("Point", "x y")`, if any has."""
    source = source_of_class(cls)
    if any(node.name == cls.__name__ for node in source.nodes(ast.ClassDef)):
        return None
    calls: list[ast.Call] = source.nodes(ast.Call)
    for call in calls:
        given = [*call.args, *(word.value for word in call.keywords if "name" in str(word.arg))]
        is_named = given and getattr(given[0], "value", None) == names.name_of(cls)[1]
        if is_named and not isinstance(source.parents[call], ast.Expr):
            return call
    return None


def definition_site(obj: Any) -> Site:
    """Return where a function, class or generator was written, in a library too."""
    if issubclass(type(obj), type):
        source = source_of_class(obj)
        if call := making_call(obj):
            return source.site_of(call)
        wanted = [word for word in names.name_of(obj)[1].split(".") if word != "<locals>"]
        matches = [n for n in source.nodes(ast.ClassDef) if _scope_names(source, n) == wanted]
        if len(matches) == 1:
            return source.site_of(matches[0])
    path, line = parse_site(sites.of_definition(obj))  # It may be the line of a decorator.
    functions = source_at(path).nodes(ast.FunctionDef)
    return path, next((n.lineno for n in functions if source_files.first_line(n) == line), line)


def _scope_names(source: Source, node: ast.AST) -> list[str]:
    kinds = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    return [n.name for n in (node, *source.ancestors(node)) if isinstance(n, kinds)][::-1]


def _stores(source: Source, variables: set[str]) -> list[ast.Name]:
    nodes = source.nodes(ast.Name) if variables else []
    return [node for node in nodes if node.id in variables and isinstance(node.ctx, ast.Store)]


def global_site(namespace: dict[str, Any], name: str) -> Site:
    """Return the first line that assigns a global."""
    source = source_of(namespace)
    stores = (node for node in _stores(source, {name}) if source.function_around(node) is None)
    return min(map(source.site_of, stores), default=NOWHERE)


def variable_site(obj: object) -> Site:
    """Return where the running code has last assigned a variable that holds an object."""
    for frame in filter(has_frame, callers(sys._getframe())):
        variables = {name for name, value in frame.f_locals.items() if value is obj}
        source, first = source_at(frame.f_code.co_filename), frame.f_code.co_firstlineno
        if stores := [n for n in _stores(source, variables) if first <= n.lineno <= frame.f_lineno]:
            return max(map(source.site_of, stores))
    return NOWHERE


def change_site(words: list[str], setters: frozenset[str] = frozenset()) -> Site:
    """Guess the line, outside any import, that has changed a place or called one of `setters`.

    `words` spell the place: ["config", "scale"] for `config.scale`. A line scores for each word
    that it writes to, and a later word, being more specific, outweighs all those before it.
    """
    best_rank, best = (0, False, False), NOWHERE
    for source in sources():
        for line, named in _writes(source):
            score = sum(1 << index for index, word in enumerate(words) if word in named)
            if score := score or len(setters & named):
                rank = (score, source.is_guarded(line), _has_passed(source, line))
                if rank > best_rank:
                    best_rank, best = rank, (source.path or "", line)
    return best


def is_assigned(name: str) -> bool:
    """Whether the code that has led to this start has `name = ...` or `x.name = ...`."""
    for source in sources():
        for line, named in _writes(source):
            if name in named and (source.is_guarded(line) or _has_passed(source, line)):
                statement = source.statement_at(line)
                if isinstance(statement, ast.Assign) and last_word(statement.targets[0]) == name:
                    return True
    return False


def _has_passed(source: Source, line: int) -> bool:
    """Whether a function that is still running in this thread has passed a line."""
    return any(
        frame.f_code.co_firstlineno <= line < frame.f_lineno
        for frame in callers(sys._getframe())
        if frame.f_code.co_filename == source.path and frame.f_code.co_name != "<module>"
    )


@functools.cache
def _writes(source: Source) -> list[tuple[int, set[str]]]:
    """Return the lines that may change state outside an import, with their targets' words."""
    pairs = ((source_files.span(n).start, _written_words(n, source)) for n in source.parents)
    return sorted((pair for pair in pairs if pair[1]), key=lambda pair: pair[0])


def _written_words(node: ast.AST, source: Source) -> set[str]:
    if isinstance(node, ast.Call):
        method = last_word(node.func)
        is_for_effect = isinstance(source.parents[node], ast.Expr | ast.withitem)
        is_write = method in MUTATORS | RESETTERS | _PATCHERS or (
            is_for_effect and method != "print"
        )
        if is_write and not source.runs_at_import(node):
            texts = (a.value for a in node.args if isinstance(a, ast.Constant))
            dotted = {word for text in texts if type(text) is str for word in text.split(".")}
            return source_files.words(node.func) | dotted
    elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        function = source.function_around(node)
        if isinstance(node, ast.Name) and function is not None:
            declared = (part.names for part in ast.walk(function) if isinstance(part, ast.Global))
            if not any(node.id in names for names in declared):
                return set()  # A local variable.
        if not source.runs_at_import(node):
            return source_files.words(node)
    elif isinstance(node, ast.alias) and source.is_guarded(node.lineno):
        return set(source_files.bound_names(node))
    return set()
