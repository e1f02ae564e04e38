"""Tells, from the syntax trees of the user's code, which parts of it the parent may have run."""

from __future__ import annotations

import ast
import collections
import math
import sys
from collections.abc import Container, Iterator
from types import FunctionType
from typing import Any

from .._compat import mp
from .._inspect.source_files import last_word, source_of
from .._messages import peers
from .._notebook import cell_source
from . import worker_options
from .program import Program

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
A_CELL = "<cell>"  # In place of a path.


def root_of(node: object) -> str:
    """Return "a" for `a.b[0].c` or `a.b().c`, and "" if no name comes first."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def executed(statement: ast.AST, skipped: Container[int] = ()) -> Iterator[ast.AST]:
    """Yield a statement's nodes, less the bodies of functions."""
    pending = [statement]
    for node in pending:
        if id(node) not in skipped:
            yield node
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                pending += (*node.decorator_list, node.args)
            else:
                pending += ast.iter_child_nodes(node)


def trees_of(program: Program, module: str) -> list[tuple[str, list[ast.stmt]]]:
    """Return the path and the top-level statements of a module's file, or of each of its cells."""
    source = source_of(program.globals[module])
    cells = cell_source.entered_trees() if module == "__main__" else ()
    return [(str(source.path), source.statements), *((A_CELL, cell.body) for cell in cells)]


def nodes_run(program: Program, skipped: Container[int]) -> Iterator[tuple[str, Any, bool]]:
    """Yield the nodes of the code that the parent runs, with a path, and whether each has run.

    That code is the top levels so far, the running and the decorated functions, and each definition
    that such code calls. It is also each that it has passed on by now, as to `map`, unless that is
    known to have gone to a worker. `skipped` has the ids of nodes to pass over. A name that is
    being called is left out.
    """
    definitions: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)
    pending: list[tuple[str, ast.AST, float]] = []  # Each with the line up to which it has run.
    running = {frame.f_code.co_name: frame.f_lineno for frame in program.frames()}
    given = (*mp.waiting_targets(), *worker_options.setups)
    for_workers = peers.sent.union(f.__name__ for f in given if type(f) is FunctionType)
    for module in program.globals:
        for path, statements in trees_of(program, module):
            line = math.inf if path == A_CELL else program.top_level_at.get(module, math.inf)
            pending += ((path, s, line) for s in statements if s.lineno <= line)
            for node in (n for s in statements for n in ast.walk(s) if isinstance(n, DEFINITIONS)):
                definitions[node.name].append((path, node))
                if node.decorator_list and not isinstance(node, ast.ClassDef):
                    running.setdefault(node.name, 0 if node.name in for_workers else sys.maxsize)

    def enter(name: str, until: float) -> None:
        for path, node in definitions.pop(name, ()):
            # Naming a class may run its special methods, which no code names.
            special = (m for m in node.body if getattr(m, "name", "").startswith("__"))
            functions = special if isinstance(node, ast.ClassDef) else [node]
            pending.extend(
                (path, s, until) for f in functions for s in f.body if id(f) not in skipped
            )

    for name, line in running.items():
        enter(name, line)
    for path, statement, until in pending:
        parts = list(executed(statement, skipped))
        callees = {id(part.func) for part in parts if isinstance(part, ast.Call)}
        for part in parts:
            word, has_run = last_word(part), getattr(part, "lineno", 0) < until
            if id(part) not in callees:
                yield path, part, has_run
            if word and (id(part) in callees or (has_run and word not in for_workers)):
                enter(word, math.inf if has_run else 0)
