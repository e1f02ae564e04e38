"""Walks what an object holds, without running any of its code, and names the way there."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import itertools
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import Any

from .._cpython import layout, peek
from .._cpython.layout import SCALARS
from .._ownership import is_user_class

# A format string and its argument: one step of a path such as `rows[0].<closure db>`.
Step = tuple[str, Any]
Route = tuple[Step, ...]

ROOT, ATTRIBUTE, ITEM = "{}", ".{}", "[{}]"
CLOSURE, GLOBAL = ".<closure {}>", ".<global {}>"
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque, set, frozenset)
_OPAQUE = (ModuleType, CodeType, FrameType)


def attributes(obj: object) -> Iterator[tuple[str, Any]]:
    """Yield the names and values in an instance's `__dict__` and slots."""
    cls = type(obj)
    descriptor = layout.dict_descriptor(cls)
    if descriptor is not None:
        yield from list(dict.items(descriptor.__get__(obj)))
    for slot in layout.all_slots(cls):
        with contextlib.suppress(AttributeError):
            yield slot.__name__, slot.__get__(obj)


def edges(obj: Any, limit: int | None = None) -> Iterator[tuple[Step, Any]]:
    """Yield what an object holds directly, and at most `limit` of a container's items."""
    kind = type(obj)
    if kind is FunctionType:
        yield from _function_edges(obj)
    elif issubclass(kind, type):
        if is_user_class(obj):
            yield from (((ATTRIBUTE, k), v) for k, v in list(layout.class_dict(obj).items()))
    elif kind is MethodType or kind is BuiltinFunctionType:
        yield (ATTRIBUTE, "__self__"), obj.__self__
        if kind is MethodType:
            yield (ATTRIBUTE, "__func__"), obj.__func__
    elif kind is GeneratorType:
        if obj.gi_frame is not None and not peek.is_under_way(obj):
            yield from (((".<local {}>", k), v) for k, v in dict(obj.gi_frame.f_locals).items())
    elif not issubclass(kind, _OPAQUE):
        yield from _items(obj, limit)
        yield from (((ATTRIBUTE, name), value) for name, value in attributes(obj))


def _function_edges(function: FunctionType) -> Iterator[tuple[Step, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield (CLOSURE, name), cell.cell_contents
    for name in ("__defaults__", "__kwdefaults__"):
        yield (ATTRIBUTE, name), getattr(function, name)
    yield from (((ATTRIBUTE, name), value) for name, value in list(function.__dict__.items()))


def _items(obj: Any, limit: int | None) -> Iterator[tuple[Step, Any]]:
    kind = type(obj)
    if issubclass(kind, dict):
        for place, (key, value) in enumerate(list(itertools.islice(dict.items(obj), limit))):
            if id(type(key)) in SCALARS:
                yield ("[{!r}]", key), value
            else:
                yield (".<key {}>", place), key
                yield (".<value {}>", place), value
        return
    for base in _SEQUENCES:
        if issubclass(kind, base):
            items = list(itertools.islice(base.__iter__(obj), limit))
            yield from (((ITEM, place), item) for place, item in enumerate(items))
            return
    if issubclass(kind, threading.local):
        mine = threading.local.__getattribute__(obj, "__dict__")
        yield from (((ATTRIBUTE, name), value) for name, value in list(mine.items()))
    elif issubclass(kind, functools.partial):
        yield from (((ATTRIBUTE, n), getattr(obj, n)) for n in ("func", "args", "keywords"))
    elif layout.native_base(kind) is not object and not hasattr(kind, "throw"):
        own = layout.dict_descriptor(kind)
        skipped = (kind, None if own is None else own.__get__(obj))
        parts = [part for part in gc.get_referents(obj) if not any(part is s for s in skipped)]
        yield from (((".<part {}>", place), part) for place, part in enumerate(parts[:limit]))


def nearby(root: object, stop: Callable[[Any], bool], budget: int) -> Iterator[tuple[Step, Any]]:
    """Yield, nearest first, up to `budget` things that `root` holds, but none inside a `stop`."""
    seen = {id(root)}
    pending = collections.deque([root])
    while pending:
        for step, part in edges(pending.popleft(), budget // 4 + 1):
            if id(type(part)) not in SCALARS:
                if id(part) in seen:
                    continue
                seen.add(id(part))
                if not stop(part):
                    pending.append(part)
            yield step, part
            budget -= 1
            if budget <= 0:
                return


def routes(
    roots: Iterable[tuple[Step, Any]],
    targets: Collection[int],
    stop: Callable[[Any], bool] = lambda _: False,
    limit: int | None = None,
    longest: int = sys.maxsize,
) -> dict[int, Route]:
    """Return the shortest route to each target, by id, that can be reached from the roots.

    `limit` bounds the items looked at in each container, and `longest` the steps in a route.
    """
    found: dict[int, Route] = {}
    came_by: dict[int, tuple[Step, int | None, object]] = {}
    pending: collections.deque[tuple[int | None, int, Iterable[tuple[Step, Any]]]]
    pending = collections.deque([(None, 1, roots)])
    while pending and len(found) < len(targets):
        holder, length, held = pending.popleft()
        for step, part in held:
            if id(type(part)) in SCALARS or id(part) in came_by:
                continue
            came_by[id(part)] = (step, holder, part)
            if id(part) in targets:
                found[id(part)] = _route_to(id(part), came_by)
            elif length < longest and not stop(part):
                pending.append((id(part), length + 1, edges(part, limit)))
    return found


def _route_to(target: int, came_by: dict[int, tuple[Step, int | None, object]]) -> Route:
    steps = []
    at: int | None = target
    while at is not None:
        step, at, _ = came_by[at]
        steps.append(step)
    return tuple(reversed(steps))


def along(root: object, route: Route) -> Iterator[Any]:
    """Yield each object on a route. Raises LookupError where the route breaks off."""
    for wanted in route:
        for step, part in edges(root):
            if step == wanted:
                root = part
                yield part
                break
        else:
            raise LookupError(spell(route))


def spell(route: Route) -> str:
    """Return a route as the user would write it."""
    words = [form.format(argument) for form, argument in route]
    return "".join(words if len(words) <= 16 else [*words[:8], " ... ", *words[-8:]])


def is_plain(value: object, budget: int = 2000) -> bool:
    """Whether a value is a modest amount of numbers and strings in built-in containers."""
    pending: list[Any] = [value]
    for part in pending:
        kind = type(part)
        if kind is dict:
            pending += itertools.islice(itertools.chain.from_iterable(part.items()), budget)
        elif kind is list or kind is tuple or kind is set or kind is frozenset:
            pending += itertools.islice(part, budget)
        elif id(kind) not in SCALARS:
            return False
        if len(pending) > budget:
            return False
    return True
