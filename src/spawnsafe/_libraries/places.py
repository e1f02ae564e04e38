"""Finds the places in which a library module keeps state, and names them for another process."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Sized
from itertools import compress
from operator import is_, not_
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
)
from typing import Any

from .._cpython import layout
from .._ownership import is_user_class, module_name_of, namespace_of

# A module's name, then the keys that lead from its dict to an object.
Path = tuple[Any, ...]

# Types are looked up by id throughout, since a metaclass can make a class unhashable.
SCALARS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes)))
_NO_STATE = SCALARS.union(
    map(id, (tuple, frozenset, property, ModuleType, BuiltinFunctionType)),
    map(id, (GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType)),
)
_NO_INNER_STATE = _NO_STATE.union(map(id, (FunctionType, classmethod, staticmethod)))
_PLUMBING = frozenset(
    {"typing", "functools", "weakref", "_weakrefset", "logging", "enum", "os", "unittest.mock"}
)
_SHELLS = ("IPython.", "ipykernel.")  # Their objects lead to the user's own globals.
_TABLES = frozenset(map(id, (dict, list, set)))
_IMMUTABLE = 1 << 8
_MAX_DEPTH = 4
_MAX_ENTRIES = 20_000
_MAX_NESTED = 100
_MACHINERY = ("__", "_abc_")


class Place:
    """A module, class, instance, dict, list or set in a library, with the contents it once had."""

    __slots__ = ("born", "exact", "keys", "live", "owner", "path", "values")

    def __init__(self, path: Path, owner: object, live: Any, exact: bool) -> None:
        self.path = path
        self.owner = owner
        self.live = live  # A dict, a class's mappingproxy, a list or a set.
        self.exact = exact  # Whether it was seen before the user's code could touch it.
        self.keys, self.values = self.contents()
        self.born = len(self.keys)  # Later entries were added by other libraries' imports.

    @property
    def is_mapping(self) -> bool:
        return not issubclass(type(self.live), (list, set))

    @property
    def holds_attributes(self) -> bool:
        return self.owner is not self.live

    def sized(self) -> Sized:
        """Return something whose `len` is the container's, and runs none of a library's code."""
        live, base = self.live, base_of(self.live)
        if type(live) is base:
            return live  # type: ignore[no-any-return]
        return dict.keys(live) if base is dict else _Length(functools.partial(base.__len__, live))

    def contents(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the keys and values as they are now; a list or set has values only."""
        live = self.live
        kind = type(live)
        if kind is dict or kind is MappingProxyType:
            return tuple(live), tuple(live.values())
        kind = base_of(live)
        if kind is list or kind is set:
            return (), tuple(kind.__iter__(self.live))
        return tuple(kind.keys(self.live)), tuple(kind.values(self.live))

    def is_unchanged(self) -> bool:
        live = self.live
        kind = type(live)
        if kind is dict or kind is MappingProxyType:
            return len(live) == len(self.values) and all(map(is_, live.values(), self.values))
        values = self.contents()[1]
        return len(values) == len(self.values) and all(map(is_, values, self.values))


class _Length:
    def __init__(self, measure: Callable[[], int]) -> None:
        self._measure = measure

    def __len__(self) -> int:
        return self._measure()


def base_of(container: object) -> Any:
    """Return the built-in type whose methods read a container without running its own."""
    kind = type(container)
    if kind is dict or kind is MappingProxyType:
        return kind
    return next((base for base in (dict, list, set) if issubclass(kind, base)), kind)


def contents_of(obj: Any) -> Any:
    """Return the container in which an object keeps its state, or None."""
    kind = type(obj)
    if issubclass(kind, type):
        return layout.class_dict(obj)
    if issubclass(kind, (dict, list, set)):
        return obj
    if issubclass(kind, ModuleType):
        return namespace_of(obj)
    if kind is FunctionType:  # A singledispatch function's table is the only state looked for.
        registry = obj.__dict__.get("registry")
        return layout.proxied_mapping(registry) if type(registry) is MappingProxyType else None
    try:
        found = object.__getattribute__(obj, "__dict__") if kind.__dictoffset__ else None
    except Exception:  # A proxy forwards this to a target that may not exist.
        return None
    return found if type(found) is dict else None


def follow(path: Path) -> Any:
    """Return the object at a path, importing its module."""
    found: Any = importlib.import_module(path[0])
    for key in path[1:]:
        container = contents_of(found)
        if len(path) == 2 and key not in container:
            return getattr(found, key)  # The module makes it on first use.
        found = base_of(container).__getitem__(container, key)
    return found


def discover(name: str, module: object, seen: set[int], exact: bool) -> Iterator[Place]:
    """Yield a module and the places inside it that are not in `seen`, adding them to it."""
    pending = [Place((name,), module, namespace_of(module), exact)]
    while pending:
        place = pending.pop()
        yield place
        depth = len(place.path)
        is_large = depth > 1 and len(place.keys) > _MAX_NESTED
        is_instance = place.holds_attributes and not issubclass(type(place.owner), type)
        if not place.keys or depth > _MAX_DEPTH or (is_large and not is_instance):
            continue
        skipped = _NO_STATE if depth == 1 else _NO_INNER_STATE
        kinds = map(id, map(type, place.values))
        pairs = zip(place.keys, place.values, strict=False)
        for key, value in compress(pairs, map(not_, map(skipped.__contains__, kinds))):
            kind = type(value)
            if kind is FunctionType and not hasattr(value, "registry"):
                continue
            if type(key) is not str or id(value) in seen or (is_large and id(kind) not in _TABLES):
                continue
            if key.startswith(_MACHINERY) or not _is_worth_entering(value, name, depth):
                continue
            live = contents_of(value)
            if live is not None and base_of(live).__len__(live) <= _MAX_ENTRIES:
                seen.add(id(value))
                owner = live if kind is FunctionType else value
                pending.append(Place((*place.path, key), owner, live, exact))


def _is_worth_entering(value: Any, module: str, depth: int) -> bool:
    kind = type(value)
    if issubclass(kind, (dict, list, set)):
        return True
    if issubclass(kind, type):
        if depth > 1 or layout.class_field(value, "__flags__") & _IMMUTABLE:
            return False
        return module_name_of(value).partition(".")[0] == module.partition(".")[0]
    if depth > 2 or not layout.class_field(kind, "__dictoffset__"):
        return False
    home = module_name_of(kind)
    if home.startswith(_SHELLS):
        return False
    return not (issubclass(kind, ModuleType) or home in _PLUMBING or is_user_class(kind))
