"""Walks the objects that an object holds, and names the route to each, as in `rows[0].db`.

Snapshots, reports and error messages all use this, in any process. An object's *parts* are the
objects that it refers to, and it is their *holder*. A *scalar* is None, a number, a str or a bytes
(`SCALARS` has the ids of those types).

`walk` is lazy and takes one edge at a time. It suits a bounded look around, such as "is there a
socket near this argument?", and runs none of the objects' code. `GraphWalk` visits everything,
a level at a time, so that C does the work for millions of objects.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import operator
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice, repeat, takewhile
from types import FunctionType
from typing import Any

from .._compat import layout, struct_access
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from . import bytecode
from .ownership import is_user_class

Step = tuple[str, Any]  # A format string and its argument: `(ATTRIBUTE, "db")` reads ".db".
Route = tuple[Step, ...]
Edge = tuple[Step, Any]  # A step, and the object to which it leads.
Holding = tuple[Any, Sequence[Any]]  # An object, and its parts.
# Given objects of one type, returns their parts. None means: all that `gc.get_referents` finds.
Visitor = Callable[[list[Any]], Iterable[Holding]] | None

ROOT, ATTRIBUTE, ITEM, KEY = "{}", ".{}", "[{}]", "[{!r}]"
CLOSURE, GLOBAL = ".<closure {}>", ".<global {}>"
_STATE: Step = (".<{}>", "state")  # Stands for steps through what a `__reduce__` has returned.
CONTAINERS = frozenset(map(id, (dict, list, tuple, set, frozenset, bytearray)))  # Ids of types.
_PLAIN = SCALARS.union(map(id, (dict, list, tuple, set, frozenset, collections.OrderedDict)))
_MOST_PLAIN_PARTS = 2_000_000  # `is_all_plain` meets a shared part again for each reference.
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque, set, frozenset)
_OPAQUE = (types.ModuleType, types.CodeType, types.FrameType)
_BATCH = 512  # From this many objects on, a loop in C repays the cost of setting it up.
_FEW_TYPES = 6  # With at most this many types, a pass in C for each type beats one pass in Python.
_LONGEST_DETOUR = 8  # The most objects of a chain that one step of a route may skip over.


def attributes(obj: object) -> Iterator[tuple[str, Any]]:
    """Yield the names and values in an instance's `__dict__` and slots."""
    cls = type(obj)
    descriptor = layout.dict_descriptor(cls)
    if descriptor is not None:
        yield from list(dict.items(descriptor.__get__(obj)))
    for slot in layout.all_slots(cls):
        with contextlib.suppress(AttributeError):
            yield slot.__name__, slot.__get__(obj)


def edges(obj: Any, limit: int | None = None) -> Iterator[Edge]:
    """Yield what an object holds directly, and at most `limit` of a container's items."""
    kind = type(obj)
    if kind is FunctionType:
        yield from _function_edges(obj)
    elif issubclass(kind, type):
        if is_user_class(obj):
            yield from (((ATTRIBUTE, k), v) for k, v in list(layout.class_dict(obj).items()))
    elif kind is types.MethodType or kind is types.BuiltinFunctionType:
        yield (ATTRIBUTE, "__self__"), obj.__self__
        if kind is types.MethodType:
            yield (ATTRIBUTE, "__func__"), obj.__func__
    elif kind is types.GeneratorType:
        if obj.gi_frame is not None and not struct_access.is_unfinished_generator(obj):
            yield from (((".<local {}>", k), v) for k, v in dict(obj.gi_frame.f_locals).items())
    elif not issubclass(kind, _OPAQUE):
        yield from _native_edges(obj, limit)
        yield from (((ATTRIBUTE, name), value) for name, value in attributes(obj))


def _function_edges(function: FunctionType) -> Iterator[Edge]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield (CLOSURE, name), cell.cell_contents
    for name in ("__defaults__", "__kwdefaults__"):
        yield (ATTRIBUTE, name), getattr(function, name)
    yield from (((ATTRIBUTE, name), value) for name, value in list(function.__dict__.items()))


def _native_edges(obj: Any, limit: int | None) -> Iterator[Edge]:
    """Yield what an object holds in C. The base class's methods bypass a subclass's overrides."""
    kind = type(obj)
    if issubclass(kind, dict):
        for index, (key, value) in enumerate(list(islice(dict.items(obj), limit))):
            if id(type(key)) in SCALARS:
                yield (KEY, key), value
            else:
                yield (".<key {}>", index), key
                yield (".<value {}>", index), value
        return
    for base in _SEQUENCES:
        if issubclass(kind, base):
            items = list(islice(base.__iter__(obj), limit))
            yield from (((ITEM, index), item) for index, item in enumerate(items))
            return
    if issubclass(kind, threading.local):
        this_threads = threading.local.__getattribute__(obj, "__dict__")
        yield from (((ATTRIBUTE, name), value) for name, value in list(this_threads.items()))
    elif issubclass(kind, functools.partial):
        yield from (((ATTRIBUTE, n), getattr(obj, n)) for n in ("func", "args", "keywords"))
    elif layout.native_base(kind) is not object and not hasattr(kind, "throw"):  # No coroutines.
        descriptor = layout.dict_descriptor(kind)
        skipped = (kind, None if descriptor is None else descriptor.__get__(obj))
        parts = [part for part in gc.get_referents(obj) if not any(part is s for s in skipped)]
        yield from (((".<part {}>", index), part) for index, part in enumerate(parts[:limit]))


def named_globals(function: FunctionType) -> Iterator[Edge]:
    """Yield the globals that a function reads, which `edges` leaves out."""
    namespace = function.__globals__
    for name in sorted(bytecode.read_globals(function.__code__)):
        if name in namespace:
            yield (GLOBAL, name), namespace[name]


def unnamed(*objects: object) -> Iterator[Edge]:
    """Return edges to some objects, for a walk whose routes are never shown."""
    return zip(repeat((ROOT, "")), objects)


def walk(
    roots: Iterable[Edge],
    edges_of: Callable[[Any, int], Iterable[Edge]],
    stop: Callable[[Any], bool] = lambda _: False,
    budget: int = sys.maxsize,
    seen: dict[int, object] | None = None,
) -> Iterator[tuple[Any, Step, Any]]:
    """Yield `(holder, step, part)` for the roots, whose holder is None, and then breadth first.

    A scalar is yielded whenever it is met. Any other object is yielded once, and put in `seen` by
    id. Unless `stop(obj)`, the walk later goes on to `edges_of(obj, budget_left)`. The walk ends
    silently after `budget` parts.
    """
    seen = {} if seen is None else seen
    pending: collections.deque[Any] = collections.deque()
    holder, outgoing = None, roots
    while True:
        for step, part in outgoing:
            if id(type(part)) not in SCALARS:
                if id(part) in seen:
                    continue
                seen[id(part)] = part
                pending.append(part)
            yield holder, step, part
            budget -= 1
            if budget <= 0:
                return
        if not pending:
            return
        holder = pending.popleft()
        outgoing = () if stop(holder) else edges_of(holder, budget)


def breadth_first(root: object, stop: Callable[[Any], bool], budget: int) -> Iterator[Edge]:
    """Yield, nearest first, up to `budget` parts of `root`, but none inside a `stop` object."""
    parts = walk(_some_edges(root, budget), _some_edges, stop, budget, {id(root): root})
    return map(operator.itemgetter(1, 2), parts)


def _some_edges(obj: object, budget: int) -> Iterator[Edge]:
    return edges(obj, budget // 4 + 1)  # One long list must not use up the whole budget.


def routes(
    roots: Iterable[Edge],
    targets: Collection[int],
    stop: Callable[[Any], bool] = lambda _: False,
    limit: int | None = None,
    longest: int = sys.maxsize,
) -> dict[int, Route]:
    """Return the shortest route to each target, by id, that can be reached from the roots.

    `limit` bounds the items looked at in each container, and `longest` the steps in a route.
    """
    found: dict[int, Route] = {}
    came_from: dict[int, tuple[Any, Step]] = {}
    lengths = {id(None): 0}

    def is_end(obj: object) -> bool:
        return id(obj) in targets or lengths[id(obj)] >= longest or stop(obj)

    for holder, step, part in walk(roots, lambda obj, _: edges(obj, limit), is_end):
        if len(found) == len(targets):
            break
        if id(type(part)) not in SCALARS:
            came_from[id(part)] = holder, step
            lengths[id(part)] = lengths[id(holder)] + 1
            if id(part) in targets:
                found[id(part)] = _route_to(part, came_from)
    return found


def _route_to(obj: object, came_from: dict[int, tuple[Any, Step]]) -> Route:
    steps = []
    while obj is not None:
        obj, step = came_from[id(obj)]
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
    """Return a route as the user would write it. Of a long route, only the two ends are shown."""
    words = [form.format(argument) for form, argument in route]
    return "".join(words if len(words) <= 16 else [*words[:8], " ... ", *words[-8:]])


def is_plain(value: object, budget: int = 2000) -> bool:
    """Whether a value is a modest amount of numbers and strings in built-in containers."""
    # Unlike `walk`, this counts a shared part each time, so that a cycle exhausts the budget.
    pending: list[Any] = [value]
    for part in pending:
        kind = type(part)
        if kind is dict:
            pending += islice(chain.from_iterable(part.items()), budget)
        elif kind is list or kind is tuple or kind is set or kind is frozenset:
            pending += islice(part, budget)
        elif id(kind) not in SCALARS:
            return False
        if len(pending) > budget:
            return False
    return True


def is_all_plain(root: object) -> bool:
    """Whether a container holds nothing but plain data and `OrderedDict`s, however much."""
    level, size = [root], 0
    while level := gc.get_referents(*level):
        size += len(level) + _BATCH  # A cycle must use up the budget, too.
        if size > _MOST_PLAIN_PARTS or not _PLAIN.issuperset(map(id, map(type, level))):
            return False
    return True


class RouteWithHolders(NamedTuple):
    """The route to an object, and for each step the object from which it is taken."""

    route: Route
    holders: list[Any]


class Shortcut(NamedTuple):
    """Lets a `GraphWalk` skip a large collection, which the inner `walk` has already visited."""

    walk: GraphWalk
    unvisited: list[Any]  # The parts at which that walk stopped.


class _Level(NamedTuple):
    """The objects at one distance from the roots."""

    plain: list[Any]  # Those whose types have no visitor. Their parts are not kept, to save memory.
    visited: list[Holding]  # The others, each with the parts that its visitor gave.


class GraphWalk:
    """Visits all that some objects lead to. `map` and `compress` keep its loops in C.

    `visitor_for(cls)` says how to find the parts of a class's instances. An object is skipped if
    `skips(obj)` is true, or `only(obj)` false. For speed, `skips` is asked only about the objects
    whose ids are in one of the `suspects` collections.
    """

    def __init__(
        self,
        visitor_for: Callable[[type], Visitor],
        suspects: Sequence[Collection[int]] = (),
        skips: Callable[[Any], bool] = bool,
        only: Callable[[Any], bool] | None = None,
    ) -> None:
        self.seen: set[int] = set()  # Ids that are added here beforehand are never visited.
        self.shortcuts: dict[int, Shortcut] = {}  # By the id of the collection.
        self._visitor_for = visitor_for
        self._visitors: dict[int, Visitor] = {}
        self._suspects = suspects
        self._skips = skips
        self._only = only
        self._levels: list[_Level] = []
        # Each group of one type, with the index of its level. This also keeps alive the objects
        # that reducers have made, whose ids would otherwise be used again.
        self._groups: list[tuple[int, list[Any]]] = []

    @property
    def depth(self) -> int:
        """A lower bound on the number of levels in the graph."""
        inner = (short.walk.depth for key, short in self.shortcuts.items() if key in self.seen)
        return max([len(self._levels), *inner])

    def visit(
        self, roots: Iterable[object], each: Callable[[type, list[Any]], object] | None = None
    ) -> None:
        """Visit all that the roots lead to, calling `each(cls, group)`. Scalars may come twice."""
        objects = list(roots)
        while objects:
            if self._only is not None:
                objects = list(filter(self._only, objects))
            level = _Level([], [])
            for cls, group in _group_by_type(objects, with_scalars=each is not None):
                if id(cls) not in SCALARS:
                    group = self._to_visit(group, level)
                    if id(cls) not in self._visitors:
                        self._visitors[id(cls)] = self._visitor_for(cls)
                    visitor = self._visitors[id(cls)]
                    if visitor is None:
                        level.plain.extend(group)
                    elif group:
                        level.visited.extend(visitor(group))
                if each is not None and group:
                    each(cls, group)
            self._levels.append(level)
            objects = gc.get_referents(*level.plain)
            for _, parts in level.visited:
                objects += parts

    def _to_visit(self, group: list[Any], level: _Level) -> list[Any]:
        """Add a group to `seen`. Return its objects that are new, not skipped and no shortcuts."""
        if len(group) == 1 or all(map(operator.is_, group, repeat(group[0]))):
            if id(group[0]) in self.seen:  # A million instances all lead to one class.
                return []
            by_id = {id(group[0]): group[0]}
        else:
            by_id = dict(zip(map(id, group), group, strict=True))
            for key in self.seen.intersection(by_id):
                del by_id[key]
        self.seen.update(by_id)
        self._groups.append((len(self._levels), group))
        for key in _common_ids(by_id, self.shortcuts) if self.shortcuts else ():
            level.visited.append((by_id.pop(key), self.shortcuts[key].unvisited))
        for suspects in self._suspects:
            for key in _common_ids(by_id, suspects):
                if self._skips(by_id[key]):
                    del by_id[key]
        return list(by_id.values())

    def routes_to(
        self, roots: Iterable[tuple[str, object]], targets: list[Any]
    ) -> list[RouteWithHolders]:
        """Return a short route from the labelled roots to each target, which `visit` has met."""
        holders = self._holders(targets)
        labels = {id(root): label for label, root in reversed(list(roots))}
        on_the_way = {*holders, *map(id, holders.values())}
        steps: dict[int, dict[int, Step]] = {}

        def steps_from(obj: object) -> dict[int, Step]:
            if id(obj) not in steps:
                outgoing = _edges_to(obj, on_the_way)
                steps[id(obj)] = {id(part): step for step, part in reversed(outgoing)}
            return steps[id(obj)]

        found = []
        for target in targets:
            path = [target]
            while id(path[-1]) in holders and id(path[-1]) not in labels:
                path.append(holders[id(path[-1])])
            found.append(_name_steps(path[::-1], labels.get(id(path[-1]), "..."), steps_from))
        return found

    def _holders(self, targets: list[Any]) -> dict[int, Any]:
        """Map the ids of the targets, and of all on the way, to the object that first led to each.

        `visit` records no holders, for speed. They are searched for here, deepest level first.
        """
        wanted_at: dict[int, set[int]] = {}  # By level.
        missing, kinds = set(map(id, targets)), set(map(id, map(type, targets)))
        for depth, group in self._groups:
            if missing and id(type(group[0])) in kinds:
                here = missing.intersection(map(id, group))
                wanted_at.setdefault(depth, set()).update(here)
                missing -= here
        holders: dict[int, Any] = {}
        for depth in reversed(range(max(wanted_at, default=0))):
            wanted = wanted_at.pop(depth + 1, set())
            for obj, parts in self._possible_holders(wanted, self._levels[depth]):
                found = list(compress(parts, map(wanted.__contains__, map(id, parts))))
                if found:
                    wanted.difference_update(map(id, found))
                    wanted_at.setdefault(depth, set()).add(id(obj))
                    if id(obj) in self.shortcuts:
                        holders.update(self.shortcuts[id(obj)].walk._holders(found))
                    else:
                        holders.update(dict.fromkeys(map(id, found), obj))
        return holders

    def _possible_holders(self, wanted: set[int], level: _Level) -> Iterator[Holding]:
        """Yield the objects that may hold a wanted id, until the caller has emptied `wanted`."""
        yield from takewhile(lambda _: wanted, level.visited)
        for start in takewhile(lambda _: wanted, range(0, len(level.plain), _BATCH)):
            batch = level.plain[start : start + _BATCH]
            if len(batch) == 1 or not wanted.isdisjoint(map(id, self._referents(batch))):
                yield from ((obj, self._referents([obj])) for obj in batch)

    def _referents(self, objects: list[Any]) -> list[Any]:
        """Return the objects' parts, looking through any `__dict__` that is newer than the walk.

        From 3.11, CPython keeps attributes in the instance until something asks for its dict.
        """
        parts = gc.get_referents(*objects)
        dicts = compress(parts, map(operator.is_, map(type, parts), repeat(dict)))
        return parts + gc.get_referents(*(part for part in dicts if id(part) not in self.seen))


def _common_ids(by_id: dict[int, Any], others: Collection[int]) -> list[int]:
    fewer, more = (by_id, others) if len(by_id) < len(others) else (others, by_id)
    return list(filter(more.__contains__, fewer)) if fewer else []


def _group_by_type(objects: list[Any], *, with_scalars: bool) -> Iterable[tuple[type, list[Any]]]:
    if len(objects) > _BATCH:
        kinds = list(map(type, objects))
        with contextlib.suppress(TypeError):  # A metaclass has made its class unhashable.
            distinct = dict.fromkeys(kinds)
            if len(distinct) == 1:
                return [(kinds[0], objects)]
            wanted = [cls for cls in distinct if with_scalars or id(cls) not in SCALARS]
            if len(wanted) <= _FEW_TYPES:
                masks = ((cls, map(operator.is_, kinds, repeat(cls))) for cls in wanted)
                return [(cls, list(compress(objects, mask))) for cls, mask in masks]
    groups: dict[int, tuple[type, list[Any]]] = {}
    for obj in objects:
        key = id(type(obj))
        if key in groups:
            groups[key][1].append(obj)
        elif with_scalars or key not in SCALARS:
            groups[key] = (type(obj), [obj])
    return groups.values()


def _edges_to(obj: Any, wanted: set[int]) -> list[Edge]:
    """Return the edges to the wanted ids, counting the object's class and a function's globals."""
    if type(obj) is list or type(obj) is tuple:
        indexes = compress(count(), map(wanted.__contains__, map(id, obj)))
        return [((ITEM, index), obj[index]) for index in indexes]
    globals_read = named_globals(obj) if type(obj) is FunctionType else ()
    outgoing = chain(edges(obj), globals_read, [((ATTRIBUTE, "__class__"), type(obj))])
    return [(step, part) for step, part in outgoing if id(part) in wanted]


def _name_steps(
    path: list[Any], label: str, steps_from: Callable[[Any], dict[int, Step]]
) -> RouteWithHolders:
    """Turn a chain of objects into a route, leaving out the objects that exist only for pickling.

    `[loader, its state dict, lock]` gives `loader.lock` if the loader has that attribute, and
    otherwise `loader.<state>['lock']`.
    """
    route, holders = [(ROOT, label)], [None]
    at = 0
    while at < len(path) - 1:
        holder, steps = path[at], steps_from(path[at])
        farthest_first = range(min(at + _LONGEST_DETOUR, len(path) - 1), at, -1)
        to = next((index for index in farthest_first if id(path[index]) in steps), None)
        is_arguments = route[-1] == _STATE and type(holder) is tuple  # Those of a `__reduce__`.
        # Importing `_pickling.recipes.Call` would be circular, so the type's name is compared.
        if to is not None and not is_arguments and type(holder).__name__ != "Call":
            route.append(steps[id(path[to])])
            holders.append(holder)
        elif route[-1] != _STATE:
            route.append(_STATE)
            holders.append(holder)
        at = to or at + 1
    return RouteWithHolders(tuple(route), holders)
