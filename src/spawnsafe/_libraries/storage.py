"""The ways in which Python objects store other objects: attributes, items, slots and cells.

Each `Storage` reads many objects at once, in C where it can: torch alone has 150,000.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import contextvars
import functools
import gc
import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from types import CellType, FunctionType
from typing import Any

from .._cpython import layout, stamps
from .._cpython.layout import SCALARS
from .._records import NamedTuple

Row = tuple[Any, ...]  # The keys, or the values, of one object.

# How surely a step leads to the same object in another process. The surest path is chosen.
BY_NAME, BY_PLACE, NO_STEP = range(3)


class Empty:
    """Stands for the value of an empty slot or cell."""


class Edit(NamedTuple):
    """What turns one object's earlier contents into its present ones."""

    assigned: list[tuple[Any, Any]]
    deleted: list[Any]
    items: list[Any] | None = None  # All of a list, set or deque.


class Storage:
    """One way. This base class serves objects that cannot change, and only lead to others."""

    can_change = False
    leads_on = True  # Whether the values are objects to record in turn.
    is_whole = False  # Whether an edit replaces all the items, and names no keys.
    form = ".{}"  # How a step is written.
    rank = BY_NAME

    def __init__(self, name: str, read: Callable[[Any], Iterable[Any]], keys: Row = ()) -> None:
        self.name = name
        self._read = read
        self._keys = keys
        if not keys:
            self.form, self.rank = "[{}]", BY_PLACE
        BY_ITS_NAME[name] = self

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        """Return each object's keys, and each one's values. A sequence has no keys."""
        return [self._keys] * len(objects), list(map(tuple, map(self._read, objects)))

    def get(self, obj: Any, key: Any) -> Any:
        """Take one step of a path."""
        (keys,), (values,) = self.rows([obj])
        return values[keys.index(key) if keys else key]

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        """Return what gives a stamp of the objects' contents."""
        return lambda: stamps.addresses_in(gc.get_referents(*objects))

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        """Return how an object differs from its earlier keys and values, if it does."""
        (new_keys,), (new_values,) = self.rows([obj])
        return self.edit_between(keys, values, new_keys, new_values)

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        """Return what turns some keys and values into others."""
        before = dict(zip(map(identity, keys), zip(keys, values, strict=False), strict=False))
        assigned = []
        for key, value in zip(new_keys, new_values, strict=False):
            old = before.pop(identity(key), None)
            if old is None or not is_same(old[1], value):
                assigned.append((key, value))
        deleted = [key for key, _ in before.values()]
        return Edit(assigned, deleted) if assigned or deleted else None

    def write(self, obj: Any, edit: Edit) -> None:
        """Make an edit, with none of the object's own code run."""
        raise NotImplementedError


BY_ITS_NAME: dict[str, Storage] = {}


def identity(key: object) -> object:
    """Return what tells keys apart without running any code of theirs."""
    return key if type(key) is str else (key,) if id(type(key)) in SCALARS else id(key)


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are one object, or equal numbers or strings."""
    return one is other or (type(one) is type(other) and id(type(one)) in SCALARS and one == other)


def are_identical(one: Row, other: Row) -> bool:
    """Whether two rows hold the very same objects."""
    return len(one) == len(other) and all(map(operator.is_, one, other))


class Items(Storage):
    """The items of a list, deque or set."""

    can_change = is_whole = True

    def __init__(self, base: Any) -> None:
        super().__init__(base.__name__, base.__iter__)
        self._base = base
        self.rank = NO_STEP if base is set else BY_PLACE

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        held = super().stamper(objects)
        return lambda: (held(), list(map(self._base.__len__, objects)))

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        if self._base is set and set(map(id, values)) == set(map(id, new_values)):
            return None
        return None if are_identical(values, new_values) else Edit([], [], list(new_values))

    def write(self, obj: Any, edit: Edit) -> None:
        self._base.clear(obj)
        (set.update if self._base is set else self._base.extend)(obj, edit.items or ())


class Entries(Storage):
    """The entries of a dict, or of the dict in which an object keeps its attributes."""

    can_change = True

    def __init__(self, name: str, table: Callable[[Any], Any], base: Any = dict) -> None:
        super().__init__(name, table, ("",))
        self.table = table
        self._base = base

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        tables, base = list(map(self.table, objects)), self._base
        return list(map(tuple, map(base.keys, tables))), list(map(tuple, map(base.values, tables)))

    def get(self, obj: Any, key: Any) -> Any:
        return dict.get(self.table(obj), key, Empty)

    def _has_versions(self) -> bool:
        return self._base is dict and stamps.dicts_have_versions()

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        tables = list(map(self.table, objects))
        if self._has_versions():
            versions = stamps.of_words(tables, [stamps.VERSION_OFFSET])
            return lambda: (versions(), len(tables))  # The closure keeps the tables alive.

        def contents() -> object:
            views = [*map(self._base.keys, filled := [*filter(dict.__len__, tables)])]
            views += map(self._base.values, filled)
            held = list(itertools.chain.from_iterable(views))
            return stamps.addresses_in(held), list(map(dict.__len__, tables))

        return contents

    def write(self, obj: Any, edit: Edit) -> None:
        table = self.table(obj)
        for key in edit.deleted:
            if dict.__contains__(table, key):
                self._base.__delitem__(table, key)
        for key, value in edit.assigned:
            self._base.__setitem__(table, key, value)


class DictEntries(Entries):
    """Those of a dict itself, whose order is part of its state."""

    form = "[{!r}]"

    def __init__(self, base: Any) -> None:
        super().__init__(base.__name__, lambda table: table, base)

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        edit = super().edit_between(keys, values, new_keys, new_values) or Edit([], [])
        order = list(map(identity, new_keys))
        present = set(order)
        expected = dict.fromkeys([*filter(present.__contains__, map(identity, keys)), *order])
        moved = itertools.compress(itertools.count(), map(operator.ne, order, expected))
        first = next(moved, len(order))  # From here on, the entries are taken out and put back.
        tail = set(order[first:])
        assigned = [pair for pair in edit.assigned if identity(pair[0]) not in tail]
        assigned += zip(new_keys[first:], new_values[first:], strict=False)
        deleted = [*edit.deleted, *new_keys[first:]]
        return Edit(assigned, deleted) if assigned or deleted else None


class InstanceAttributes(Entries):
    """An instance can be given another `__dict__`, and a thread-local has one for each thread."""

    def _has_versions(self) -> bool:
        return stamps.VERSIONS_COVER_INSTANCES and super()._has_versions()

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        contents = super().stamper(objects)
        return lambda: (contents(), stamps.addresses_in(list(map(self.table, objects))))


class ClassAttributes(Entries):
    """The interpreter caches lookups in a class, so its dict must not be written directly."""

    def write(self, obj: Any, edit: Edit) -> None:
        for key in layout.class_dict(obj).keys() & edit.deleted:
            layout.delete_class_attribute(obj, key)
        for key, value in edit.assigned:
            layout.set_class_attribute(obj, key, value)


class Slots(Storage):
    """What an instance has in `__slots__`."""

    can_change = True

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        keys: list[Row] = []
        values: list[Row] = []
        for _, alike in itertools.groupby(objects, lambda obj: id(type(obj))):
            same = list(alike)
            slots = layout.all_slots(type(same[0]))
            keys += [tuple(slot.__name__ for slot in slots)] * len(same)
            values += zip(*(_column(slot, same) for slot in slots), strict=True)
        return keys, values

    def write(self, obj: Any, edit: Edit) -> None:
        slots = {slot.__name__: slot for slot in layout.all_slots(type(obj))}
        for name, value in edit.assigned:
            _assign(slots[name], obj, value)


def _column(descriptor: Any, objects: list[Any]) -> list[Any]:
    try:
        return list(map(descriptor.__get__, objects))
    except (AttributeError, ValueError):  # A slot, or a cell, is empty.
        return [_column(descriptor, [obj])[0] for obj in objects] if objects[1:] else [Empty]


def _assign(descriptor: Any, obj: object, value: object) -> None:
    if value is not Empty:
        descriptor.__set__(obj, value)
    else:
        with contextlib.suppress(AttributeError):
            descriptor.__delete__(obj)


class Fields(Storage):
    """Those of a function or a cell. `sample` is one in which each field has its own value."""

    can_change = True

    def __init__(self, sample: object, *names: str) -> None:
        super().__init__(type(sample).__name__, tuple, names)
        self._sample = sample
        self._descriptors = {name: vars(type(sample))[name] for name in names}

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        columns = (_column(descriptor, objects) for descriptor in self._descriptors.values())
        return [self._keys] * len(objects), list(zip(*columns, strict=True))

    @functools.cached_property
    def _offsets(self) -> list[int]:
        names = (name for name in self._keys if name != "__closure__")  # That one is read-only.
        return [stamps.offset_of(self._sample, getattr(self._sample, name)) for name in names]

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        return stamps.of_words(objects, self._offsets)

    def write(self, obj: Any, edit: Edit) -> None:
        for name, value in edit.assigned:
            _assign(self._descriptors[name], obj, value)


class InstanceClass(Storage):
    """An instance's class, which a lazy object replaces on its first use."""

    can_change = True
    leads_on = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        return [self._keys] * len(objects), list(zip(map(type, objects), strict=True))

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        return stamps.of_words(objects, [object.__basicsize__ - layout.WORD])

    def write(self, obj: Any, edit: Edit) -> None:
        layout.class_dict(object)["__class__"].__set__(obj, edit.assigned[0][1])


class ContextValue(Storage):
    """A context variable's value in the present context, or else its default."""

    can_change = True

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        return object  # No two are equal.

    def write(self, obj: Any, edit: Edit) -> None:
        ((_, value),) = edit.assigned
        if value is not Empty:
            obj.set(value)


def _context_value(variable: contextvars.ContextVar[Any]) -> Row:
    try:
        return (variable.get(),)
    except LookupError:
        return (Empty,)


class VirtualSubclasses(Storage):
    """The classes that were given to an ABC's `register`."""

    can_change = True
    leads_on = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        keys = super().rows(objects)[1]
        return keys, [(True,) * len(row) for row in keys]

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        return abc.get_cache_token  # Each registration raises it.

    def write(self, obj: Any, edit: Edit) -> None:
        kept = (cls for cls in self._read(obj) if not any(cls is one for one in edit.deleted))
        wanted = [*kept, *(cls for cls, _ in edit.assigned)]
        if edit.deleted:
            layout.forget_virtual_subclasses(obj)
        for cls in wanted:
            layout.register_virtual_subclass(obj, cls)


class Loggers(Storage):
    """The loggers that a module's import has made. The step names one, whatever the holder."""

    form = ".<logger {}>"

    def get(self, obj: Any, key: Any) -> Any:
        return sys.modules["logging"].getLogger(key)


def _sample(first: object = 0, *, second: object = 0) -> None:
    """A function with defaults of both sorts."""


def _class_table(cls: type) -> Any:
    return layout.proxied_mapping(layout.class_dict(cls))


def _instance_table(obj: object) -> Any:
    return layout.dict_descriptor(type(obj)).__get__(obj)


GLOBALS = Entries("globals", lambda namespace: namespace)
DICT, ORDERED_DICT = DictEntries(dict), DictEntries(collections.OrderedDict)
LIST, DEQUE, SET = Items(list), Items(collections.deque), Items(set)
CLASS = ClassAttributes("class", _class_table)
ATTRIBUTES = InstanceAttributes("attributes", operator.attrgetter("__dict__"))
HIDDEN_ATTRIBUTES = InstanceAttributes("attributes behind hooks", _instance_table)
THREAD_LOCAL = InstanceAttributes("thread-local", layout.thread_local_dict)
FUNCTION_ATTRIBUTES = Entries("function's attributes", vars(FunctionType)["__dict__"].__get__)
FUNCTION = Fields(_sample, "__code__", "__defaults__", "__kwdefaults__", "__closure__")
CELL = Fields(CellType(_sample), "cell_contents")
SLOTS = Slots("slots", tuple, ("",))
CONTEXT_VALUE = ContextValue("context variable", _context_value, ("get()",))
VIRTUAL_SUBCLASSES = VirtualSubclasses("registered", layout.virtual_subclasses)
LOGGERS = Loggers("loggers", tuple, ("",))
TUPLE = Storage("tuple", tuple.__iter__)
ITS_CLASS = Storage("its class", lambda obj: [type(obj)], ("__class__",))
INSTANCE_CLASS = InstanceClass("class of the instance", tuple, ("__class__",))
PARTS = Storage("parts", gc.get_referents)  # Of an object written in C, such as a bound method.
PARTS.form = ".<part {}>"
MEMBERS = Storage("members", frozenset.__iter__)
MEMBERS.rank = NO_STEP
