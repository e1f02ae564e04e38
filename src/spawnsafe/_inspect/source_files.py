"""Answers questions about a source file, which is read once."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

from .. import _state
from .._compat.interpreter import no_warnings
from .ownership import bundled_libraries

# SECTION: A user module's top level, which Python does not keep: its code, and what is under the guard.


_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Source:
    """The file behind a module, read once. Everything is empty where there is none."""

    def __init__(self, path: str | None, loader: Any, cached: object) -> None:
        self.path = path
        self._has_cache = type(cached) is str and os.path.exists(cached)
        self._bundled: Any = loader if bundled_libraries() else None  # It has code, and no text.
        self._loader = loader if hasattr(loader, "archive") else SourceFileLoader("", path or "")

    @functools.cached_property
    def _text(self) -> bytes | None:
        if self.path is None or self.path.endswith(".pyc"):
            return None
        try:
            text: bytes = self._loader.get_data(self.path)
        except OSError:
            return None
        return text

    @functools.cached_property
    def code(self) -> CodeType | None:
        try:
            if self._text is None and hasattr(self._bundled, "name"):
                return self._bundled.get_code(self._bundled.name)  # type: ignore[no-any-return]
            with no_warnings():
                if self._has_cache and self._text:
                    return self._loader.get_code("")
                return compile(self._text or b"", self.path or "", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, OSError, ImportError):
            return None

    @functools.cached_property
    def tree(self) -> ast.Module | None:
        if self._text is None or self.code is None:
            return None
        with no_warnings():
            return ast.parse(self._text)

    def was_edited(self, since: float) -> bool:
        """Whether the file may no longer be what was run."""
        try:
            return os.path.getmtime(self.path or "") > since
        except OSError:
            return False

    def unguarded(self) -> Iterator[ast.stmt]:
        """Yield the top-level statements that an import runs."""
        for statement in self.tree.body if self.tree else ():
            if _is_guard(statement):
                assert isinstance(statement, ast.If)
                yield from statement.orelse
            else:
                yield statement

    def is_guarded(self, line: int) -> bool:
        """Whether a line lies under `if __name__ == "__main__"`."""
        return any(body[0].lineno <= line <= (body[-1].end_lineno or 0) for body in self._guarded)

    @functools.cached_property
    def _guarded(self) -> list[list[ast.stmt]]:
        guards = [node for node in ast.walk(self.tree) if _is_guard(node)] if self.tree else []
        return [guard.body for guard in guards if isinstance(guard, ast.If)]

    @functools.cached_property
    def made_by_import(self) -> frozenset[str]:
        """The globals to which an import may give a value other than None."""
        statements = list(self.unguarded())
        is_none = (getattr(getattr(s, "value", None), "value", s) is None for s in statements)
        found = {
            n
            for s, none in zip(statements, is_none, strict=True)
            if not none
            for n in bound_names(s)
        }
        functions = {s.name: s for s in statements if isinstance(s, ast.FunctionDef)}
        pending = [s for s in statements if not isinstance(s, ast.FunctionDef)]
        for node in (node for statement in pending for node in ast.walk(statement)):
            found.update(node.names if isinstance(node, ast.Global) else ())
            if isinstance(node, ast.Name) and node.id in functions:
                pending.append(functions.pop(node.id))
        return frozenset(found)

    @functools.cached_property
    def bound_under_guard_only(self) -> frozenset[str]:
        """The globals that an import certainly lacks."""
        guards = [node for node in (self.tree.body if self.tree else ()) if _is_guard(node)]
        guarded = {name for guard in guards for name in bound_names(guard)}
        return frozenset(
            guarded - {n for statement in self.unguarded() for n in bound_names(statement)}
        )

    @functools.cached_property
    def passed_around(self) -> frozenset[str]:
        """The names that are used other than by calling them, and so may be sent as tasks."""
        nodes = list(ast.walk(self.tree)) if self.tree else []
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        found = set()
        for node in nodes:
            if isinstance(node, ast.Name) and id(node) not in called:
                found.add(node.id)
            elif isinstance(node, ast.Attribute) and id(node) not in called:
                found.add(node.attr)
            elif (isinstance(node, ast.alias) and node.asname) or (
                isinstance(node, ast.FunctionDef) and node.decorator_list
            ):
                found.add(node.name)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                found.add(node.value.replace(":", ".").rpartition(".")[2])
        return frozenset(found)


def _is_guard(node: ast.AST) -> bool:
    if not isinstance(node, ast.If):
        return False
    tests = node.test.values if isinstance(node.test, ast.BoolOp) else [node.test]
    if isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.Or):
        return False
    for test in tests:
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.In, ast.Is)):
            words = {getattr(part, "id", getattr(part, "value", None)) for part in ast.walk(test)}
            if {"__name__", "__main__"} <= words and "__mp_main__" not in words:
                return True
    return False


def bound_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds in its own scope."""
    if isinstance(node, _SCOPES):
        yield getattr(node, "name", "")
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Store):
            yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


_sources: dict[str | None, Source] = _state.own({})


def source_of(namespace: dict[str, Any]) -> Source:
    """Return the source of the module with these globals."""
    path = namespace.get("__file__")
    path = path if type(path) is str else None
    if path not in _sources:
        _sources[path] = Source(path, namespace.get("__loader__"), namespace.get("__cached__"))
    return _sources[path]


def running_frames() -> Iterator[FrameType]:
    """Yield the frames of every thread."""
    tops = list(sys._current_frames().values())
    while tops:  # No variable may keep this very frame: the cycle would hold its callers' locals.
        frame: FrameType | None = tops.pop(0)
        while frame is not None:
            yield frame
            frame = frame.f_back


SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_ONLY_IN_PARENT = {"__name__", "current_process", "parent_process"}


def words(node: ast.AST) -> set[str]:
    """Return the names, attributes and strings in some code."""
    fields = (getattr(p, field, None) for p in ast.walk(node) for field in ("id", "attr", "value"))
    return {field for field in fields if type(field) is str}


def last_word(node: ast.AST) -> str:
    """Return the name or attribute with which an expression ends."""
    return str(getattr(node, "id", getattr(node, "attr", "")))


def imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    """Return the dotted names that a statement may import, with no leading dots."""
    start = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
    return [start + alias.name for alias in node.names]


def span(node: ast.AST) -> range:
    """Return the lines of a statement or expression."""
    return range(getattr(node, "lineno", 0), (getattr(node, "end_lineno", 0) or 0) + 1)


class File:
    """Everything is empty where there is no source."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lines = linecache.getlines(path)
        try:
            with no_warnings():
                self.tree = ast.parse("".join(self.lines))
        except (SyntaxError, ValueError, RecursionError):
            self.tree = ast.Module([], [])

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @functools.cached_property
    def words(self) -> set[str]:
        return words(self.tree)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield what encloses a node, from the inside out."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_around(self, node: ast.AST) -> ast.AST | None:
        return next((outer for outer in self.around(node) if isinstance(outer, SCOPES)), None)

    def statement_at(self, line: int) -> ast.stmt | None:
        """Return the innermost statement that has a line."""
        found = [n for n in self.parents if isinstance(n, ast.stmt) and line in span(n)]
        return found[-1] if found else None

    @functools.cached_property
    def guarded(self) -> frozenset[int]:
        """The lines that run only where this is the program's first process."""
        signs = set(_ONLY_IN_PARENT)
        for statement in self.tree.body:  # IS_MAIN = __name__ == "__main__"
            value = getattr(statement, "value", None)
            if isinstance(value, ast.Compare) and _asks_who_runs(value, signs):
                signs.update(map(last_word, getattr(statement, "targets", ())))
        found: set[int] = set()
        for node, parent in self.parents.items():
            if isinstance(node, ast.If) and _asks_who_runs(node.test, signs):
                found.update(_lines(self._for_the_parent(node, parent)))
        return frozenset(found)

    @staticmethod
    def _for_the_parent(node: ast.If, parent: ast.AST) -> list[ast.stmt]:
        is_negated = any(
            isinstance(op, ast.NotEq | ast.NotIn | ast.Not) for op in ast.walk(node.test)
        )
        if "__mp_main__" in words(node.test):
            if "__main__" in words(node.test):
                return []
            is_negated = not is_negated
        if not is_negated:
            return node.body
        siblings = getattr(parent, "body", [])
        uncarried = isinstance(node.body[-1], ast.Return) and node in siblings
        return [*node.orelse, *(siblings[siblings.index(node) + 1 :] if uncarried else ())]

    def runs_at_import(self, node: ast.AST) -> bool:
        """Whether some code is at the top level or in a class's body, and under no guard."""
        return self.function_around(node) is None and span(node).start not in self.guarded


def _asks_who_runs(test: ast.expr, signs: set[str]) -> bool:
    named = {part.id for part in ast.walk(test) if isinstance(part, ast.Name)}
    return not signs.isdisjoint(named | (words(test) - {"__name__"}))


def _lines(statements: Iterable[ast.stmt]) -> Iterator[int]:
    for statement in statements:
        decorators = getattr(statement, "decorator_list", ())
        yield from (line for part in (statement, *decorators) for line in span(part))


@functools.cache
def file(path: str) -> File:
    """Return a file as it was when it was first asked for."""
    return File(path)
