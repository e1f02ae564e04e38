"""Finds the lines at which classes were made, and at which variables were set."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from typing import Any

from .._compat.layout import namespace_of
from .._inspect import function_source, names, sites, source_files
from . import scope
from .findings import NOWHERE, Site

MUTATORS = frozenset("append appendleft extend insert add remove discard".split())  # noqa: SIM905
RESETTERS = frozenset({"update", "clear", "set", "load_state_dict", "merge_from_file"})


def from_text(text: str | None) -> Site:
    """Return the site in "file:line"."""
    path, _, line = (text or "").rpartition(":")
    return (path, int(line)) if line.isdigit() else NOWHERE


def statement_at(site: Site) -> str | None:
    """Return the text of the simple statement at a site."""
    statement = source_files.file(site[0]).statement_at(site[1])
    return None if statement is None or hasattr(statement, "body") else ast.unparse(statement)


def making_call(cls: type) -> tuple[source_files.File, ast.Call] | None:
    """Return the call that was given a class's name, if one has made it."""
    module, qualified = names.name_of(cls)
    source = source_files.file(str(namespace_of(sys.modules.get(module)).get("__file__")))
    if any(isinstance(node, ast.ClassDef) and node.name == cls.__name__ for node in source.parents):
        return None
    for node in source.parents:
        if isinstance(node, ast.Call) and not isinstance(source.parents[node], ast.Expr):
            first = [*node.args, *(word.value for word in node.keywords if "name" in str(word.arg))]
            if first and getattr(first[0], "value", None) == qualified:
                return source, node
    return None


def of_definition(obj: Any) -> Site:
    """Return where a function, class or generator was written, in a library too."""
    if issubclass(type(obj), type):
        made = making_call(obj)
        if made is not None:
            return made[0].path, made[1].lineno
        module, qualified = names.name_of(obj)
        source = source_files.file(str(namespace_of(sys.modules.get(module)).get("__file__")))
        wanted = [word for word in qualified.split(".") if word != "<locals>"]
        found = [n for n in source.parents if isinstance(n, ast.ClassDef) and n.name == wanted[-1]]
        found = [n for n in found if wanted == _scope_names(source, n)]
        if len(found) == 1:
            return source.path, found[0].lineno
    path, line = from_text(sites.of_definition(obj))
    functions = (
        node for node in source_files.file(path).parents if isinstance(node, ast.FunctionDef)
    )
    return path, next((n.lineno for n in functions if function_source.first_line(n) == line), line)


def _scope_names(source: source_files.File, node: ast.AST) -> list[str]:
    kinds = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    return [outer.name for outer in (node, *source.around(node)) if isinstance(outer, kinds)][::-1]


def of_global(namespace: dict[str, Any], name: str) -> Site:
    """Return the first line that assigns a global."""
    source = source_files.file(str(namespace.get("__file__")))
    stores = (
        node.lineno
        for node in source.parents
        if isinstance(node, ast.Name)
        and node.id == name
        and isinstance(node.ctx, ast.Store)
        and source.function_around(node) is None
    )
    line = min(stores, default=None)
    return NOWHERE if line is None else (source.path, line)


def of_variable(obj: object) -> Site:
    """Return where the code that is running has last assigned a variable that holds an object."""
    for frame in scope.callers(sys._getframe()):
        held = frame.f_locals.items() if scope.is_own(frame.f_globals) else ()
        variables = {name for name, value in held if value is obj}
        source = source_files.file(frame.f_code.co_filename)
        lines = [
            node.lineno
            for node in (source.parents if variables else ())
            if isinstance(node, ast.Name)
            and isinstance(node.ctx, ast.Store)
            and node.id in variables
            and frame.f_code.co_firstlineno <= node.lineno <= frame.f_lineno
        ]
        if lines:
            return source.path, max(lines)
    return NOWHERE


def of_change(words: list[str], setters: frozenset[str] = frozenset()) -> Site:
    """Return the line, outside any import, that best seems to set what some words lead to."""
    best, found = (0, False, False), NOWHERE
    for namespace in scope.own_modules().values():
        source = source_files.file(str(namespace.get("__file__")))
        for line, named in _writes(source):
            shared = sum(1 << place for place, word in enumerate(words) if word in named)
            rank = (
                shared or len(setters & named),
                line in source.guarded,
                _is_running(source, line),
            )
            if rank[0] and rank > best:
                best, found = rank, (source.path, line)
    return found


def is_assigned(name: str) -> bool:
    """Whether the code that has led to this start assigns a global or attribute itself."""
    for namespace in scope.own_modules().values():
        source = source_files.file(str(namespace.get("__file__")))
        for line, named in _writes(source):
            is_passed = name in named and (line in source.guarded or _is_running(source, line))
            statement = source.statement_at(line) if is_passed else None
            if (
                isinstance(statement, ast.Assign)
                and source_files.last_word(statement.targets[0]) == name
            ):
                return True
    return False


def _is_running(source: source_files.File, line: int) -> bool:
    """Whether a function that has led to this start has passed a line."""
    frames = (f for f in scope.callers(sys._getframe()) if f.f_code.co_filename == source.path)
    return any(
        frame.f_code.co_firstlineno <= line < frame.f_lineno
        for frame in frames
        if frame.f_code.co_name != "<module>"
    )


@functools.cache
def _writes(source: source_files.File) -> list[tuple[int, set[str]]]:
    found = (pair for node in source.parents for pair in _writes_in(node, source))
    return sorted(found, key=lambda pair: pair[0])


def _writes_in(node: ast.AST, source: source_files.File) -> Iterator[tuple[int, set[str]]]:
    line = source_files.span(node).start
    if isinstance(node, ast.Call):
        method = source_files.last_word(node.func)
        is_write = method in MUTATORS | RESETTERS | {"patch", "object", "setattr", "setitem"}
        is_write |= isinstance(source.parents[node], ast.Expr | ast.withitem) and method != "print"
        if is_write and not source.runs_at_import(node):
            texts = (a.value for a in node.args if isinstance(a, ast.Constant))
            dotted = {word for text in texts if type(text) is str for word in text.split(".")}
            yield line, source_files.words(node.func) | dotted
    elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        function = source.function_around(node)
        if isinstance(node, ast.Name) and function is not None:
            declared = (part.names for part in ast.walk(function) if isinstance(part, ast.Global))
            if not any(node.id in names for names in declared):
                return
        if not source.runs_at_import(node):
            yield line, source_files.words(node)
    elif isinstance(node, ast.alias) and line in source.guarded:
        yield line, {node.asname or node.name.partition(".")[0]}
