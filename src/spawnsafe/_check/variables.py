"""Follows a line's variables in a running frame, without running any of the user's code.

`lines_of` turns `x = CONFIG["scale"]` into a `Use` of `x` that stores, and a `Use` of `CONFIG` with
one step that reads. As the line is about to run, `follow` takes those steps in the real objects.
`tracing` does this in a worker, to learn which attribute or item the line will reach.
"""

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
from .._inspect.source_files import Source, last_word, words

# A step's form, and its name or key. For COMPUTED, the key is a `Use`, or None if it needs a call.
Step = tuple[str, object]
ATTRIBUTE, ITEM, COMPUTED, CALLED = "attribute", "item", "computed", "called"
# A line reads the value, compares its identity, only hands it on, changes it, or assigns it.
READ, COMPARE, PASS, CHANGE, STORE = range(5)
UNKNOWN = object()
_KEY_METHODS = {"get", "setdefault", "pop"}  # `a.get(k)` counts as `a[k]`.
_WRITERS = {"copyto", "put", "setattr"}  # Functions that change their first argument.


class Use(NamedTuple):
    """A variable, and the attributes and items that are taken from it in turn."""

    root: str
    steps: tuple[Step, ...]
    mode: int
    callee: Use | None = None  # The function to which the value is passed.
    is_lazy: bool = False  # Whether its function has the like of `if x is None: x = ...`.

    def is_called(self) -> bool:
        return self.steps[-1:] == ((CALLED, None),)

    def method(self) -> object:
        """Return the name of the attribute that is called, if one is."""
        return self.steps[-2][1] if self.is_called() and self.steps[1:] else None


class Line(NamedTuple):
    uses: list[Use]  # Assignments come last.
    words: set[str]
    result_attributes: set[str]  # Taken from what a call returns: "size" in `Model().size`.
    imports: list[str]
    hashed: list[Use | None]  # The arguments of `hash`.


class Location(NamedTuple):
    """An attribute or item of one object."""

    holder: int  # The object's id. For a module, that of its globals.
    is_attribute: bool
    key: object  # A number or string, or else the key's id.


class AccessPath(NamedTuple):
    """What a `Use` has led to in a running frame."""

    locations: list[Location]  # All that were looked in, such as an instance and then its class.
    values: list[Any]  # The variable's value, and one for each step that could be taken.
    is_global: bool
    rest: tuple[Step, ...]  # The steps that could not be taken.
    last: list[Location]  # The locations of the last step that was taken.


@functools.cache
def lines_of(path: str) -> dict[int, Line]:
    """Return the lines that do anything, by number."""
    source = source_files.source_at(path)
    lines: dict[int, Line] = {}

    def line_of(node: ast.AST) -> Line:
        return lines.setdefault(source_files.span(node).start, Line([], set(), set(), [], []))

    for node in source.parents:
        if isinstance(node, ast.Name):
            line_of(node).uses.append(_use_from(node, source))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call):
            line_of(node).result_attributes.add(node.attr)
        if isinstance(node, ast.Name | ast.Attribute):
            line_of(node).words.add(last_word(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            line_of(node).imports.extend(source_files.imported(node))
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "hash":
            is_hook = getattr(source.function_around(node), "name", "") == "__hash__"
            line_of(node).hashed.extend(map(_simple_use, () if is_hook else node.args))
    for line in lines.values():
        line.uses.sort(key=lambda use: use.mode)
    return lines


def _step(outer: ast.AST, inner: ast.AST) -> Step | None:
    if isinstance(outer, ast.Attribute):
        return ATTRIBUTE, outer.attr
    if isinstance(outer, ast.Subscript) and outer.value is inner:
        return _key(outer.slice)
    return None


def _key(node: ast.expr) -> Step:
    return (ITEM, node.value) if isinstance(node, ast.Constant) else (COMPUTED, _simple_use(node))


def _simple_use(node: ast.AST) -> Use | None:
    """Return the `Use` that finds an expression's value, or None if that would need a call."""
    if isinstance(node, ast.Name):
        return Use(node.id, (), PASS)
    inner = getattr(node, "value", None)
    step = _step(node, inner) if isinstance(inner, ast.AST) else None
    start = _simple_use(inner) if step and isinstance(inner, ast.AST) else None
    return start and step and start._replace(steps=(*start.steps, step))


def _use_from(name: ast.Name, source: Source) -> Use:
    """Return the use of a variable, by climbing through the expressions that start with it."""
    node: ast.AST = name
    steps: list[Step] = []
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
        callee = _simple_use(outer.func)
        if last_word(outer.func) == "getattr" and outer.args[:1] == [node] and outer.args[1:]:
            key = _key(outer.args[1])[1]
            steps += [] if key is None else [(ATTRIBUTE, key)]
    elif isinstance(outer, ast.Compare) and outer.comparators == [node]:
        # `k in a` counts as `a[k]`.
        steps += [_key(outer.left)] if isinstance(outer.ops[0], ast.In | ast.NotIn) else []
    named = {name.id, *(key for form, key in steps if form == ATTRIBUTE)} - {"self", "cls"}
    function = source.function_around(name)
    is_lazy = function is not None and not named.isdisjoint(filled_on_demand(function))
    return Use(name.id, tuple(steps), mode, callee, is_lazy)


def _mode(node: ast.AST, outer: ast.AST) -> int:
    if not isinstance(getattr(node, "ctx", None), ast.Load):
        return CHANGE if isinstance(outer, ast.AugAssign) else STORE
    if isinstance(outer, ast.keyword):
        return CHANGE if outer.arg == "out" else READ
    if isinstance(outer, ast.Compare) and isinstance(outer.ops[0], ast.Is | ast.IsNot):
        return COMPARE
    if isinstance(outer, ast.Call) and outer.func is not node:
        is_written = last_word(outer.func) in _WRITERS and outer.args[:1] == [node]
        return CHANGE if is_written else PASS
    is_alias = isinstance(outer, ast.Assign) and isinstance(outer.targets[0], ast.Name)
    return PASS if is_alias else READ


@functools.cache
def filled_on_demand(function: ast.AST) -> frozenset[str]:
    """Return the variables that a function tests, and also assigns or adds a key to."""
    tested: set[str] = set()
    written: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.IfExp):
            tested |= words(node.test)
        elif isinstance(node, ast.Try):
            tested.update(word for statement in node.body for word in words(statement))
        elif isinstance(node, ast.Call) and last_word(node.func) in _KEY_METHODS:
            tested |= words(node.func)
            if last_word(node.func) == "setdefault":
                written |= words(node.func)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                holder = target.value if isinstance(target, ast.Subscript) else target
                written |= {last_word(holder)} - words(node.value)  # Not `a[k] = a.get(k) + 1`.
    return frozenset(tested & written)


def location_of(holder: object, step: graph.Step) -> Location:
    """Return the location that a step of a route stands for."""
    is_attribute = step[0] == graph.ATTRIBUTE
    return Location(id(namespace_of(holder) or holder), is_attribute, _hashable(step[1]))


def _hashable(key: object) -> object:
    return key if id(type(key)) in SCALARS else id(key)


def follow(use: Use, frame: FrameType) -> AccessPath:
    """Take a use's steps as far as they are known."""
    code = frame.f_code
    locations: list[Location] = []
    variables = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    is_global = use.root not in variables
    value = UNKNOWN if is_global else frame.f_locals.get(use.root, UNKNOWN)
    for namespace in (frame.f_globals, frame.f_builtins) if is_global else ():
        locations.append(Location(id(namespace), True, use.root))
        if (value := namespace.get(use.root, UNKNOWN)) is not UNKNOWN:
            break
    value = frame.f_globals if value is globals else value
    values, last = [value], locations[:]
    for form, given in use.steps:
        key = value_of(given, frame) if isinstance(given, Use) else given
        if value is UNKNOWN or key is UNKNOWN or (form in (COMPUTED, CALLED) and given is None):
            break
        looked_in, value = _attribute(value, key) if form == ATTRIBUTE else _item(value, key)
        if not looked_in:
            break
        locations += looked_in
        last = looked_in
        values.append(value)
    return AccessPath(locations, values, is_global, use.steps[len(values) - 1 :], last)


def value_of(use: Use, frame: FrameType) -> Any:
    """Return what an expression stands for, or UNKNOWN."""
    path = follow(use, frame)
    return UNKNOWN if path.rest else path.values[-1]


def _attribute(obj: Any, name: object) -> tuple[list[Location], Any]:
    """Look up an attribute, ignoring descriptors. Return where it was sought, and its value."""
    cls = type(obj)
    if type(name) is not str:
        return [], UNKNOWN
    if issubclass(cls, ModuleType):
        return [Location(id(namespace_of(obj)), True, name)], namespace_of(obj).get(name, UNKNOWN)
    locations: list[Location] = []
    if not issubclass(cls, type):
        locations.append(Location(id(obj), True, name))
        if issubclass(cls, threading.local):
            attributes = {step[1]: part for step, part in graph.edges(obj)}
        else:
            attributes = dict(graph.attributes(obj))
        if name in attributes:
            return locations, attributes[name]
    for base in layout.class_field(obj if issubclass(cls, type) else cls, "__mro__"):
        locations.append(Location(id(base), True, name))
        if name in layout.class_dict(base):
            return locations, layout.class_dict(base)[name]
    return locations, UNKNOWN


def _item(obj: Any, key: Any) -> tuple[list[Location], Any]:
    locations = [Location(id(obj), False, _hashable(key))]
    if issubclass(type(obj), dict) and (id(type(key)) in SCALARS or issubclass(type(key), type)):
        if type(key) is str:  # The dict may be a module's globals.
            locations.append(Location(id(obj), True, key))
        return locations, dict.get(obj, key, UNKNOWN)
    if (type(obj) is list or type(obj) is tuple) and type(key) is int and key >= 0:
        with contextlib.suppress(IndexError):
            return locations, obj[key]
    return [], UNKNOWN
