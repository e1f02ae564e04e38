"""The ways in which Python objects store other objects: attributes, items, slots and cells.

Each `Storage` reads many objects at once, in C where it can: torch alone has 150,000.
"""

from __future__ import annotations

import abc
import binascii
import collections
import contextlib
import contextvars
import functools
import gc
import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from .._compat import layout, struct_access
from .._compat.interpreter import no_warnings
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple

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

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        """Return what gives a stamp of the objects' contents."""
        return lambda: struct_access.addresses_in(gc.get_referents(*objects))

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

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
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
        return self._base is dict and struct_access.dicts_have_versions()

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        tables = list(map(self.table, objects))
        if self._has_versions():
            versions = struct_access.word_reader(tables, [struct_access.VERSION_OFFSET])
            return lambda: (versions(), len(tables))  # The closure keeps the tables alive.

        def contents() -> object:
            views = [*map(self._base.keys, filled := [*filter(dict.__len__, tables)])]
            views += map(self._base.values, filled)
            held = list(itertools.chain.from_iterable(views))
            return struct_access.addresses_in(held), list(map(dict.__len__, tables))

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
        return struct_access.VERSIONS_COVER_INSTANCES and super()._has_versions()

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        contents = super().stamper(objects)
        return lambda: (contents(), struct_access.addresses_in(list(map(self.table, objects))))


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
        return [
            struct_access.offset_of(self._sample, getattr(self._sample, name)) for name in names
        ]

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return struct_access.word_reader(objects, self._offsets)

    def write(self, obj: Any, edit: Edit) -> None:
        for name, value in edit.assigned:
            _assign(self._descriptors[name], obj, value)


class InstanceClass(Storage):
    """An instance's class, which a lazy object replaces on its first use."""

    can_change = True
    leads_on = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        return [self._keys] * len(objects), list(zip(map(type, objects), strict=True))

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return struct_access.word_reader(objects, [object.__basicsize__ - layout.WORD])

    def write(self, obj: Any, edit: Edit) -> None:
        layout.class_dict(object)["__class__"].__set__(obj, edit.assigned[0][1])


class ContextValue(Storage):
    """A context variable's value in the present context, or else its default."""

    can_change = True

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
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

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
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


# SECTION: State that an object keeps in C, but lets Python read: buffers, caches, generators, options.


_DEEPEST = 6


class CopiedState(Storage):
    """The record holds only a `summary`. If that changes, `export` gives what `restore` needs."""

    can_change = True
    leads_on = False

    def __init__(
        self,
        name: str,
        summary: Callable[[Any], object],
        export: Callable[[Any], object],
        restore: Callable[[Any, Any], object],
    ) -> None:
        super().__init__(name, lambda obj: [_unless_failing(summary, obj)], (name,))
        self.form = ""
        self._export = export
        self._restore = restore

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return lambda: self.rows(objects)[1]

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        if self.rows([obj])[1] == [values]:
            return None
        return Edit([(self.name, _unless_failing(self._export, obj))], [])

    def write(self, obj: Any, edit: Edit) -> None:
        ((_, state),) = edit.assigned
        if state is Empty:
            raise ValueError(f"its {self.name} cannot be read")
        self._restore(obj, state)


def _unless_failing(read: Callable[[Any], object], obj: object) -> object:
    try:
        return read(obj)
    except Exception:  # Compiled code may refuse in any way.
        return Empty


def _checksum(obj: Any) -> object:
    with memoryview(obj) as view:
        return view.shape, binascii.crc32(view if view.c_contiguous else view.tobytes())


def _export_buffer(obj: Any) -> object:
    return obj.copy() if hasattr(obj, "copy") else obj[:]


def _restore_buffer(obj: Any, contents: Any) -> None:
    obj[... if hasattr(obj, "ndim") else slice(None)] = contents


def _restore_tensor(tensor: Any, contents: Any) -> None:
    if tensor.shape == contents.shape:
        tensor.data.copy_(contents)
    else:
        tensor.data = contents


def _summarise(state: Any, depth: int = 0) -> object:
    if id(type(state)) in SCALARS:
        return repr(state)
    if depth < _DEEPEST and type(state) in (tuple, list, dict):
        parts = itertools.chain(*state.items()) if type(state) is dict else state
        return [_summarise(part, depth + 1) for part in parts]
    checksum = _unless_failing(_checksum, state)
    return type(state).__name__ if checksum is Empty else checksum


def _pickled_state(obj: Any) -> object:
    with no_warnings():
        return obj.__reduce_ex__(2)[2]


def _random_state(generator: Any) -> object:
    return vars(layout.native_base(type(generator)))["getstate"](generator)


def _restore_random(generator: Any, state: object) -> None:
    vars(layout.native_base(type(generator)))["setstate"](generator, state)


def _advance(counter: Any, wanted: str) -> None:
    (start, *step), (end, *_) = (
        map(int, text[6:-1].split(",")) for text in (repr(counter), wanted)
    )
    distance = (end - start) // (step[0] if step else 1)
    next(itertools.islice(counter, distance, distance), None)


def _export_cache(cache: Any) -> object:
    return list(map(tuple, struct_access.cache_contents(cache)[1]))


BUFFER = CopiedState("contents", _checksum, _export_buffer, _restore_buffer)
TENSOR = CopiedState(
    "values", lambda t: (t._version, t.data_ptr()), lambda t: t.detach(), _restore_tensor
)
# A hit counts as a change, since the caller may have altered the result that it was given.
CACHE = CopiedState(
    "entries", lambda c: tuple(c.cache_info()), _export_cache, struct_access.refill_cache
)
RANDOM = CopiedState("stream", lambda g: hash(_random_state(g)), _random_state, _restore_random)
COUNTER = CopiedState("count", repr, repr, _advance)
PICKLED_STATE = CopiedState(
    "state",
    lambda obj: _summarise(_pickled_state(obj)),
    _pickled_state,
    lambda obj, state: obj.__setstate__(state),
)


class CompiledParts(Storage):
    """The Python objects that a compiled one holds. A change in them can be seen, but not made."""

    can_change = True

    def __init__(self) -> None:
        super().__init__("compiled parts", _held_by)
        self.form = ".<part {}>"

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        is_same = len(values) == len(new_values) and all(map(_is_as_good, values, new_values))
        return None if is_same else Edit([(self.name, Empty)], [])

    def write(self, obj: Any, edit: Edit) -> None:
        raise ValueError("it is compiled, and has no way to set its parts")


def _is_as_good(old: object, new: object) -> bool:
    """A compiled part that was None is one that is made on first use, as lxml's contexts are."""
    is_compiled = layout.is_native(type(new)) and type(new).__module__ != "builtins"
    return is_same(old, new) or (old is None and is_compiled)


def _held_by(obj: object) -> list[object]:
    """Its `__dict__`, which may be made at any time, is a storage of its own."""
    descriptor = layout.dict_descriptor(type(obj))
    if descriptor is None and not layout.all_slots(type(obj)):
        return gc.get_referents(obj)
    own = [] if descriptor is None else [descriptor.__get__(obj)]
    own += (
        part
        for slot in layout.all_slots(type(obj))
        for part in [_unless_failing(slot.__get__, obj)]
    )
    return [part for part in gc.get_referents(obj) if id(part) not in map(id, own)]


class CompiledAttributes(Storage):
    """Those that hold plain values, as in `h5py.get_config().track_order`."""

    can_change = True
    leads_on = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        pairs = [dict(plain_attributes(obj)) for obj in objects]
        return list(map(tuple, pairs)), [tuple(one.values()) for one in pairs]

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return lambda: self.rows(objects)

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        edit = super().edit(obj, keys, values)
        return Edit(edit.assigned, []) if edit and edit.assigned else None

    def write(self, obj: Any, edit: Edit) -> None:
        for name, value in edit.assigned:
            descriptors_of(layout.native_base(type(obj)))[name].__set__(obj, value)


@functools.cache
def descriptors_of(base: type) -> dict[str, Any]:
    """Return the public attributes of a compiled class that can be assigned."""
    return {
        name: value
        for ancestor in reversed(layout.class_field(base, "__mro__"))
        for name, value in layout.class_dict(ancestor).items()
        if not name.startswith("_")
        and type(value) in (GetSetDescriptorType, MemberDescriptorType, property)
        and struct_access.is_writable(value)
    }


def plain_attributes(obj: object) -> list[tuple[str, object]]:
    """Return those of them whose values are numbers or strings."""
    found = []
    for name, descriptor in descriptors_of(layout.native_base(type(obj))).items():
        with contextlib.suppress(Exception), no_warnings():
            value = descriptor.__get__(obj)
            if id(type(value)) in SCALARS:
                found.append((name, value))
    return found


COMPILED_ATTRIBUTES = CompiledAttributes("compiled attributes", tuple, ("",))
COMPILED_PARTS = CompiledParts()
