"""Reads and parses each source file once, and answers questions about its top level.

Python keeps no code for a module's top level. The parent needs that code to learn which globals a
worker may use, and `spawnsafe check` to learn what stock spawn's import would run. In this file, a
*guard* is a main guard: `if __name__ == "__main__":`, or another `if` with the same purpose.
"""

from __future__ import annotations

import ast
import functools
import io
import linecache
import os
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from .. import _state
from .._compat.frozen import IS_BUNDLE
from .._compat.interpreter import no_warnings

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# An `if` whose test has one of these words is taken to tell the parent from a worker.
_GUARD_WORDS = frozenset({"__name__", "current_process", "parent_process"})
# By path, and by whether the module's own loader is needed to read the file.
_sources: dict[tuple[str | None, bool], Source] = _state.container({})


def source_of(namespace: dict[str, Any]) -> Source:
    """Return the source of the module with these globals."""
    path, loader = namespace.get("__file__"), namespace.get("__loader__")
    is_packed = hasattr(loader, "archive") or IS_BUNDLE
    path = path if type(path) is str else None
    # PyInstaller's `__main__` has no spec, and cx_Freeze's goes by another name in the bundle.
    name = getattr(namespace.get("__spec__") or loader, "name", None) if IS_BUNDLE else None
    return source_at(path, loader if is_packed else None, namespace.get("__cached__"), name)


def source_at(
    path: str | None, loader: Any = None, pyc_path: object = None, bundled_as: str | None = None
) -> Source:
    """Return a file as it was when it was first asked for."""
    key = (path, loader is not None)
    if key not in _sources:
        _sources[key] = Source(path, loader, pyc_path, bundled_as)
    return _sources[key]


class Source:
    """One file, compiled and parsed on demand. If it cannot be read, every answer is empty.

    `loader` is None, zipimport's, or a frozen program's. That one has no text, but has the code
    of the module `bundled_as`.
    """

    def __init__(
        self, path: str | None, loader: Any, pyc_path: object, bundled_as: str | None
    ) -> None:
        self.path = path
        self._has_pyc = type(pyc_path) is str and os.path.exists(pyc_path)
        self._bundle_loader: Any = loader
        self._bundled_as = bundled_as
        self._loader = loader if hasattr(loader, "archive") else SourceFileLoader("", path or "")
        self._text = self._read()

    def _read(self) -> bytes | None:
        if self.path is None or self.path.endswith(".pyc"):
            return None
        try:
            return bytes(self._loader.get_data(self.path))
        except (OSError, ValueError):
            return None

    @functools.cached_property
    def lines(self) -> list[str]:
        """The file's lines. A notebook's cell or a doctest has them only in `linecache`."""
        from importlib.util import decode_source

        if self._text is None:
            return linecache.getlines(self.path or "")
        try:
            return io.StringIO(decode_source(self._text)).readlines()
        except (SyntaxError, ValueError):
            return []

    @functools.cached_property
    def code(self) -> CodeType | None:
        """The compiled top level."""
        try:
            if self._text is None and self._bundled_as is not None:
                code: CodeType | None = self._bundle_loader.get_code(self._bundled_as)
                return code
            with no_warnings():
                if self._has_pyc and self._text:
                    return self._loader.get_code("")
                return compile(self._text or b"", self.path or "", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, OSError, ImportError):
            return None

    @functools.cached_property
    def _parsed(self) -> ast.Module | None:
        return parse("".join(self.lines) if self._text is None else self._text)

    @property
    def tree(self) -> ast.Module | None:
        """The syntax tree, but only of a real file that compiles, as an import requires."""
        return None if self._text is None or self.code is None else self._parsed

    @property
    def statements(self) -> list[ast.stmt]:
        """The top-level statements."""
        return self._parsed.body if self._parsed else []

    def _walk(self) -> Iterator[ast.AST]:
        return ast.walk(self._parsed) if self._parsed else iter(())

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Maps each node to the node that holds it. Outer nodes come first."""
        return {child: node for node in self._walk() for child in ast.iter_child_nodes(node)}

    def nodes(self, *kinds: type) -> list[Any]:
        """Return the nodes of some types, outer ones first."""
        return [node for node in self.parents if isinstance(node, kinds)]

    @functools.cached_property
    def words(self) -> set[str]:
        return words(self._parsed) if self._parsed else set()

    def site_of(self, node: ast.stmt | ast.expr) -> tuple[str, int]:
        return self.path or "", node.lineno

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield what encloses a node, from the inside out."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_around(self, node: ast.AST) -> Function | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, Function)), None)

    def statement_at(self, line: int) -> ast.stmt | None:
        """Return the innermost statement that covers a line."""
        return next((node for node in reversed(self.nodes(ast.stmt)) if line in span(node)), None)

    def was_edited(self, since: float) -> bool:
        """Whether the file may no longer be what was run."""
        try:
            return os.path.getmtime(self.path or "") > since
        except OSError:
            return False

    def is_guarded(self, line: int) -> bool:
        """Whether a line is under a main guard, and so runs only in the program's first process."""
        return line in self._guarded_lines

    @functools.cached_property
    def _guarded_lines(self) -> set[int]:
        guard_words = set(_GUARD_WORDS)
        for statement in self.statements:  # IS_MAIN = __name__ == "__main__"
            value = getattr(statement, "value", None)
            if isinstance(value, ast.Compare) and _mentions(value, guard_words):
                guard_words.update(map(last_word, getattr(statement, "targets", ())))
        lines: set[int] = set()
        for node in self._walk():
            if isinstance(node, ast.If):
                for statement in self._parent_branch(node, guard_words):
                    lines.update(range(first_line(statement), span(statement).stop))
        return lines

    def _parent_branch(self, guard: ast.If, guard_words: set[str]) -> list[ast.stmt]:
        """Return the statements that an `if` runs only in the parent, if it is a guard."""
        if _is_plain_guard(guard):
            return guard.body
        if not _mentions(guard.test, guard_words):
            return []
        negations = (ast.NotEq, ast.NotIn, ast.Not)
        is_negated = any(isinstance(part, negations) for part in ast.walk(guard.test))
        if "__mp_main__" in words(guard.test):  # The name of `__main__` in stock spawn's workers.
            if "__main__" in words(guard.test):
                return []
            is_negated = not is_negated
        if not is_negated:
            return guard.body
        if isinstance(guard.body[-1], ast.Return):  # if __name__ != "__main__": return
            siblings = getattr(self.parents[guard], "body", [])
            if guard in siblings:
                return [*guard.orelse, *siblings[siblings.index(guard) + 1 :]]
        return guard.orelse

    def runs_at_import(self, node: ast.AST) -> bool:
        """Whether a node is at the top level or in a class's body, and under no main guard."""
        return self.function_around(node) is None and not self.is_guarded(span(node).start)

    def unguarded(self) -> Iterator[ast.stmt]:
        """Yield the top-level statements that an import may run.

        Only a plain main guard is left out: `_parent_branch` merely guesses at other spellings.
        """
        for statement in self.tree.body if self.tree else ():
            if isinstance(statement, ast.If) and _is_plain_guard(statement):
                yield from statement.orelse
            else:
                yield statement

    @functools.cached_property
    def made_by_import(self) -> frozenset[str]:
        """The globals to which an import may give a value other than None."""
        statements = list(self.unguarded())
        names = {name for s in statements if not _assigns_none(s) for name in bound_names(s)}
        # A function that the top level mentions may be called, and so assign its `global` names.
        functions = {s.name: s for s in statements if isinstance(s, ast.FunctionDef)}
        pending = [s for s in statements if not isinstance(s, ast.FunctionDef)]
        for node in (node for statement in pending for node in ast.walk(statement)):
            names.update(node.names if isinstance(node, ast.Global) else ())
            if isinstance(node, ast.Name) and node.id in functions:
                pending.append(functions.pop(node.id))
        return frozenset(names)

    @functools.cached_property
    def bound_under_guard_only(self) -> frozenset[str]:
        """The globals that an import certainly lacks."""
        everywhere = frozenset(bound_names(self.tree) if self.tree else ())
        return everywhere.difference(*map(bound_names, self.unguarded()))

    @functools.cached_property
    def passed_around(self) -> frozenset[str]:
        """The names that are used other than by calling them, and so may be sent as tasks."""
        nodes = list(ast.walk(self.tree)) if self.tree else []
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = set()
        for node in nodes:
            if isinstance(node, (ast.Name, ast.Attribute)) and id(node) not in called:
                names.add(last_word(node))
            elif (isinstance(node, ast.alias) and node.asname) or (
                isinstance(node, ast.FunctionDef) and node.decorator_list
            ):
                names.add(node.name)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value.replace(":", ".").rpartition(".")[2])  # "package.module:task"
        return frozenset(names)


def _is_plain_guard(node: ast.If) -> bool:
    """Whether the test is `__name__ == "__main__"`, alone or joined to others by `and`."""
    tests = [node.test]
    if isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And):
        tests = node.test.values
    for test in tests:
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.In, ast.Is)):
            named = {getattr(part, "id", getattr(part, "value", None)) for part in ast.walk(test)}
            if {"__name__", "__main__"} <= named and "__mp_main__" not in named:
                return True
    return False


def _mentions(test: ast.expr, wanted: set[str]) -> bool:
    """Whether a test has any of these words. `__name__` counts, but `obj.__name__` does not."""
    variables = {part.id for part in ast.walk(test) if isinstance(part, ast.Name)}
    return not wanted.isdisjoint(variables | (words(test) - {"__name__"}))


def _assigns_none(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    return isinstance(value, ast.Constant) and value.value is None


def parse(text: str | bytes) -> ast.Module | None:
    """Return the syntax tree of a text, or None if the text is not Python."""
    try:
        with no_warnings():
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def bound_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds in its own scope."""
    if isinstance(node, (Function, ast.ClassDef)):
        yield getattr(node, "name", "")
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Store):
            yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def words(node: ast.AST) -> set[str]:
    """Return the names, attributes and strings in some code."""
    fields = (getattr(p, field, None) for p in ast.walk(node) for field in ("id", "attr", "value"))
    return {field for field in fields if type(field) is str}


def last_word(node: ast.AST) -> str:
    """Return the name or attribute with which an expression ends: "join" for `os.path.join`."""
    return str(getattr(node, "id", getattr(node, "attr", "")))


def imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    """Return the dotted names that a statement may import, with no leading dots."""
    start = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
    return [start + alias.name for alias in node.names]


def span(node: ast.AST) -> range:
    """Return the lines of a statement or expression."""
    return range(getattr(node, "lineno", 0), (getattr(node, "end_lineno", 0) or 0) + 1)


def first_line(node: ast.stmt | ast.expr) -> int:
    """Return the line at which a node's code begins, which may be that of a decorator."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
