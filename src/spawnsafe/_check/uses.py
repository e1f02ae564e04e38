"""Lists, for each line of a file, the variables that it follows and what it does with them."""

from __future__ import annotations

import ast
import functools
from typing import NamedTuple

from . import syntax

ATTRIBUTE, ITEM, COMPUTED, CALLED = "attribute", "item", "computed", "called"
# A line reads or compares the value, only hands it on, or reads and assigns it, or assigns it.
READ, COMPARE, PASS, CHANGE, STORE = range(5)
_KEY_METHODS = {"get", "setdefault", "pop"}
_WRITERS = {"copyto", "put", "setattr"}


class Use(NamedTuple):
    """A variable, and the attributes and items that are taken from it in turn."""

    root: str
    steps: tuple[tuple[str, object], ...]  # A computed key is a `Use`, or None.
    mode: int
    callee: Use | None = None  # For an argument.
    is_lazy: bool = False  # Whether its function fills the place if it finds it empty.

    def is_called(self) -> bool:
        return self.steps[-1:] == ((CALLED, None),)

    def method(self) -> object:
        """Return the name of the attribute that is called, if one is."""
        return self.steps[-2][1] if self.is_called() and self.steps[1:] else None


class Line(NamedTuple):
    uses: list[Use]  # Those that assign come last.
    words: set[str]
    loose: set[str]  # The attributes that are taken from what a call returns.
    imports: list[str]
    hashed: list[Use | None]  # The arguments of `hash`.


@functools.cache
def of_file(path: str) -> dict[int, Line]:
    """Return the lines that do anything, by number."""
    source = syntax.file(path)
    lines: dict[int, Line] = {}

    def line_of(node: ast.AST) -> Line:
        return lines.setdefault(syntax.span(node).start, Line([], set(), set(), [], []))

    for node in source.parents:
        if isinstance(node, ast.Name):
            line_of(node).uses.append(_use_from(node, source))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call):
            line_of(node).loose.add(node.attr)
        if isinstance(node, ast.Name | ast.Attribute):
            line_of(node).words.add(syntax.last_word(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            line_of(node).imports.extend(syntax.imported(node))
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "hash":
            is_hook = getattr(source.function_around(node), "name", "") == "__hash__"
            line_of(node).hashed.extend(map(_chain, () if is_hook else node.args))
    for line in lines.values():
        line.uses.sort(key=lambda use: use.mode)
    return lines


def _step(outer: ast.AST, inner: ast.AST) -> tuple[str, object] | None:
    if isinstance(outer, ast.Attribute):
        return ATTRIBUTE, outer.attr
    if isinstance(outer, ast.Subscript) and outer.value is inner:
        return _key(outer.slice)
    return None


def _key(node: ast.expr) -> tuple[str, object]:
    return (ITEM, node.value) if isinstance(node, ast.Constant) else (COMPUTED, _chain(node))


def _chain(node: ast.AST) -> Use | None:
    """Return how to find an expression's value, if that takes no call."""
    if isinstance(node, ast.Name):
        return Use(node.id, (), PASS)
    inner = getattr(node, "value", None)
    step = _step(node, inner) if isinstance(inner, ast.AST) else None
    start = _chain(inner) if step and isinstance(inner, ast.AST) else None
    return start and step and start._replace(steps=(*start.steps, step))


def _use_from(name: ast.Name, source: syntax.File) -> Use:
    node: ast.AST = name
    steps: list[tuple[str, object]] = []
    if name.id == "globals" and isinstance(source.parents[name], ast.Call):
        node = source.parents[name]
    while step := _step(source.parents[node], node):
        steps.append(step)
        node = source.parents[node]
    outer, callee = source.parents[node], None
    if isinstance(outer, ast.keyword) and outer.arg not in ("out", None):
        outer = source.parents[outer]
    mode = _mode(node, outer)
    if isinstance(outer, ast.Call) and outer.func is node:
        has_key = steps and steps[-1][1] in _KEY_METHODS and outer.args
        steps[-1:] = [_key(outer.args[0])] if has_key else [*steps[-1:], (CALLED, None)]
    elif isinstance(outer, ast.Call):
        callee = _chain(outer.func)
        if (
            syntax.last_word(outer.func) == "getattr"
            and outer.args[:1] == [node]
            and outer.args[1:]
        ):
            key = _key(outer.args[1])[1]
            steps += [] if key is None else [(ATTRIBUTE, key)]
    elif isinstance(outer, ast.Compare) and outer.comparators == [node]:
        steps += [_key(outer.left)] if isinstance(outer.ops[0], ast.In | ast.NotIn) else []
    named = {name.id, *(key for form, key in steps if form == ATTRIBUTE)} - {"self", "cls"}
    function = source.function_around(name)
    is_lazy = function is not None and not named.isdisjoint(_filled_on_demand(function))
    return Use(name.id, tuple(steps), mode, callee, is_lazy)


def _mode(node: ast.AST, outer: ast.AST) -> int:
    if not isinstance(getattr(node, "ctx", None), ast.Load):
        return CHANGE if isinstance(outer, ast.AugAssign) else STORE
    if isinstance(outer, ast.keyword):
        return CHANGE if outer.arg == "out" else READ
    if isinstance(outer, ast.Compare) and isinstance(outer.ops[0], ast.Is | ast.IsNot):
        return COMPARE
    if isinstance(outer, ast.Call) and outer.func is not node:
        is_written = syntax.last_word(outer.func) in _WRITERS and outer.args[:1] == [node]
        return CHANGE if is_written else PASS
    is_alias = isinstance(outer, ast.Assign) and isinstance(outer.targets[0], ast.Name)
    return PASS if is_alias else READ


@functools.cache
def _filled_on_demand(function: ast.AST) -> frozenset[str]:
    """Return the variables that a function tests, and also assigns or adds a key to."""
    tested: set[str] = set()
    written: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.IfExp):
            tested |= syntax.words(node.test)
        elif isinstance(node, ast.Try):
            tested.update(word for statement in node.body for word in syntax.words(statement))
        elif isinstance(node, ast.Call) and syntax.last_word(node.func) in _KEY_METHODS:
            tested |= syntax.words(node.func)
            written |= syntax.words(node.func) if syntax.last_word(node.func)[0] == "s" else set()
        elif isinstance(node, ast.Assign):
            read = syntax.words(node.value)
            for target in node.targets:
                holder = target.value if isinstance(target, ast.Subscript) else target
                written |= {syntax.last_word(holder)} - read  # `counts[k] = counts.get(k) + 1`
    return frozenset(tested & written)
