"""Records all that libraries hold when their imports end, and finds what has changed since.

The baseline is a list of `Entry`s: an object, one of its `Storage`s, and the keys and values that
it had there. An object's *holder* is the entry through which it was first found. Holders lead back
to a module, and so give the object a *path* of attributes and keys. For a module `lib` with
`options = {"dirs": []}`:

    entry  object          storage  keys, values                  holder  path
    0      lib.__dict__    GLOBALS  ("options",), (<the dict>,)   none    lib
    1      the dict        DICT     ("dirs",), (<the list>,)      0       lib.options
    2      the list        LIST     (), ()                        1       lib.options['dirs']

After `lib.options["dirs"].append("x")`, `suspects()` returns entry 2. The parent keeps a baseline
to find what to carry, and a reusable DataLoader worker to find what to undo. `recording` fills it
as imports end, and `matching` from a fresh import in another process. Entries are stored in the
columns of a `Group`, and known by number. Most loops use `map` and `compress`, for speed.
"""

from __future__ import annotations

import abc
import collections
import contextvars
import io
import itertools
import operator
import sys
import types
import weakref
from _bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from typing import Any

from .. import _state
from .._compat import layout, struct_access
from .._compat.yielding_lock import YieldingLock
from .._inspect import ownership
from .._inspect.names import full_name
from . import storage
from .storage import Edit, Row, Storage

# The ids of types whose instances a worker makes for itself, or gets by value. `SCALARS` has the
# ids of the types of numbers, strings and the like.
NEVER_RECORDED = layout.SCALARS.union(
    map(id, (types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, weakref.ref)),
    map(id, (types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType)),
    map(id, (types.WrapperDescriptorType, types.ClassMethodDescriptorType, *weakref.ProxyTypes)),
)
# Opaque objects get a path, but what they hold belongs to one process, or is an adapter's concern.
_OPAQUE_MODULES = {"_frozen_importlib", "_frozen_importlib_external", "zipimport", "typing"}
_OPAQUE_CLASSES = {"logging.Manager", "logging.PlaceHolder", "os._Environ", "inspect.Signature"}
_OPAQUE_CLASSES |= {"_abc._abc_data"}
_OPAQUE_TYPES: tuple[type, ...] = (
    *(types.ModuleType, types.GeneratorType, weakref.ref),
    *(types.GenericAlias, types.UnionType, BaseException, io.TextIOWrapper),
)
# The storage for each base class in C: by the class's id, or by name if it may not be imported.
_BY_BASE: dict[int, Storage] = {
    id(dict): storage.DICT,
    id(collections.defaultdict): storage.DICT,
    id(collections.OrderedDict): storage.ORDERED_DICT,
    id(list): storage.LIST,
    id(collections.deque): storage.DEQUE,
    id(set): storage.SET,
    id(frozenset): storage.FROZENSET,
    id(tuple): storage.TUPLE,
    id(types.CellType): storage.CELL,
    id(contextvars.ContextVar): storage.CONTEXT_VALUE,
    id(layout.THREAD_LOCAL): storage.THREAD_LOCAL,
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
# A group has one stamp (see `storage`), so one change has all of it read again. It is full at this
# many entries, or once its entries have this many values.
_GROUP_SIZE, _GROUP_VALUES = 256, 1024
_MANY_GROUPS = 100  # An import that adds more groups than this has them stamped at once.
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # `Py_TPFLAGS_IMMUTABLETYPE`, `Py_TPFLAGS_HEAPTYPE`.
NO_HOLDER = -1

lock = YieldingLock()
CLEARED = _state.Event()  # Fired to empty the baseline, and all that is derived from it.
_state.AT_EXIT.callbacks.append(CLEARED.fire)
# For the id of each recorded object, the number of its holder.
holders: dict[int, int] = _state.container({}, CLEARED)
# For the id of each recorded module's dict, the module's name.
module_names: dict[int, str] = _state.container({}, CLEARED)
# For the id of an object that a later import has taken out of its holder, its old key there.
former_keys: dict[int, object] = _state.container({}, CLEARED)
_groups: list[Group] = _state.container([], CLEARED)
# The group that is being filled, by package and the storage's name.
_open_groups: dict[tuple[str, str], Group] = _state.container({}, CLEARED)
# Objects in `holders` that no entry refers to. If freed, their ids would be reused.
kept_alive: list[object] = _state.container([], CLEARED)


def storages_of(instance: object) -> list[Storage]:
    """Return the ways in which an object, and the others of its class, store state."""
    cls = type(instance)
    if cls is types.FunctionType:
        return [storage.FUNCTION_ATTRIBUTES, storage.FUNCTION]
    if issubclass(cls, abc.ABCMeta):
        return [storage.CLASS, storage.CLASS_FIELDS, storage.VIRTUAL_SUBCLASSES]
    if issubclass(cls, type):
        return [storage.CLASS, storage.CLASS_FIELDS]
    module = layout.module_name_of(cls)
    if module in _OPAQUE_MODULES or full_name(cls) in _OPAQUE_CLASSES:
        return []
    if ownership.is_process_local(module) or issubclass(cls, _OPAQUE_TYPES):
        return []
    storages = _storages_of_native(layout.native_base(cls), instance)
    if not layout.is_native(cls):
        storages.append(storage.INSTANCE_CLASS)
    if layout.all_slots(cls):
        storages.append(storage.SLOTS)
    if layout.dict_descriptor(cls) is not None and storage.THREAD_LOCAL not in storages:
        # `obj.__dict__` is the quick way, unless a proxy's class has redefined its meaning.
        is_plain = layout.is_native(layout.defining_class(cls, "__getattribute__") or object)
        owner = layout.defining_class(cls, "__dict__") or object
        if is_plain and layout.class_dict(owner).get("__dict__") is layout.dict_descriptor(cls):
            storages.append(storage.ATTRIBUTES)
        elif not layout.is_native(cls):
            storages.append(storage.HIDDEN_ATTRIBUTES)
    return storages


def _storages_of_native(base: type, instance: object) -> list[Storage]:
    """Return the ways in which the instances of a class written in C store state."""
    known = _BY_BASE.get(id(base)) or _BY_NAME_OF_BASE.get(full_name(base))
    known = known or next((_BY_BASE[id(b)] for b in base.__mro__ if id(b) in _BY_BASE), None)
    if known is not None:
        return [known]
    if base is object or base is types.SimpleNamespace or id(base) in layout.SCALARS:
        return []
    is_standard = layout.module_name_of(base).partition(".")[0] in sys.stdlib_module_names
    if is_standard or is_value_type(base) or layout.defining_class(base, "__call__"):
        return [storage.PARTS]
    attributes = [storage.COMPILED_ATTRIBUTES] if storage.writable_descriptors(base) else []
    # pandas' BlockManager has a `__setstate__`, but only in order to read old pickles.
    has_setstate = layout.defining_class(base, "__setstate__")
    if has_setstate and not storage.is_pickled_without_state(instance):
        return [storage.PARTS, storage.PICKLED_STATE, *attributes]
    return [storage.COMPILED_PARTS, *attributes]


@layout.per_class
def is_value_type(cls: type) -> bool:
    """Whether instances are compared and hashed by value, as dtypes are, and so never change."""
    owner = layout.defining_class(cls, "__hash__") or object
    if cls is slice:  # It is hashed only from Python 3.12.
        return True
    return owner is not object and layout.class_dict(owner)["__hash__"] is not None


def belongs_to_tool(value: object) -> bool:
    """Whether a value is a hook of a shell, debugger or test runner, or is spawnsafe's own."""
    module = ownership.defining_module(value)
    return ownership.is_process_local(module) and value is not storage.Empty


class Unknown:
    """Stands in an entry for a value that a fresh import would not have, so it always differs."""


class Replaced:
    """Stands for an object that has been replaced. Paths still lead through the old one."""


class Unreadable:
    """Stands for contents whose reading has raised. It equals nothing, so it counts as a change."""

    def __init__(self, error: Exception) -> None:
        self.cause = f"Reading it raised {type(error).__name__}, so no change to it can be seen."


def read(how: Storage, objects: list[Any]) -> tuple[list[Row], list[Row]]:
    """Return `how.rows(objects)`, with an `Unreadable` as the row of each object that raises."""
    try:
        return how.rows(objects) if objects else ([], [])
    except Exception as error:
        if len(objects) == 1:
            return [(how.name,)], [(Unreadable(error),)]
    each = [read(how, [obj]) for obj in objects]
    return [keys for (keys,), _ in each], [values for _, (values,) in each]


class Group:
    """Entries of one package and one storage, which are checked together by one stamp."""

    def __init__(self, package: str, how: Storage) -> None:
        self.package = package
        self.storage = how
        self.first_number = len(_groups) * _GROUP_SIZE
        self.objects: list[Any] = []
        self.keys: list[Row] = []
        self.values: list[Row] = []
        self.value_count = 0  # As the entries were added.
        self.stamper: struct_access.Stamper | None = None  # None: compare every entry anew.
        self.has_replaced = False  # Whether any of the `objects` is a `Replaced`.
        self._stamp: object = None
        self._suspects: list[int] = []

    def take_stamp(self) -> None:
        try:
            self.stamper = self.storage.stamper(
                [self.objects[n] for n in self._kept()] if self.has_replaced else self.objects[:]
            )
            self._stamp = self.stamper()
        except Exception:  # `suspects` finds out which object is unreadable.
            self.stamper = None

    def has_unreadable(self) -> bool:
        return any(type(row[0]) is Unreadable for row in self.values if len(row) == 1)

    def _is_unchanged(self) -> bool:
        try:
            return self.stamper is not None and self.stamper() == self._stamp
        except Exception:  # As above.
            return False

    def suspects(self) -> list[int]:
        """Return the indexes of the entries that may differ from their objects."""
        if not self._is_unchanged():
            self.take_stamp()
            keys, values = self._present()
            differing = self._differing(keys, self.keys) + self._differing(values, self.values)
            self._suspects = sorted(set(differing))
        return self._suspects

    def _present(self) -> tuple[list[Row], list[Row]]:
        """Read the objects. For one that is `Replaced`, return what is recorded."""
        if not self.has_replaced:
            return read(self.storage, self.objects)
        keys, values = self.keys[:], self.values[:]
        for index in self._kept():
            (keys[index],), (values[index],) = read(self.storage, [self.objects[index]])
        return keys, values

    def _kept(self) -> list[int]:
        return [index for index, obj in enumerate(self.objects) if type(obj) is not Replaced]

    def _differing(self, rows: list[Row], recorded: list[Row]) -> list[int]:
        # Each reading makes new values, so compare with `==`, not `is`.
        if not self.storage.values_are_recorded:
            return list(compress(itertools.count(), map(operator.ne, rows, recorded)))
        if list(map(len, rows)) == list(map(len, recorded)) and all(
            map(operator.is_, chain.from_iterable(rows), chain.from_iterable(recorded))
        ):
            return []
        alike = map(storage.are_identical, rows, recorded)
        return list(compress(itertools.count(), map(operator.not_, alike)))


class Entry:
    """A view of one object's recorded contents in one storage."""

    __slots__ = ("group", "index", "number", "obj", "storage")

    def __init__(self, number: int) -> None:
        self.number = number
        self.group, self.index = _groups[number // _GROUP_SIZE], number % _GROUP_SIZE
        self.obj, self.storage = self.group.objects[self.index], self.group.storage

    @property
    def recorded(self) -> tuple[Row, Row]:
        """The keys and values in the baseline."""
        return self.group.keys[self.index], self.group.values[self.index]

    def present(self) -> tuple[Row, Row]:
        """Return the keys and values that the object has now."""
        (keys,), (values,) = read(self.storage, [self.obj])
        return keys, values

    def edit(self) -> Edit | None:
        """Return what turns the recorded contents into the present ones."""
        try:
            return self.storage.edit(self.obj, *self.recorded)
        except Exception as error:
            return Edit([(self.storage.name, Unreadable(error))], [])

    def replace_object(self, stand_in: Replaced) -> None:
        """Keep this entry only for the paths that lead through it."""
        self.group.objects[self.index] = stand_in
        self.group.has_replaced, self.group.stamper = True, None

    def rewrite(self, keys: Row, values: Row) -> None:
        """Replace the recorded contents."""
        old_keys, old_values = self.recorded
        dropped = set(map(id, old_values)).difference(map(id, values))
        for key, value in zip(old_keys, old_values, strict=False):
            if id(value) in dropped and holders.get(id(value)) == self.number:
                former_keys[id(value)] = key
        kept_alive.extend(old for old in old_values if id(old) in dropped and id(old) in holders)
        self.group.keys[self.index], self.group.values[self.index] = keys, values
        self.group.stamper = None


def holder_of(obj: object) -> Entry | None:
    """Return the entry through which a recorded object was found. A module's dict has none."""
    number = holders.get(id(obj), NO_HOLDER)
    return None if number == NO_HOLDER else Entry(number)


def groups(packages: Iterable[str] | None = None) -> list[Group]:
    """Return the groups of some packages, or of all."""
    wanted = None if packages is None else set(packages)
    return [group for group in _groups if wanted is None or group.package in wanted]


def suspects(packages: Iterable[str] | None = None) -> list[Entry]:
    """Return the entries that may differ from their objects. `Entry.edit` says whether they do."""
    with lock, layout.caching_per_class():
        mutable = (group for group in groups(packages) if group.storage.can_change)
        return [Entry(g.first_number + index) for g in mutable for index in g.suspects()]


def size(packages: Iterable[str] | None = None) -> int:
    """Return the number of entries, which is what a call of `suspects` costs."""
    return sum(len(group.objects) for group in groups(packages))


def leave_out(objects: Iterable[object]) -> None:
    """Keep some objects from being recorded, by listing them in `holders` with no holder."""
    for obj in objects:
        if id(obj) not in holders:
            holders[id(obj)] = NO_HOLDER
            kept_alive.append(obj)


def store(
    package: str, how: Storage, objects: list[Any], keys: list[Row], values: list[Row]
) -> Iterator[tuple[slice, range]]:
    """Add entries. Yield each run of them that has gone in one group, with its numbers."""
    start, totals = 0, [0, *itertools.accumulate(map(len, values))]
    while start < len(objects):
        group = _open_groups.get((package, how.name))
        if not group or len(group.objects) == _GROUP_SIZE or group.value_count >= _GROUP_VALUES:
            group = _open_groups[package, how.name] = Group(package, how)
            _groups.append(group)
        filled_at = bisect_left(totals, totals[start] + _GROUP_VALUES - group.value_count)
        end = min(len(objects), filled_at, start + _GROUP_SIZE - len(group.objects))
        group.value_count += totals[end] - totals[start]
        first = group.first_number + len(group.objects)
        group.objects += objects[start:end]
        group.keys += keys[start:end]
        group.values += values[start:end]
        group.stamper = None
        yield slice(start, end), range(first, first + end - start)
        start = end


class Recorder:
    """Records, breadth first, all that some roots in one package reach. `run_together` drives it.

    *Foreign* objects are those that a fresh import would not find: the user's, and those whose ids
    are in `foreign`. They are not recorded.
    """

    def __init__(self, package: str, foreign: Iterable[int]) -> None:
        self._package = package
        self._foreign = set(foreign)
        self._has_met_foreign = False
        self._numbers: list[range] = []  # Of the entries that this recorder has written.
        self._storages: dict[int, list[Storage]] = {}  # By the id of a class.
        # By `storage.RANKS`: the rows still to be recorded, and the number of each row's entry.
        self._pending: list[tuple[list[Row], list[int]]] = [([], []) for _ in storage.RANKS]

    def add_modules(self, namespaces: dict[str, dict[str, Any]]) -> None:
        """Take as roots the globals of some modules, by name."""
        for name, namespace in namespaces.items():
            module_names[id(namespace)] = name
            holders[id(namespace)] = NO_HOLDER
        self._add(storage.GLOBALS, list(namespaces.values()))

    def add_logger(self, namespace: dict[str, Any], name: str, logger: object) -> None:
        """Take as a root a logger that a module has made, and may not have kept in a global."""
        self._store(storage.LOGGERS, [namespace], [(name,)], [(logger,)])

    def add_rewritten(self, entry: Entry) -> None:
        """Take as roots the contents of an entry that has been rewritten."""
        keys, values = entry.recorded
        self._queue(entry.storage, [keys], [values], range(entry.number, entry.number + 1))

    def pending_ranks(self) -> list[int]:
        return [rank for rank, (rows, _) in enumerate(self._pending) if rows]

    def take_steps(self, rank: int) -> None:
        """Record one more level: the new objects in the pending rows of a rank."""
        rows, numbers = self._pending[rank]
        self._pending[rank] = ([], [])
        found: dict[int, int] = {}  # As `holders`.
        by_type: dict[int, list[Any]] = collections.defaultdict(list)
        # One pass in Python beats several in C here, since most of the time goes in cache misses.
        for row, number in zip(rows, numbers, strict=True):
            for part in row:
                if part is None or type(part) is str or (kind := id(type(part))) in NEVER_RECORDED:
                    continue
                if (key := id(part)) not in holders and key not in found:
                    found[key] = number
                    by_type[kind].append(part)
        for instances in by_type.values():
            users = ownership.user_objects_among(instances)
            self._foreign.update(map(id, itertools.filterfalse(_is_generated_method, users)))
        if foreign := found.keys() & self._foreign:
            self._has_met_foreign = True
            found = {key: number for key, number in found.items() if key not in foreign}
            for instances in by_type.values():
                instances[:] = [obj for obj in instances if id(obj) not in foreign]
        holders.update(found)
        by_storage: dict[Storage, list[Any]] = collections.defaultdict(list)
        for instances in filter(None, by_type.values()):
            self._sort_into(by_storage, instances)
        for how, stored in by_storage.items():
            self._add(how, stored)

    def _sort_into(self, by_storage: dict[Storage, list[Any]], instances: list[Any]) -> None:
        """List some instances of one class under each storage that they have."""
        kind = type(instances[0])
        if id(kind) not in self._storages:
            self._storages[id(kind)] = storages_of(instances[0])
            if id(kind) not in holders and self._storages[id(kind)]:
                by_storage[storage.TYPE].append(instances[0])
        if issubclass(kind, type):
            instances = list(filter(is_mutable_class, instances))
        for how in self._storages[id(kind)]:
            by_storage[how] += instances

    def _add(self, how: Storage, objects: list[Any]) -> None:
        self._store(how, objects, *read(how, objects))

    def _store(self, how: Storage, objects: list[Any], keys: list[Row], values: list[Row]) -> None:
        for part, numbers in store(self._package, how, objects, keys, values):
            self._queue(how, keys[part], values[part], numbers)

    def _queue(self, how: Storage, keys: list[Row], values: list[Row], numbers: range) -> None:
        """Make the contents of some entries pending, each at the rank of the step to it."""
        self._numbers.append(numbers)
        if type(how) is storage.DictItems:
            for key_row, value_row, number in zip(keys, values, numbers, strict=True):
                if key_row and type(key_row[0]) is str:
                    self._extend(storage.BY_NAME, [value_row], [number])
                elif key_row:  # Other keys are less sure to be found, and are recorded too.
                    self._extend(storage.BY_POSITION, [value_row], [number])
                    self._extend(storage.NO_STEP, [key_row], [number])
        elif how.values_are_recorded:
            self._extend(how.rank, filter(None, values), compress(numbers, values))

    def _extend(self, rank: int, rows: Iterable[Row], numbers: Iterable[int]) -> None:
        self._pending[rank][0].extend(rows)
        self._pending[rank][1].extend(numbers)

    def mark_foreign(self) -> None:
        """Record `Unknown` in place of each foreign value, which thereby counts as a change.

        If the program has patched `time.time`, a library's `from time import time` gets the patch.
        The worker's import gets the real function, so the library's global must be carried.
        """
        if not self._has_met_foreign:
            return
        ranges = filter(self._has_foreign, self._numbers)
        for entry in map(Entry, chain.from_iterable(ranges)):
            keys, values = entry.recorded
            if not self._foreign.isdisjoint(map(id, chain(keys, values))):
                marked = (
                    Unknown if id(key) in self._foreign or id(value) in self._foreign else value
                    for key, value in itertools.zip_longest(keys, values)
                )
                entry.rewrite(keys, tuple(marked))

    def _has_foreign(self, numbers: range) -> bool:
        group, start = _groups[numbers.start // _GROUP_SIZE], numbers.start % _GROUP_SIZE
        rows = group.values[start : start + len(numbers)]
        if type(group.storage) is storage.DictItems:
            rows += group.keys[start : start + len(numbers)]
        return not self._foreign.isdisjoint(map(id, chain.from_iterable(rows)))


def run_together(recorders: list[Recorder]) -> None:
    """Record level by level, surest steps first, so that each object gets its best path."""
    first_new, was_alone = len(_groups), is_only_thread()
    while ranks := [rank for recorder in recorders for rank in recorder.pending_ranks()]:
        for recorder in recorders:
            recorder.take_steps(min(ranks))
    if was_alone and len(_groups) > first_new + _MANY_GROUPS:
        take_stamps(_groups[first_new:])
    for recorder in recorders:
        recorder.mark_foreign()


def is_only_thread() -> bool:
    return len(sys._current_frames().keys() - {_state.timer_thread.value}) == 1


def take_stamps(new: list[Group]) -> None:
    """Spare the first check from reading groups again that no other thread can have changed."""
    for group in new:
        if group.storage.can_change and not group.has_unreadable():
            group.take_stamp()


def _is_generated_method(obj: object) -> bool:
    """Whether namedtuple, or SciPy's variant, has made a function. It then belongs to its class."""
    name = obj.__globals__.get("__name__") if type(obj) is types.FunctionType else None
    return str(name).startswith("namedtuple_") and name not in sys.modules


def is_mutable_class(cls: type) -> bool:
    return bool(layout.class_field(cls, "__flags__") & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE)
