"""A user module's top level, which Python does not keep: its code, and what is under the guard."""

from __future__ import annotations

import ast
import functools
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

from .._cpython.warning_filters import no_warnings
from .._ownership import bundled_libraries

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
            n for s, none in zip(statements, is_none, strict=True) if not none for n in bound(s)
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
        guarded = {name for guard in guards for name in bound(guard)}
        return frozenset(guarded - {n for statement in self.unguarded() for n in bound(statement)})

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


def bound(node: ast.AST) -> Iterator[str]:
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
            yield from bound(child)


_sources: dict[str | None, Source] = {}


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
