"""Follows a line's variables in a running frame, without running any of the program's code."""

from __future__ import annotations

import ast
import contextlib
import functools
import threading
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from .._compat import layout
from .._compat.layout import SCALARS, namespace_of
from .._inspect import graph, source_files

# SECTION: Lists, for each line of a file, the variables that it follows and what it does with them.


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
    source = source_files.file(path)
    lines: dict[int, Line] = {}

    def line_of(node: ast.AST) -> Line:
        return lines.setdefault(source_files.span(node).start, Line([], set(), set(), [], []))

    for node in source.parents:
        if isinstance(node, ast.Name):
            line_of(node).uses.append(_use_from(node, source))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call):
            line_of(node).loose.add(node.attr)
        if isinstance(node, ast.Name | ast.Attribute):
            line_of(node).words.add(source_files.last_word(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            line_of(node).imports.extend(source_files.imported(node))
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


def _use_from(name: ast.Name, source: source_files.File) -> Use:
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
            source_files.last_word(outer.func) == "getattr"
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
        is_written = source_files.last_word(outer.func) in _WRITERS and outer.args[:1] == [node]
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
            tested |= source_files.words(node.test)
        elif isinstance(node, ast.Try):
            tested.update(word for statement in node.body for word in source_files.words(statement))
        elif isinstance(node, ast.Call) and source_files.last_word(node.func) in _KEY_METHODS:
            tested |= source_files.words(node.func)
            written |= (
                source_files.words(node.func)
                if source_files.last_word(node.func)[0] == "s"
                else set()
            )
        elif isinstance(node, ast.Assign):
            read = source_files.words(node.value)
            for target in node.targets:
                holder = target.value if isinstance(target, ast.Subscript) else target
                written |= {
                    source_files.last_word(holder)
                } - read  # `counts[k] = counts.get(k) + 1`
    return frozenset(tested & written)


# The id of a module's globals, a class, an instance or a container, and what is taken from it.
Hop = tuple[int, bool, object]  # The second is whether that is an attribute.
UNKNOWN = object()


class Trail(NamedTuple):
    hops: list[Hop]
    values: list[Any]  # The variable's, and one for each step that could be taken.
    is_global: bool
    rest: tuple[tuple[str, object], ...]  # The steps that could not.
    last: list[Hop]  # The places of the last step that was tried.


def hop_for(holder: object, step: graph.Step) -> Hop:
    """Return the place that a step of a route stands for."""
    key = step[1] if _is_key(step[1]) else id(step[1])
    return id(namespace_of(holder) or holder), step[0] == graph.ATTRIBUTE, key


def _is_key(value: object) -> bool:
    return id(type(value)) in SCALARS


def follow(use: Use, frame: FrameType) -> Trail:
    """Take a use's steps as far as they are known."""
    code = frame.f_code
    hops: list[Hop] = []
    variables = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    is_global = use.root not in variables
    value = UNKNOWN if is_global else frame.f_locals.get(use.root, UNKNOWN)
    for namespace in (frame.f_globals, frame.f_builtins) if is_global else ():
        hops.append((id(namespace), True, use.root))
        if (value := namespace.get(use.root, UNKNOWN)) is not UNKNOWN:
            break
    value = frame.f_globals if value is globals else value
    values, last = [value], hops[:]
    for place, (form, key) in enumerate(use.steps):
        if isinstance(key, Use):
            key = value_of(key, frame)
        is_missing = form == COMPUTED and use.steps[place][1] is None
        if is_missing or (form == ATTRIBUTE and type(key) is not str):
            key = UNKNOWN
        if value is UNKNOWN or key is UNKNOWN or form == CALLED:
            return Trail(hops, values, is_global, use.steps[place:], last)
        taken, found = _attribute(value, key) if form == ATTRIBUTE else _item(value, key)
        if not taken:
            return Trail(hops, values, is_global, use.steps[place:], last)
        hops += taken
        last, value = taken, found
        values.append(value)
    return Trail(hops, values, is_global, (), last)


def value_of(use: Use, frame: FrameType) -> Any:
    """Return what an expression stands for, or UNKNOWN."""
    trail = follow(use, frame)
    return UNKNOWN if trail.rest else trail.values[-1]


def _attribute(obj: Any, name: Any) -> tuple[list[Hop], Any]:
    cls = type(obj)
    if issubclass(cls, ModuleType):
        return [(id(namespace_of(obj)), True, name)], namespace_of(obj).get(name, UNKNOWN)
    hops: list[Hop] = []
    if not issubclass(cls, type):
        hops.append((id(obj), True, name))
        is_local = issubclass(cls, threading.local)
        own = (
            {step[1]: part for step, part in graph.edges(obj)}
            if is_local
            else dict(graph.attributes(obj))
        )
        if name in own:
            return hops, own[name]
    for base in layout.class_field(obj if issubclass(cls, type) else cls, "__mro__"):
        hops.append((id(base), True, name))
        if name in layout.class_dict(base):
            return hops, layout.class_dict(base)[name]
    return hops, UNKNOWN


def _item(obj: Any, key: Any) -> tuple[list[Hop], Any]:
    hops: list[Hop] = [(id(obj), False, key if _is_key(key) else id(key))]
    if issubclass(type(obj), dict) and (_is_key(key) or issubclass(type(key), type)):
        hops += [(id(obj), True, key)] if type(key) is str else []  # It may be some globals.
        return hops, dict.get(obj, key, UNKNOWN)
    if (type(obj) is list or type(obj) is tuple) and type(key) is int and key >= 0:
        with contextlib.suppress(IndexError):
            return hops, obj[key]
    return [], UNKNOWN
