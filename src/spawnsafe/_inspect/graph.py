"""Walks what an object holds, without running any of its code, and names the way there."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress, count, repeat, takewhile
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

from .._compat import layout, struct_access
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from . import bytecode
from .ownership import is_user_class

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
        if obj.gi_frame is not None and not struct_access.is_under_way(obj):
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


def breadth_first(
    root: object, stop: Callable[[Any], bool], budget: int
) -> Iterator[tuple[Step, Any]]:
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
            raise LookupError(format_route(route))


def format_route(route: Route) -> str:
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


# SECTION: Visits all that an object leads to, level by level, so that C does most of the work.


# Given objects of one type, yields each one that has parts, with those. None stands for a visitor
# that would yield just what the garbage collector sees.
Visitor = Callable[[list[Any]], Iterable[tuple[Any, Sequence[Any]]]] | None
Observer = Callable[[type, list[Any]], object]

_STATE: Step = (".<{}>", "state")
_SLICE, _LOOK_AHEAD, _FEW_TYPES = 512, 8, 6


class FoundRoute(NamedTuple):
    """The way to an object, and for each step the object from which it is taken."""

    route: Route
    holders: list[Any]


class GraphWalk:
    """`visitor_for(cls)` says how to find the parts of a class's instances.

    `passes_over(obj)` is asked about the objects whose ids are in any of `suspects`.
    """

    def __init__(
        self,
        visitor_for: Callable[[type], Visitor],
        suspects: Sequence[Collection[int]] = (),
        passes_over: Callable[[Any], bool] = bool,
    ) -> None:
        self.seen: set[int] = set()  # Ids that are added here beforehand are never visited.
        # By id, collections that another census has been through, and the parts that it left.
        self.shortcuts: dict[int, tuple[GraphWalk, list[Any]]] = {}
        self._visitor_for = visitor_for
        self._visitors: dict[int, Visitor] = {}
        # By level. Some of these exist only for pickling, and their ids must not recur.
        self._met: list[tuple[int, list[Any]]] = []
        self._suspects = suspects
        self._passes_over = passes_over
        self._levels: list[tuple[list[Any], list[tuple[Any, Sequence[Any]]]]] = []

    @property
    def depth(self) -> int:
        """A number of levels that the graph has at least."""
        taken = (other.depth for key, (other, _) in self.shortcuts.items() if key in self.seen)
        return max([len(self._levels), *taken])

    def take(self, roots: Iterable[object], each: Observer | None = None) -> None:
        """Visit all that the roots lead to, and show it to `each`. Scalars may be shown twice."""
        level = list(roots)
        while level:
            plain: list[Any] = []
            visited: list[tuple[Any, Sequence[Any]]] = []
            for cls, group in _by_type(level, with_scalars=each is not None):
                if id(cls) not in SCALARS:
                    group = self._new(group, visited)
                    if id(cls) not in self._visitors:
                        self._visitors[id(cls)] = self._visitor_for(cls)
                    visitor = self._visitors[id(cls)]
                    if visitor is None:
                        plain += group
                    elif group:
                        visited += visitor(group)
                if each is not None and group:
                    each(cls, group)
            self._levels.append((plain, visited))
            level = gc.get_referents(*plain)
            for _, parts in visited:
                level += parts

    def _new(self, group: list[Any], visited: list[tuple[Any, Sequence[Any]]]) -> list[Any]:
        if len(group) == 1 or all(map(operator.is_, group, repeat(group[0]))):
            if id(group[0]) in self.seen:
                return []
            by_id = {id(group[0]): group[0]}
        else:
            by_id = dict(zip(map(id, group), group, strict=True))
            for key in self.seen.intersection(by_id):
                del by_id[key]
        self.seen.update(by_id)
        self._met.append((len(self._levels), group))
        for key in _common(by_id, self.shortcuts):
            visited.append((by_id.pop(key), self.shortcuts[key][1]))
        for suspects in self._suspects:
            for key in _common(by_id, suspects):
                if self._passes_over(by_id[key]):
                    del by_id[key]
        return list(by_id.values())

    def places(self, roots: Iterable[tuple[str, object]], targets: list[Any]) -> list[FoundRoute]:
        """Return a short way to each of some objects that were met, from the labelled roots."""
        holders = self._holders(targets)
        labels = {id(root): label for label, root in reversed(list(roots))}
        on_the_way = {*holders, *map(id, holders.values())}
        steps: dict[int, dict[int, Step]] = {}

        def steps_from(obj: object) -> dict[int, Step]:
            if id(obj) not in steps:
                held = _edges_to(obj, on_the_way)
                steps[id(obj)] = {id(part): step for step, part in reversed(held)}
            return steps[id(obj)]

        found = []
        for target in targets:
            chain = [target]
            while id(chain[-1]) in holders and id(chain[-1]) not in labels:
                chain.append(holders[id(chain[-1])])
            found.append(_named(chain[::-1], labels.get(id(chain[-1]), "..."), steps_from))
        return found

    def _holders(self, targets: list[Any]) -> dict[int, Any]:
        """Map the targets, and all on the way to them, to the object that first led to each."""
        wanted_at: dict[int, set[int]] = {}
        missing, kinds = set(map(id, targets)), set(map(id, map(type, targets)))
        for at, group in self._met:
            if missing and id(type(group[0])) in kinds:
                here = missing.intersection(map(id, group))
                wanted_at.setdefault(at, set()).update(here)
                missing -= here
        holders: dict[int, Any] = {}
        for at in reversed(range(max(wanted_at, default=0))):
            wanted = wanted_at.pop(at + 1, set())
            for obj, parts in self._holding(wanted, *self._levels[at]):
                found = list(compress(parts, map(wanted.__contains__, map(id, parts))))
                if found:
                    wanted.difference_update(map(id, found))
                    wanted_at.setdefault(at, set()).add(id(obj))
                    if id(obj) in self.shortcuts:
                        holders.update(self.shortcuts[id(obj)][0]._holders(found))
                    else:
                        holders.update(dict.fromkeys(map(id, found), obj))
        return holders

    def _holding(
        self, wanted: set[int], plain: list[Any], visited: list[tuple[Any, Sequence[Any]]]
    ) -> Iterator[tuple[Any, Sequence[Any]]]:
        """Yield the objects of a level that may hold what is still wanted, with their parts."""
        yield from takewhile(lambda _: wanted, visited)
        for start in takewhile(lambda _: wanted, range(0, len(plain), _SLICE)):
            some = plain[start : start + _SLICE]
            if len(some) == 1 or not wanted.isdisjoint(map(id, self._held_by(some))):
                yield from ((obj, self._held_by([obj])) for obj in some)

    def _held_by(self, objects: list[Any]) -> list[Any]:
        """An instance may have gained a real `__dict__` since it was visited."""
        parts = gc.get_referents(*objects)
        dicts = compress(parts, map(operator.is_, map(type, parts), repeat(dict)))
        return parts + gc.get_referents(*(own for own in dicts if id(own) not in self.seen))


def _common(by_id: dict[int, Any], others: Collection[int]) -> list[int]:
    fewer, more = (by_id, others) if len(by_id) < len(others) else (others, by_id)
    return list(filter(more.__contains__, fewer)) if fewer else []


def _by_type(level: list[Any], *, with_scalars: bool) -> Iterable[tuple[type, list[Any]]]:
    if len(level) > _SLICE:
        kinds = list(map(type, level))
        with contextlib.suppress(TypeError):  # A metaclass has made its class unhashable.
            distinct = dict.fromkeys(kinds)
            if len(distinct) == 1:
                return [(kinds[0], level)]
            wanted = [cls for cls in distinct if with_scalars or id(cls) not in SCALARS]
            if len(wanted) <= _FEW_TYPES:
                return [
                    (c, list(compress(level, map(operator.is_, kinds, repeat(c))))) for c in wanted
                ]
    groups: dict[int, tuple[type, list[Any]]] = {}
    for obj in level:
        key = id(type(obj))
        if key in groups:
            groups[key][1].append(obj)
        elif with_scalars or key not in SCALARS:
            groups[key] = (type(obj), [obj])
    return groups.values()


def named_globals(function: FunctionType) -> Iterator[tuple[Step, Any]]:
    """Yield the globals that a function reads."""
    namespace = function.__globals__
    for name in sorted(bytecode.read_globals(function.__code__)):
        if name in namespace:
            yield (GLOBAL, name), namespace[name]


def _edges_with_class_and_globals(obj: object) -> Iterator[tuple[Step, Any]]:
    """Yield what an object holds, and also its class and the globals that it reads."""
    yield from edges(obj)
    if type(obj) is FunctionType:
        yield from named_globals(obj)
    yield (ATTRIBUTE, "__class__"), type(obj)


def _edges_to(obj: Any, wanted: set[int]) -> list[tuple[Step, Any]]:
    if type(obj) is list or type(obj) is tuple:
        places = compress(count(), map(wanted.__contains__, map(id, obj)))
        return [((ITEM, place), obj[place]) for place in places]
    return [edge for edge in _edges_with_class_and_globals(obj) if id(edge[1]) in wanted]


def _named(
    chain: list[Any], label: str, steps_from: Callable[[Any], dict[int, Step]]
) -> FoundRoute:
    """Name the steps of a chain, less the objects that exist only for pickling."""
    route, holders = [(ROOT, label)], [None]
    at = 0
    while at < len(chain) - 1:
        steps = steps_from(chain[at])
        ahead = range(min(at + _LOOK_AHEAD, len(chain) - 1), at, -1)
        to = next((place for place in ahead if id(chain[place]) in steps), None)
        is_hidden = to is None or (route[-1] == _STATE and type(chain[at]) is tuple)
        if to is not None and not is_hidden and type(chain[at]).__name__ != "Call":
            route.append(steps[id(chain[to])])
            holders.append(chain[at])
        elif route[-1] != _STATE:
            route.append(_STATE)
            holders.append(chain[at])
        at = to or at + 1
    return FoundRoute(tuple(route), holders)
