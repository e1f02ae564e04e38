"""Follows a line's variables in a running frame, without running any of the program's code."""

from __future__ import annotations

import contextlib
import threading
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from .._cpython import layout
from .._cpython.layout import SCALARS
from .._ownership import namespace_of
from .._pickling import graph
from . import uses
from .uses import Use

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
        is_missing = form == uses.COMPUTED and use.steps[place][1] is None
        if is_missing or (form == uses.ATTRIBUTE and type(key) is not str):
            key = UNKNOWN
        if value is UNKNOWN or key is UNKNOWN or form == uses.CALLED:
            return Trail(hops, values, is_global, use.steps[place:], last)
        taken, found = _attribute(value, key) if form == uses.ATTRIBUTE else _item(value, key)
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
