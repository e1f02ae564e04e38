"""Finds the path by which a worker gets its own copy of an object that a library owns."""

from __future__ import annotations

import abc
import atexit
import functools
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._cpython import bytecode, layout
from .._ownership import is_user_class, is_user_namespace, module_name_of, namespace_of
from . import ledger
from .places import SCALARS, Path, Place

_BY_VALUE = SCALARS | {id(tuple), id(frozenset), id(ModuleType)}
_LONGEST_CONSTANT = 64
_MOCK = "unittest.mock"  # Its objects are the user's, but for its own globals.
# What these hold depends on how the program was started, or on what it is doing just now.
_VOLATILE = {
    ("builtins", "_"),
    ("sys", "stdin"),
    ("sys", "stdout"),
    ("sys", "stderr"),
    ("sys", "last_exc"),
    ("sys", "last_value"),
    ("sys", "last_traceback"),
}

entries: dict[int, Place] = {}  # By id, where each object of a library was found.
abstract_classes: list[type] = []
thread_locals: list[object] = []
slotted: list[object] = []  # Globals whose state is in slots, which the ledger does not record.
generators: list[object] = []  # Of random numbers, in packages.
# By the id of a place: the user's objects that it took in while its module was being imported.
borrowed: dict[int, tuple[Place, list[tuple[str, object]]]] = {}
# Libraries compare their string constants by identity, as argparse does SUPPRESS. By id.
constants: dict[int, tuple[str, str, str]] = {}
_summaries: dict[int, tuple[object, bool, frozenset[str]]] = {}  # By the id of a place.
_indexed = 0


def update() -> None:
    """Take in the modules that were imported since the last call."""
    global _indexed
    ledger.catch_up()
    fresh = ledger.places[_indexed:]
    _indexed += len(fresh)
    judge = Judge()
    for place in fresh:
        if len(place.path) == 1 or (len(place.path) == 2 and not is_cache(place.path)):
            _index(place, judge)


class Judge:
    """Tells the user's objects from libraries'. There are 100,000, so it remembers their homes."""

    def __init__(self) -> None:
        self._verdicts: dict[object, bool] = {}

    def is_users(self, value: Any, kind: type) -> bool:
        home: object
        if kind is FunctionType:
            home = id(value.__globals__)
        else:
            home = module_name_of(value) if issubclass(kind, type) else id(kind)
        verdict = self._verdicts.get(home)
        if verdict is None:
            is_mock = module_name_of(kind) == _MOCK
            verdict = self._verdicts[home] = (is_users(value) and not _is_stray(value)) or is_mock
        return verdict


def summary_of(place: Place, judge: Judge) -> tuple[bool, frozenset[str]]:
    """Return whether a place's record holds anything of the user's, and its keys that are text."""
    known = _summaries.get(id(place))
    if known is None or known[0] is not place.values:
        parts = (*place.keys, *place.values)
        kinds = zip(parts, map(type, parts), strict=True)
        holds_users = any(judge.is_users(p, kind) for p, kind in kinds if id(kind) not in SCALARS)
        words = frozenset(key for key in place.keys if type(key) is str)
        known = _summaries[id(place)] = (place.values, holds_users, words)
    return known[1:]


def _is_stray(value: Any) -> bool:
    """Extension modules make exception classes that claim a module which does not exist."""
    if not issubclass(type(value), type) or module_name_of(value) in sys.modules:
        return False
    return FunctionType not in map(type, layout.class_dict(value).values())


def _index(place: Place, judge: Judge) -> None:
    depth, module = len(place.path), place.path[0]
    for key, value in zip(place.keys[: place.born], place.values, strict=False):
        kind = type(value)
        if type(key) is not str:
            continue
        if id(kind) in _BY_VALUE:
            if kind is str and depth == 1 and key.isupper() and 1 < len(value) < _LONGEST_CONSTANT:
                constants.setdefault(id(value), (module, key, value))
        elif judge.is_users(value, kind) and not module == module_name_of(kind) == _MOCK:
            if place.exact and depth == 1:
                borrowed.setdefault(id(place), (place, []))[1].append((key, value))
        elif (known := entries.get(id(value))) is not None:
            if len(known.path) > depth or _is_volatile(known, value):
                entries[id(value)] = place
        else:
            entries[id(value)] = place
            if kind is FunctionType:
                continue
            if issubclass(kind, abc.ABCMeta):
                abstract_classes.append(value)
            elif issubclass(kind, threading.local):
                thread_locals.append(value)
            elif (module_name_of(kind), kind.__name__) == ("random", "Random"):
                if module != "random":
                    generators.append(value)
            elif depth == 1 and "__slots__" in layout.class_dict(kind):
                slotted.append(value)


def path_of(obj: object, user_assigns: Callable[[str], bool]) -> Path | None:
    """Return where a fresh import keeps its counterpart of `obj`, or None."""
    place = entries.get(id(obj))
    if place is None or _is_volatile(place, obj):
        return None
    key = key_in(place, obj)
    if not key:  # Another library's import has replaced it.
        return None
    # A module that was first seen late may hold what the program has stored there since.
    if not place.exact:
        if user_assigns(key) and not issubclass(type(obj), type):
            return None
        is_marker = is_definition(obj) or type(obj) is object
        if not is_marker and may_be_replaced((*place.path, key)):
            return None
    return (*place.path, key)


def own_constant(module: str, name: str, value: str) -> str:
    """Return this process's string for one of the parent's `constants`."""
    found = namespace_of(sys.modules.get(module)).get(name)
    return found if type(found) is str and found == value else sys.intern(value)


def is_newer_than_module(cls: type) -> bool:
    """Whether a library put a top-level class in its module after importing that."""
    top_level = "." not in layout.class_field(cls, "__qualname__")
    return top_level and id(cls) not in entries and ledger.has_recorded(module_name_of(cls))


def is_users(obj: object) -> bool:
    """Whether an object is a function or class of the user's, or an instance of such a class."""
    if type(obj) is FunctionType:
        return is_user_namespace(obj.__globals__)
    kind = type(obj)
    return is_user_class(obj if issubclass(kind, type) else kind)  # type: ignore[arg-type]


def is_cache(path: Path) -> bool:
    """Whether the names on a path say that it leads to something that can be made again."""
    return any("cache" in key.lower() or "memo" in key.lower().split("_") for key in path[1:])


def functions(path: Path) -> Iterator[FunctionType]:
    """Yield the library's functions and methods that are likely to write to a place."""
    module = sys.modules.get(path[0])
    namespace = vars(module) if isinstance(module, ModuleType) else {}
    values = list(namespace.values())
    classes = [v for v in values if issubclass(type(v), type) and module_name_of(v) == path[0]]
    if len(path) > 1:
        holder: Any = namespace.get(path[1])
        classes += (holder if issubclass(type(holder), type) else type(holder)).__mro__[:-1]
    for cls in classes:
        values += layout.class_dict(cls).values()
    for value in values:
        if type(value) in (classmethod, staticmethod):
            value = value.__func__
        while type(value) is FunctionType:
            yield value
            wrapped = value.__dict__.get("__wrapped__")
            value = None if wrapped is value else wrapped


def importers(path: Path) -> list[str]:
    """Return the other modules of its library that have imported the global on a path."""
    home, name = path[:2]
    wanted, prefix = namespace_of(sys.modules.get(home)).get(name), home.partition(".")[0] + "."
    modules = sys.modules.copy().items()
    kin = ((k, m) for k, m in modules if type(k) is str and k.startswith(prefix) and k != home)
    return [k for k, module in kin if namespace_of(module).get(name, path) is wanted]


@functools.cache
def may_be_replaced(path: Path) -> bool:
    """Whether a library's own functions may have put another object at a path since its import."""
    module, *keys = path
    if len(keys) > 1:
        return True
    writers = (f.__code__ for f in functions((module,)) if keys[0] in f.__code__.co_names)
    return any(keys[0] in bytecode.rebound(code) for code in writers)


def is_definition(obj: object) -> bool:
    """Whether an object is a function or a class."""
    return type(obj) is FunctionType or issubclass(type(obj), type)


def key_in(place: Place, obj: object) -> str:
    """Return the name under which a place held one of its `entries`."""
    keys: Iterable[Any] = itertools.compress(
        place.keys, map(operator.is_, place.values, itertools.repeat(obj))
    )
    if len(place.path) == 1:
        keys = sorted(keys, key=lambda key: (place.path[0], key) in _VOLATILE)
    return next((key for key in keys if type(key) is str), "")


def _is_volatile(place: Place, obj: object) -> bool:
    module = place.path[0]
    return module in ("sys", "builtins") and (module, key_in(place, obj)) in _VOLATILE


@atexit.register
def _release() -> None:
    """Let the interpreter shut down as if we had never held these."""
    lists = (abstract_classes, thread_locals, slotted, generators)
    for table in (entries, borrowed, _summaries, *lists):
        table.clear()
