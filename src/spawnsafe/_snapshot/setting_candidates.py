"""Finds the statements that have the form of a setting, for `library_settings` to judge."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from .parent_code import executed, root_of

# By name: the dotted name that an import has bound to it, its only assigned value, or else None.
Scope = dict[str, Any]


@functools.lru_cache(maxsize=1024)
def candidates(statements: tuple[ast.stmt, ...]) -> list[tuple[ast.stmt, ast.expr, Scope]]:
    """Return the statements that have a setting's form, each with its call or assigned target."""
    found = []
    blocks: list[tuple[Iterable[Any], Scope]] = [(statements, {})]
    for body, outer in blocks:
        nodes = [node for statement in body for node in executed(statement)]
        scope = outer | _scope_of(nodes)
        for node in nodes:
            targets: list[Any] = [item.context_expr for item in getattr(node, "items", ())]
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                arguments = (a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg))
                blocks.append((node.body, scope | dict.fromkeys(arguments)))
            elif isinstance(node, ast.With):  # With `as`, it is likely to open something.
                targets = [item.context_expr for item in node.items if not item.optional_vars]
            elif isinstance(node, ast.Expr | ast.Assign | ast.AugAssign):
                assigned = getattr(node, "targets", [getattr(node, "target", None)])
                targets = [t for t in assigned if isinstance(t, ast.Attribute | ast.Subscript)]
                targets = targets or [node.value] * isinstance(node.value, ast.Call)
            found += [(node, target, scope) for target in targets if root_of(target)]
    return found  # type: ignore[return-value]


def _scope_of(nodes: list[ast.AST]) -> Scope:
    scope: Scope = {}
    values = {id(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
    values |= {id(n.optional_vars): n.context_expr for n in nodes if isinstance(n, ast.withitem)}
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            scope.setdefault(node.id, values.get(id(node)))
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom):
                scope[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            else:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                scope[alias.asname or name] = name
    return scope


def may_be_alias(value: ast.expr) -> bool:
    """Whether an expression may give a library's own object: its calls have no arguments."""
    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    return bool(root_of(value)) and not any(call.args or call.keywords for call in calls)


def aliases_used(statement: ast.stmt, module: list[ast.stmt]) -> Iterator[str]:
    for other, target, scope in candidates(tuple(module)):
        if other is statement and isinstance(scope.get(root_of(target)), ast.expr):
            yield root_of(target)
