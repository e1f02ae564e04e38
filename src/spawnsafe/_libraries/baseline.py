"""Records all that libraries hold when their imports end, and finds what has changed since.

The record is a list of `Entry`s: an object, one of its `Storage`s, and the keys and values that
it had there. Each object also has a *holder*, the entry through which it was first found.
Holders lead back to a module, and so give the object a path.
"""

from __future__ import annotations

import _thread
import abc
import collections
import contextvars
import io
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, compress, repeat
from types import FunctionType
from typing import Any

from .. import _state
from .._compat import layout, struct_access
from .._compat.layout import SCALARS, module_name_of
from .._inspect import ownership
from .._inspect.names import full_name
from .._inspect.ownership import defining_module, is_process_local
from . import storage
from .storage import Edit, Row, Storage

# SECTION: Says whose an object is, and in which ways the objects of a class store their state.

# A worker makes these for itself, or gets them by value. They are not recorded at all.
NEVER_RECORDED = SCALARS.union(
    map(id, (types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, weakref.ref)),
    map(id, (types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType)),
    map(id, (types.WrapperDescriptorType, types.ClassMethodDescriptorType, *weakref.ProxyTypes)),
)
# What the instances of these modules' classes hold is the process's own, or an adapter's concern.
_OPAQUE_MODULES = {"_frozen_importlib", "_frozen_importlib_external", "zipimport", "typing"}
_OPAQUE_CLASSES = {"logging.Manager", "logging.PlaceHolder", "os._Environ", "inspect.Signature"}
_OPAQUE_TYPES: tuple[type, ...] = (
    *(types.ModuleType, types.BuiltinFunctionType, types.GeneratorType, weakref.ref),
    *(types.GenericAlias, types.UnionType, BaseException, io.TextIOWrapper),
)
_BY_BASE: dict[int, Storage] = {
    id(dict): storage.DICT,
    id(collections.defaultdict): storage.DICT,
    id(collections.OrderedDict): storage.ORDERED_DICT,
    id(list): storage.LIST,
    id(collections.deque): storage.DEQUE,
    id(set): storage.SET,
    id(frozenset): storage.MEMBERS,
    id(tuple): storage.TUPLE,
    id(types.CellType): storage.CELL,
    id(contextvars.ContextVar): storage.CONTEXT_VALUE,
    id(_thread._local): storage.THREAD_LOCAL,
    id(struct_access.LRU_CACHE): storage.CACHE,
    id(itertools.count): storage.COUNTER,
    id(bytearray): storage.BUFFER,
}
_BY_NAME_OF_BASE: dict[str, Storage] = {
    "array.array": storage.BUFFER,
    "numpy.ndarray": storage.BUFFER,
    "torch._C.TensorBase": storage.TENSOR,
    "_random.Random": storage.RANDOM,
    "_io.BytesIO": storage.PICKLED_STATE,
    "_io.StringIO": storage.PICKLED_STATE,
}


def storages_of(cls: type) -> list[Storage]:
    """Return the ways in which a class's instances store state."""
    if cls is FunctionType:
        return [storage.FUNCTION_ATTRIBUTES, storage.FUNCTION]
    if issubclass(cls, type):
        return [storage.CLASS, *[storage.VIRTUAL_SUBCLASSES] * issubclass(cls, abc.ABCMeta)]
    module = module_name_of(cls)
    if module in _OPAQUE_MODULES or full_name(cls) in _OPAQUE_CLASSES or is_process_local(module):
        return []
    if issubclass(cls, _OPAQUE_TYPES):
        return []
    found = _of_base(layout.native_base(cls))
    if not layout.is_native(cls):
        found.append(storage.INSTANCE_CLASS)
    if layout.all_slots(cls):
        found.append(storage.SLOTS)
    if layout.dict_descriptor(cls) is not None and storage.THREAD_LOCAL not in found:
        is_plain = layout.is_native(layout.defining_class(cls, "__getattribute__") or object)
        own = layout.class_dict(layout.defining_class(cls, "__dict__") or object).get("__dict__")
        if is_plain and own is layout.dict_descriptor(cls):
            found.append(storage.ATTRIBUTES)
        elif not layout.is_native(cls):
            found.append(storage.HIDDEN_ATTRIBUTES)
    return found


def _of_base(base: type) -> list[Storage]:
    known = _BY_BASE.get(id(base)) or _BY_NAME_OF_BASE.get(full_name(base))
    known = known or next((_BY_BASE[id(b)] for b in base.__mro__ if id(b) in _BY_BASE), None)
    if known is not None:
        return [known]
    if base is object or base is types.SimpleNamespace or id(base) in SCALARS:
        return []
    found = [storage.PARTS]
    is_standard = module_name_of(base).partition(".")[0] in sys.stdlib_module_names
    if not is_standard and not is_value_type(base) and not layout.defining_class(base, "__call__"):
        if layout.defining_class(base, "__setstate__"):
            found.append(storage.PICKLED_STATE)
        else:
            found = [storage.COMPILED_PARTS]
        if storage.descriptors_of(base):
            found.append(storage.COMPILED_ATTRIBUTES)
    return found


def is_value_type(cls: type) -> bool:
    """Whether instances are compared and hashed by value, as dtypes are, and so never change."""
    owner = layout.defining_class(cls, "__hash__") or object
    return owner is not object and layout.class_dict(owner)["__hash__"] is not None


def belongs_to_tool(value: object) -> bool:
    """Whether a value is a hook of a shell, debugger or test runner, or one of ours."""
    return is_process_local(defining_module(value)) and value is not storage.Empty


_GROUP_SIZE = 256
_MANY_GROUPS = 100
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_NO_HOLDER = -1

lock = _state.Lock()
# For the id of each recorded object, the number of its holder.
holders: dict[int, int] = _state.own({}, _state.AT_EXIT)
# For the id of each recorded module's dict, the module's name.
module_names: dict[int, str] = _state.own({}, _state.AT_EXIT)
# For the id of an object that a later import has taken out of its holder, the key that it had.
former_keys: dict[int, object] = _state.own({}, _state.AT_EXIT)
_groups: list[Group] = _state.own([], _state.AT_EXIT)
_open_groups: dict[tuple[str, bool, str], Group] = _state.own({}, _state.AT_EXIT)
_kept: list[object] = _state.own(
    [], _state.AT_EXIT
)  # Objects in `holders` that no entry keeps alive.


class Unknown:
    """Stands in an entry for a value that a fresh import would not have, so it always differs."""


class Group:
    """Entries of one package and one storage, which are checked together by one stamp."""

    def __init__(self, package: str, is_exact: bool, how: Storage) -> None:
        self.package = package
        self.is_exact = is_exact  # Whether it was recorded before the program could change it.
        self.storage = how
        self.first_number = len(_groups) * _GROUP_SIZE
        self.objects: list[Any] = []
        self.keys: list[Row] = []
        self.values: list[Row] = []
        self._stamper: Any = None
        self._stamp: object = None
        self._suspects: list[int] = []

    def forget_stamp(self) -> None:
        """Make the next check compare every entry."""
        self._stamper = None

    def take_stamp(self) -> None:
        """Note how the objects are now, for the next check to compare with."""
        self._stamper = self.storage.stamper(self.objects[:])
        self._stamp = self._stamper()

    def suspects(self) -> list[int]:
        """Return the places of the entries that may differ from their objects."""
        if self._stamper is None or self._stamper() != self._stamp:
            self.take_stamp()
            keys, values = self.storage.rows(self.objects)
            self._suspects = self._unlike(keys, self.keys) + self._unlike(values, self.values)
            self._suspects = sorted(set(self._suspects))
        return self._suspects

    def _unlike(self, rows: list[Row], recorded: list[Row]) -> list[int]:
        if not self.storage.leads_on:  # These rows are made anew by each reading.
            return list(compress(itertools.count(), map(operator.ne, rows, recorded)))
        if list(map(len, rows)) == list(map(len, recorded)) and all(
            map(operator.is_, chain.from_iterable(rows), chain.from_iterable(recorded))
        ):
            return []
        alike = map(storage.are_identical, rows, recorded)
        return list(compress(itertools.count(), map(operator.not_, alike)))


class Entry:
    """One object's recorded contents in one storage."""

    __slots__ = ("at", "group", "number", "obj", "storage")

    def __init__(self, number: int) -> None:
        self.number = number
        self.group, self.at = _groups[number // _GROUP_SIZE], number % _GROUP_SIZE
        self.obj, self.storage = self.group.objects[self.at], self.group.storage

    @property
    def recorded(self) -> tuple[Row, Row]:
        """The keys and values in the record."""
        return self.group.keys[self.at], self.group.values[self.at]

    def present(self) -> tuple[Row, Row]:
        """Return the keys and values that the object has now."""
        (keys,), (values,) = self.storage.rows([self.obj])
        return keys, values

    def edit(self) -> Edit | None:
        """Return what turns the recorded contents into the present ones."""
        return self.storage.edit(self.obj, *self.recorded)

    def rewrite(self, keys: Row, values: Row) -> None:
        """Replace what the record says."""
        dropped = set(map(id, self.recorded[1])).difference(map(id, values))
        for key, value in zip(*self.recorded, strict=False):
            if id(value) in dropped and holders.get(id(value)) == self.number:
                former_keys[id(value)] = key
        _kept.extend(
            value for value in self.recorded[1] if id(value) in dropped and id(value) in holders
        )
        self.group.keys[self.at], self.group.values[self.at] = keys, values
        self.group.forget_stamp()


def holder_of(obj: object) -> Entry | None:
    """Return the entry through which a recorded object was found. A module's dict has none."""
    number = holders.get(id(obj), _NO_HOLDER)
    return None if number == _NO_HOLDER else Entry(number)


def suspects(packages: Iterable[str] | None = None) -> list[Entry]:
    """Return the entries that may differ from their objects, in some packages or in all."""
    wanted = None if packages is None else set(packages)
    with lock, layout.caching_per_class():
        return [
            Entry(group.first_number + at)
            for group in _groups
            if group.storage.can_change and (wanted is None or group.package in wanted)
            for at in group.suspects()
        ]


def size(packages: Iterable[str] | None = None) -> int:
    """Return the number of entries that `suspects` checks."""
    wanted = None if packages is None else set(packages)
    return sum(len(g.objects) for g in _groups if wanted is None or g.package in wanted)


def groups() -> list[Group]:
    """Return the whole record."""
    return _groups[:]


def leave_out(objects: Iterable[object]) -> None:
    """Keep the record from entering some objects, unless it has already."""
    for obj in objects:
        if id(obj) not in holders:
            holders[id(obj)] = _NO_HOLDER
            _kept.append(obj)


class Recorder:
    """Adds to the record all that can be reached from some roots in one package, nearest first."""

    def __init__(self, package: str, *, is_exact: bool, foreign: Iterable[int] = ()) -> None:
        """`foreign` has the ids of objects that, like the user's, a fresh import would not find."""
        self._package = package
        self._is_exact = is_exact
        self._foreign = set(foreign)
        self._has_met_foreign = False
        self._numbers: list[range] = []
        self._storages: dict[int, list[Storage]] = {}
        # For each rank of step: rows of values that are still to be entered, and their entries.
        self._pending: list[tuple[list[Row], list[int]]] = [([], []) for _ in range(3)]

    def add_modules(self, namespaces: dict[str, dict[str, Any]]) -> None:
        """Begin with the globals of some modules, by name."""
        for name, namespace in namespaces.items():
            module_names[id(namespace)] = name
            holders[id(namespace)] = _NO_HOLDER
        self._add(storage.GLOBALS, list(namespaces.values()))

    def add_loggers(self, namespace: dict[str, Any], loggers: dict[str, object]) -> None:
        """Add loggers, which only logging's own table need hold, to the module that made them."""
        self._store(storage.LOGGERS, [namespace], [tuple(loggers)], [tuple(loggers.values())])

    def enter_again(self, entry: Entry) -> None:
        """Add what has been put in an entry since it was recorded."""
        keys, values = entry.recorded
        self._queue(entry.storage, [keys], [values], [entry.number])
        self._numbers.append(range(entry.number, entry.number + 1))

    def next_rank(self) -> int | None:
        """Return the surest rank of step that is still to be taken, or None if all is recorded."""
        return next((rank for rank, queue in enumerate(self._pending) if queue[0]), None)

    def take_steps(self, rank: int) -> None:
        """Record one more level."""
        rows, numbers = self._pending[rank]
        self._pending[rank] = ([], [])
        self._enter(rows[::-1], numbers[::-1])  # In a dict, the last one stays.

    def _enter(self, rows: list[Row], numbers: list[int]) -> None:
        parts = list(chain.from_iterable(rows))
        skipped = map(NEVER_RECORDED.__contains__, map(id, map(type, parts)))
        wanted = list(map(operator.not_, skipped))
        parts = list(compress(parts, wanted))
        ids = list(map(id, parts))
        of_parts = compress(chain.from_iterable(map(repeat, numbers, map(len, rows))), wanted)
        found = dict(zip(ids, of_parts, strict=True))
        objects = dict(zip(ids, parts, strict=True))
        by_type: dict[int, list[Any]] = collections.defaultdict(list)
        for key in itertools.filterfalse(holders.__contains__, reversed(objects)):
            by_type[id(type(objects[key]))].append(objects[key])
        by_storage: dict[Storage, list[Any]] = collections.defaultdict(list)
        for alike in by_type.values():
            own = self._without_foreign(alike)
            holders.update(zip(map(id, own), map(found.__getitem__, map(id, own)), strict=True))
            if own:
                self._sort(own, by_storage)
        for how, stored in by_storage.items():
            self._add(how, stored)

    def _without_foreign(self, alike: list[Any]) -> list[Any]:
        self._foreign.update(map(id, ownership.user_objects_among(alike)))
        if self._foreign.isdisjoint(map(id, alike)):
            return alike
        self._has_met_foreign = True
        return [obj for obj in alike if id(obj) not in self._foreign]

    def _sort(self, alike: list[Any], by_storage: dict[Storage, list[Any]]) -> None:
        kind = type(alike[0])
        if id(kind) not in self._storages:
            self._storages[id(kind)] = storages_of(kind)
            if id(kind) not in holders and self._storages[id(kind)]:
                by_storage[storage.ITS_CLASS].append(alike[0])
        if issubclass(kind, type):
            alike = [cls for cls in alike if _can_change(cls)]
        for how in self._storages[id(kind)]:
            by_storage[how] += alike

    def _add(self, how: Storage, objects: list[Any]) -> None:
        try:
            rows = how.rows(objects) if objects else ([], [])
        except Exception:  # One of them cannot be read. That must not fail the program's import.
            for obj in objects if objects[1:] else ():
                self._add(how, [obj])
        else:
            self._store(how, objects, *rows)

    def _store(self, how: Storage, objects: list[Any], keys: list[Row], values: list[Row]) -> None:
        start = 0
        while start < len(objects):
            group = self._group_with_room(how)
            end = min(len(objects), start + _GROUP_SIZE - len(group.objects))
            first = group.first_number + len(group.objects)
            group.objects += objects[start:end]
            group.keys += keys[start:end]
            group.values += values[start:end]
            group.forget_stamp()
            self._numbers.append(range(first, first + end - start))
            self._queue(how, keys[start:end], values[start:end], self._numbers[-1])
            start = end

    def _group_with_room(self, how: Storage) -> Group:
        key = (self._package, self._is_exact, how.name)
        if key not in _open_groups or len(_open_groups[key].objects) == _GROUP_SIZE:
            _open_groups[key] = Group(self._package, self._is_exact, how)
            _groups.append(_open_groups[key])
        return _open_groups[key]

    def _queue(
        self, how: Storage, keys: list[Row], rows: list[Row], numbers: Iterable[int]
    ) -> None:
        if type(how) is storage.DictEntries:
            for own_keys, row, number in zip(keys, rows, numbers, strict=True):
                if own_keys and type(own_keys[0]) is str:
                    self._extend(storage.BY_NAME, [row], [number])
                elif own_keys:
                    self._extend(storage.BY_PLACE, [row], [number])
                    self._extend(storage.NO_STEP, [own_keys], [number])
        elif how.leads_on:
            self._extend(how.rank, filter(None, rows), compress(numbers, rows))

    def _extend(self, rank: int, rows: Iterable[Row], numbers: Iterable[int]) -> None:
        self._pending[rank][0].extend(rows)
        self._pending[rank][1].extend(numbers)

    def mark_foreign(self) -> None:
        """After `from time import time` under a patch, the worker's import has the real one."""
        if not self._has_met_foreign:
            return
        ranges = filter(self._has_foreign, self._numbers)
        for entry in map(Entry, chain.from_iterable(ranges)):
            keys, values = entry.recorded
            if not self._foreign.isdisjoint(map(id, chain(keys, values))):
                entry.rewrite(keys, tuple(self._known(keys, values)))

    def _has_foreign(self, numbers: range) -> bool:
        group, start = _groups[numbers.start // _GROUP_SIZE], numbers.start % _GROUP_SIZE
        rows = group.values[start : start + len(numbers)]
        if type(group.storage) is storage.DictEntries:
            rows += group.keys[start : start + len(numbers)]
        return not self._foreign.isdisjoint(map(id, chain.from_iterable(rows)))

    def _known(self, keys: Row, values: Row) -> Iterator[object]:
        for key, value in itertools.zip_longest(keys, values):
            yield Unknown if id(key) in self._foreign or id(value) in self._foreign else value


def run_together(recorders: list[Recorder]) -> None:
    """Record everything, level by level, so that each object gets its shortest path."""
    first_new, is_alone = len(_groups), len(sys._current_frames()) == 1
    while ranks := [r for r in (one.next_rank() for one in recorders) if r is not None]:
        for recorder in recorders:
            recorder.take_steps(min(ranks))
    # Nothing has changed these meanwhile, so the first check need not read them all again.
    for group in _groups[first_new:] if is_alone and _groups[first_new + _MANY_GROUPS :] else ():
        if group.storage.can_change:
            group.take_stamp()
    for recorder in recorders:
        recorder.mark_foreign()


def _can_change(cls: type) -> bool:
    return bool(layout.class_field(cls, "__flags__") & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE)
