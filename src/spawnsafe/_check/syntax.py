"""Answers questions about a source file, which is read once."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator

from .._cpython.warning_filters import no_warnings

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
        leaves = isinstance(node.body[-1], ast.Return) and node in siblings
        return [*node.orelse, *(siblings[siblings.index(node) + 1 :] if leaves else ())]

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
