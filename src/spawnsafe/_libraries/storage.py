"""Reads, compares and writes what an object holds: its attributes, items, slots, cells or C state.

`baseline` reads through this module, and workers write through it. A `Storage` is one way of
holding things. It reads an object as two *rows*, keys and values, and reads many objects at once,
since torch alone has 150,000. (`map` keeps those loops in C.)

    DICT.rows([{"a": 1}, {}])  ==  ([("a",), ()], [(1,), ()])
    LIST.rows([[7, 8]])        ==  ([()], [(7, 8)])             # A sequence has no keys.

A *stamp* is a cheap fingerprint of many objects, such as their dicts' version tags or the
addresses of their items. While `stamp = DICT.stamper(objects)` returns equal values from `stamp()`,
none of the objects has changed, and their rows need not be read again.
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
from .._compat.layout import identity as identity
from .._compat.records import NamedTuple
from .._inspect.names import full_name, name_of

Row = tuple[Any, ...]  # The keys, or the values, of one object.

# A *step* goes from an object to one of its values, and a *path* is a series of steps from a
# module. A step's rank says how surely it leads to the same object in another process, surest
# first. No step leads to a member of a set, or to a key of a dict.
BY_NAME, BY_POSITION, NO_STEP = RANKS = range(3)
_ATTRIBUTE, _INDEX, _PART = ".{}", "[{}]", ".<part {}>"
_SUMMARY_DEPTH = 6  # Levels of containers. Below that, `summarise` notes only their types.

REGISTRY: dict[str, Storage] = {}  # By name, which is how a path refers to a storage.


class Empty:
    """Stands for a value that is missing or unreadable, such as that of an empty slot or cell."""


class AllKeys:
    """Stands for a dict's keys that cannot be named. To delete it is to empty the dict."""


class Edit(NamedTuple):
    """What turns one object's earlier contents into its present ones."""

    assigned: list[tuple[Any, Any]]
    deleted: list[Any]
    items: list[Any] | None = None  # All of a list, set or deque.


class Storage:
    """The base class. Used directly for immutable objects that hold others, such as tuples."""

    can_change = False
    values_are_recorded = True  # Whether the values are objects for the baseline to record in turn.

    def __init__(
        self,
        name: str,
        read: Callable[[Any], Iterable[Any]] = tuple,
        keys: Row = (),
        *,
        form: str = _ATTRIBUTE,
        rank: int = BY_NAME,
    ) -> None:
        """`read(obj)` gives an object's values, and `keys` are the same for every object."""
        self.name = name
        self.form = form  # The format string that writes a step of a path, given its key.
        self.is_attribute = form == _ATTRIBUTE  # Whether the keys are names of attributes.
        self.rank = rank
        self._read = read
        self._keys = keys
        REGISTRY[name] = self

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        """Return each object's keys, and each object's values."""
        return [self._keys] * len(objects), list(map(tuple, map(self._read, objects)))

    def contents(self, obj: Any) -> tuple[Row, Row]:
        """Return the keys and the values of a single object."""
        (keys,), (values,) = self.rows([obj])
        return keys, values

    def get(self, obj: Any, key: Any) -> Any:
        """Return the value under a key or at an index, which is one step of a path."""
        keys, values = self.contents(obj)
        return values[keys.index(key) if keys else key]

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        """Return a function that gives the objects' stamp."""
        return lambda: struct_access.addresses_in(gc.get_referents(*objects))

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        """Return how an object differs from its earlier keys and values, or None if it does not."""
        return self.edit_between(keys, values, *self.contents(obj))

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        if (
            _extends(new_keys, keys)
            and len(keys) == len(values)
            and len(new_keys) == len(new_values)
        ):
            # The usual case is quick: a few values of many were replaced, or some were added.
            others = itertools.compress(itertools.count(), map(operator.is_not, values, new_values))
            changed = [n for n in others if not _is_same(values[n], new_values[n])]
            changed += range(len(keys), len(new_keys))
            return Edit([(new_keys[n], new_values[n]) for n in changed], []) if changed else None
        before = dict(zip(map(identity, keys), zip(keys, values, strict=False), strict=False))
        assigned = []
        for key, value in zip(new_keys, new_values, strict=False):
            old = before.pop(identity(key), None)
            if old is None or not _is_same(old[1], value):
                assigned.append((key, value))
        deleted = [key for key, _ in before.values()]
        return Edit(assigned, deleted) if assigned or deleted else None

    def write(self, obj: Any, edit: Edit) -> None:
        """Make an edit, without running the object's `__setattr__` or `__setitem__`."""
        raise NotImplementedError


def _is_same(old: Any, new: Any) -> bool:
    """Whether two values are one object, or equal numbers or strings."""
    return old is new or (type(old) is type(new) and id(type(old)) in SCALARS and old == new)


def _extends(row: Row, start: Row) -> bool:
    """Whether a row begins with the very objects of another."""
    return len(row) >= len(start) and all(map(operator.is_, row, start))


def are_identical(row: Row, other: Row) -> bool:
    """Whether two rows hold the very same objects."""
    return len(row) == len(other) and all(map(operator.is_, row, other))


class Items(Storage):
    """The items of a list, deque or set. An edit replaces them all."""

    can_change = True

    def __init__(self, base: Any, rank: int = BY_POSITION) -> None:
        super().__init__(base.__name__, base.__iter__, form=_INDEX, rank=rank)
        self._base = base

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        addresses = super().stamper(objects)
        return lambda: (addresses(), list(map(self._base.__len__, objects)))

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        if self._base is set and set(map(id, values)) == set(map(id, new_values)):
            return None
        return None if are_identical(values, new_values) else Edit([], [], list(new_values))

    def write(self, obj: Any, edit: Edit) -> None:
        self._base.clear(obj)
        (set.update if self._base is set else self._base.extend)(obj, edit.items or ())


class Table(Storage):
    """What an object keeps in a dict, which `table(obj)` returns."""

    can_change = True

    def __init__(
        self, name: str, table: Callable[[Any], Any], base: Any = dict, form: str = _ATTRIBUTE
    ) -> None:
        super().__init__(name, form=form)
        self._table = table
        self._base = base

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        tables, base = list(map(self._table, objects)), self._base
        size = dict.__len__  # Most functions' dicts are empty, and need no views.
        return (
            [tuple(base.keys(table)) if size(table) else () for table in tables],
            [tuple(base.values(table)) if size(table) else () for table in tables],
        )

    def get(self, obj: Any, key: Any) -> Any:
        return dict.get(self._table(obj), key, Empty)

    def _has_versions(self) -> bool:
        return self._base is dict and struct_access.dicts_have_versions()

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        tables = list(map(self._table, objects))
        if self._has_versions():
            versions = struct_access.word_reader(tables, [struct_access.VERSION_OFFSET])
            return lambda: (versions(), len(tables))  # The closure keeps the tables alive.

        def stamp() -> object:
            filled = list(filter(dict.__len__, tables))
            views = [*map(self._base.keys, filled), *map(self._base.values, filled)]
            parts = list(itertools.chain.from_iterable(views))
            return struct_access.addresses_in(parts), list(map(dict.__len__, tables))

        return stamp

    def write(self, obj: Any, edit: Edit) -> None:
        table = self._table(obj)
        for key in edit.deleted:
            if key is AllKeys:
                self._base.clear(table)
            elif dict.__contains__(table, key):
                self._base.__delitem__(table, key)
        for key, value in edit.assigned:
            self._base.__setitem__(table, key, value)


class DictItems(Table):
    """The items of a dict itself, whose order is part of its state."""

    def __init__(self, base: Any) -> None:
        super().__init__(base.__name__, lambda table: table, base, "[{!r}]")

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        if any(map(operator.is_, keys, itertools.repeat(AllKeys))):
            return Edit(list(zip(new_keys, new_values, strict=False)), [AllKeys])
        if _extends(new_keys, keys):
            return super().edit_between(keys, values, new_keys, new_values)
        edit = super().edit_between(keys, values, new_keys, new_values) or Edit([], [])
        # Plain assignments would leave the surviving keys in their old order, and append the new
        # ones. From the first key that belongs elsewhere, all are deleted and assigned again.
        order = list(map(identity, new_keys))
        present = set(order)
        expected = dict.fromkeys([*filter(present.__contains__, map(identity, keys)), *order])
        moved = itertools.compress(itertools.count(), map(operator.ne, order, expected))
        first = next(moved, len(order))
        tail = set(order[first:])
        assigned = [pair for pair in edit.assigned if identity(pair[0]) not in tail]
        assigned += zip(new_keys[first:], new_values[first:], strict=False)
        deleted = [*edit.deleted, *new_keys[first:]]
        return Edit(assigned, deleted) if assigned or deleted else None


class _InstanceAttributes(Table):
    """An instance's `__dict__`."""

    def _has_versions(self) -> bool:
        return struct_access.VERSIONS_COVER_INSTANCES and super()._has_versions()

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        # An instance can be given another `__dict__`, and a thread-local has one for each thread.
        contents = super().stamper(objects)
        return lambda: (contents(), struct_access.addresses_in(list(map(self._table, objects))))


class _ClassAttributes(Table):
    """A class's dict. CPython caches lookups in classes, so it must not be written directly."""

    def write(self, obj: Any, edit: Edit) -> None:
        for key in layout.class_dict(obj).keys() & edit.deleted:
            layout.delete_class_attribute(obj, key)
        for key, value in edit.assigned:
            if key == "__abstractmethods__":  # Only its descriptor sets the flag in the class.
                vars(type)[key].__set__(obj, value)
            else:
                layout.set_class_attribute(obj, key, value)


class _Slots(Storage):
    can_change = True

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        keys: list[Row] = []
        values: list[Row] = []
        for _, run in itertools.groupby(objects, lambda obj: id(type(obj))):
            instances = list(run)
            slots = layout.all_slots(type(instances[0]))
            keys += [tuple(slot.__name__ for slot in slots)] * len(instances)
            values += zip(*(_column(slot, instances) for slot in slots), strict=True)
        return keys, values

    def write(self, obj: Any, edit: Edit) -> None:
        slots = layout.slots_by_name(type(obj))
        for name, value in edit.assigned:
            _assign(slots[name], obj, value)


def _column(descriptor: Any, objects: list[Any]) -> list[Any]:
    """Return a descriptor's value in each object."""
    try:
        return list(map(descriptor.__get__, objects))
    except (AttributeError, ValueError):  # A slot, or a cell, is empty.
        return [_read_or_empty(descriptor.__get__, obj) for obj in objects]


def _assign(descriptor: Any, obj: object, value: object) -> None:
    if value is not Empty:
        descriptor.__set__(obj, value)
    else:
        with contextlib.suppress(AttributeError):
            descriptor.__delete__(obj)


class _Fields(Storage):
    """Fields in the C struct of a function or a cell.

    Their offsets are found by searching `sample`, in which each field must have a distinct value.
    """

    can_change = True

    def __init__(self, sample: object, *names: str) -> None:
        super().__init__(type(sample).__name__, keys=names)
        self._sample = sample
        self._descriptors = {name: vars(type(sample))[name] for name in names}

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        columns = (_column(descriptor, objects) for descriptor in self._descriptors.values())
        return [self._keys] * len(objects), list(zip(*columns, strict=True))

    @functools.cached_property
    def _offsets(self) -> list[int]:
        writable = (getattr(self._sample, name) for name in self._keys if name != "__closure__")
        return [struct_access.offset_of(self._sample, value) for value in writable]

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return struct_access.word_reader(objects, self._offsets)

    def write(self, obj: Any, edit: Edit) -> None:
        for name, value in edit.assigned:
            _assign(self._descriptors[name], obj, value)


def _sample_function(first: object = 0, *, second: object = 0) -> None:
    """Has both `__defaults__` and `__kwdefaults__`."""


class _InstanceClass(Storage):
    """An instance's `__class__`, which a lazy object replaces on its first use."""

    can_change = True
    values_are_recorded = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        return [self._keys] * len(objects), list(zip(map(type, objects), strict=True))

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        # `ob_type` is the last word of a `PyObject`.
        return struct_access.word_reader(objects, [object.__basicsize__ - layout.WORD])

    def write(self, obj: Any, edit: Edit) -> None:
        layout.set_class(obj, edit.assigned[0][1])


class _ContextValue(Storage):
    """A context variable's value in the present context, or else its default."""

    can_change = True

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return object  # Each `object()` is a new stamp, so the values are always read.

    def write(self, obj: Any, edit: Edit) -> None:
        ((_, value),) = edit.assigned
        if value is not Empty:
            obj.set(value)


def _context_value(variable: contextvars.ContextVar[Any]) -> Row:
    return (_read_or_empty(contextvars.ContextVar.get, variable),)


class VirtualSubclasses(Storage):
    """The classes that were given to an ABC's `register`. They are keys, whose values are True."""

    can_change = True
    values_are_recorded = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        # The interpreter has them in a set, whose order differs from one process to the next.
        keys = [row and tuple(sorted(row, key=full_name)) for row in super().rows(objects)[1]]
        return keys, [(True,) * len(row) for row in keys]

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return abc.get_cache_token  # Each registration with any ABC increments the token.

    def write(self, obj: Any, edit: Edit) -> None:
        kept = (cls for cls in self._read(obj) if id(cls) not in map(id, edit.deleted))
        wanted = [*kept, *(cls for cls, _ in edit.assigned)]
        if edit.deleted:
            layout.forget_virtual_subclasses(obj)
        for cls in wanted:
            layout.register_virtual_subclass(obj, cls)


class _Loggers(Storage):
    """The loggers that a module's import has made. A step finds one by its name alone."""

    def get(self, obj: Any, key: Any) -> Any:
        return sys.modules["logging"].getLogger(key)


class CopiedState(Storage):
    """State that an object keeps in C but lets Python copy, such as a buffer's contents.

    The row holds only `summary(obj)`. If that changes, the edit holds `export(obj)`, which a worker
    gives to `restore(obj, state)`.
    """

    can_change = True
    values_are_recorded = False

    def __init__(
        self,
        name: str,
        summary: Callable[[Any], object],
        export: Callable[[Any], object],
        restore: Callable[[Any, Any], object],
    ) -> None:
        super().__init__(name, lambda obj: [_read_or_empty(summary, obj)], (name,), form="")
        self._export = export
        self._restore = restore

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return lambda: self.rows(objects)[1]

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        if self.contents(obj)[1] == values:
            return None
        return Edit([(self.name, _read_or_empty(self._export, obj))], [])

    def write(self, obj: Any, edit: Edit) -> None:
        ((_, state),) = edit.assigned
        if state is Empty:
            raise ValueError(f"its {self.name} cannot be read")
        self._restore(obj, state)


class _ClassFields(CopiedState):
    """A class's name and bases, which are not in its dict, as in `User.__bases__ += (Mixin,)`."""

    def __init__(self) -> None:
        super().__init__("name and bases", self._summary, self._fields, self._set_fields)
        self._name, self._bases = (vars(type)[field] for field in ("__name__", "__bases__"))

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return lambda: [list(map(field.__get__, objects)) for field in (self._name, self._bases)]

    def _summary(self, cls: type) -> object:
        """A base is known by its package: libraries often move a class to a public module."""
        bases = map(name_of, self._bases.__get__(cls))
        return self._name.__get__(cls), [(module.partition(".")[0], name) for module, name in bases]

    def _fields(self, cls: type) -> object:
        return self._name.__get__(cls), self._bases.__get__(cls)

    def _set_fields(self, cls: type, fields: tuple[str, Row]) -> None:
        name, bases = fields
        self._name.__set__(cls, name)
        if not are_identical(self._bases.__get__(cls), bases):
            self._bases.__set__(cls, bases)


def _read_or_empty(read: Callable[[Any], object], obj: object) -> object:
    try:
        return read(obj)
    except Exception:  # Compiled code may refuse in any way.
        return Empty


def checksum(obj: Any) -> object:
    """Summarise a buffer. One that shows a file is not read: a worker's shows the same file."""
    with memoryview(obj) as view:
        owner = obj
        while type(owner) is memoryview or _is_array(owner):  # A dtype's `base` is itself.
            owner = owner.obj if type(owner) is memoryview else owner.base
        if layout.module_name_of(type(owner)) == "mmap":
            origin = struct_access.mmap_origin(owner)
            if origin.file is not None and origin.access in ("ACCESS_READ", "ACCESS_WRITE"):
                return view.shape
        return view.shape, binascii.crc32(view if view.c_contiguous else view.tobytes())


def _export_buffer(obj: Any) -> object:
    return obj.copy() if hasattr(obj, "copy") else obj[:]  # `array.array` has no `copy`.


def _restore_buffer(obj: Any, contents: Any) -> None:
    obj[... if hasattr(obj, "ndim") else slice(None)] = contents


def _restore_tensor(tensor: Any, contents: Any) -> None:
    if tensor.shape == contents.shape:
        tensor.data.copy_(contents)
    else:
        tensor.data = contents


def summarise(state: Any, depth: int = 0) -> object:
    """Return plain data for `==` to compare, since `==` fails on a state with arrays or NaN."""
    if id(type(state)) in SCALARS:
        return repr(state)
    if depth < _SUMMARY_DEPTH and type(state) in (tuple, list, dict):
        parts = itertools.chain(*state.items()) if type(state) is dict else state
        return [summarise(part, depth + 1) for part in parts]
    if is_array_of_objects(state):  # Its buffer has only their addresses.
        return state.shape, summarise(list(state.flat), depth)
    summary = _read_or_empty(checksum, state)
    return str(type(state).__name__) if summary is Empty else summary


def is_array_of_objects(obj: Any) -> bool:
    return _is_array(obj) and obj.dtype.kind == "O"


def _is_array(obj: object) -> bool:
    return full_name(layout.native_base(type(obj))) == "numpy.ndarray"


def _pickled_state(obj: Any) -> object:
    """Return what pickle would give to an object's `__setstate__`."""
    with no_warnings():
        return obj.__reduce_ex__(2)[2]


def is_pickled_without_state(obj: Any) -> bool:
    """Whether pickle would make an object from arguments alone, and not call its `__setstate__`."""
    try:
        with no_warnings():
            function, _, *rest = obj.__reduce_ex__(2)
    except Exception:  # Compiled code may refuse in any way.
        return False
    # The `__reduce__` that Cython generates does give a state, once the object holds anything.
    return not rest and not getattr(function, "__name__", "").startswith("__pyx_unpickle")


def _random_state(generator: Any) -> object:
    return vars(layout.native_base(type(generator)))["getstate"](generator)


def _restore_random(generator: Any, state: object) -> None:
    vars(layout.native_base(type(generator)))["setstate"](generator, state)


def _advance_counter(counter: Any, wanted: str) -> None:
    """Consume an `itertools.count` until its repr is `wanted`, such as "count(8, 2)"."""
    start, *step = map(int, repr(counter)[len("count(") : -1].split(","))
    end, *_ = map(int, wanted[len("count(") : -1].split(","))
    distance = max(0, (end - start) // (step[0] if step else 1))
    next(itertools.islice(counter, distance, distance), None)


def _export_cache(cache: Any) -> object:
    return list(map(tuple, struct_access.cache_contents(cache)[1]))


class _CompiledParts(Storage):
    """The Python objects that a compiled one holds. Changes to them can be seen, not written."""

    can_change = True

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        if len(values) == len(new_values) and all(map(_is_same_or_lazy, values, new_values)):
            return None
        return Edit([(self.name, Empty)], [])

    def write(self, obj: Any, edit: Edit) -> None:
        raise ValueError("it is compiled, and has no way to set its parts")


def _is_same_or_lazy(old: object, new: object) -> bool:
    """Whether a part is unchanged, or was made on first use, as lxml's parser contexts are."""
    is_compiled = layout.is_native(type(new)) and type(new).__module__ != "builtins"
    return _is_same(old, new) or (old is None and is_compiled)


def _compiled_parts(obj: object) -> list[object]:
    """Return an object's referents, less its `__dict__` and slots, which other storages read."""
    descriptor, slots = layout.dict_descriptor(type(obj)), layout.all_slots(type(obj))
    if descriptor is None and not slots:
        return gc.get_referents(obj)
    covered = [] if descriptor is None else [descriptor.__get__(obj)]
    covered += (_read_or_empty(slot.__get__, obj) for slot in slots)
    return [part for part in gc.get_referents(obj) if id(part) not in map(id, covered)]


class _CompiledAttributes(Storage):
    """The numbers and strings in writable attributes, such as `h5py.get_config().track_order`."""

    can_change = True
    values_are_recorded = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        tables = list(map(_scalar_attributes, objects))
        return list(map(tuple, tables)), [tuple(table.values()) for table in tables]

    def stamper(self, objects: list[Any]) -> struct_access.Stamper:
        return lambda: self.rows(objects)

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        edit = super().edit(obj, keys, values)
        return Edit(edit.assigned, []) if edit and edit.assigned else None

    def write(self, obj: Any, edit: Edit) -> None:
        for name, value in edit.assigned:
            writable_descriptors(layout.native_base(type(obj)))[name].__set__(obj, value)


@functools.cache
def writable_descriptors(base: type) -> dict[str, Any]:
    """Return by name the public attributes of a compiled class that can be assigned."""
    return {
        name: value
        for ancestor in reversed(layout.class_field(base, "__mro__"))
        for name, value in layout.class_dict(ancestor).items()
        if not name.startswith("_")
        and type(value) in (GetSetDescriptorType, MemberDescriptorType, property)
        and struct_access.is_writable(value)
    }


def _scalar_attributes(obj: object) -> dict[str, object]:
    attributes = {}
    for name, descriptor in writable_descriptors(layout.native_base(type(obj))).items():
        with no_warnings():
            value = _read_or_empty(descriptor.__get__, obj)
        if id(type(value)) in SCALARS:
            attributes[name] = value
    return attributes


GLOBALS = Table("globals", lambda namespace: namespace)  # Its objects are modules' dicts.
CLASS = _ClassAttributes("class", lambda cls: layout.proxied_mapping(layout.class_dict(cls)))
CLASS_FIELDS = _ClassFields()
NAMESPACES = (GLOBALS, CLASS)
DICT, ORDERED_DICT = DictItems(dict), DictItems(collections.OrderedDict)
LIST, DEQUE, SET = Items(list), Items(collections.deque), Items(set, NO_STEP)
TUPLE = Storage("tuple", tuple.__iter__, form=_INDEX, rank=BY_POSITION)
FROZENSET = Storage("members", frozenset.__iter__, form=_INDEX, rank=NO_STEP)
ATTRIBUTES = _InstanceAttributes("attributes", operator.attrgetter("__dict__"))
HIDDEN_ATTRIBUTES = _InstanceAttributes(  # Where reading `obj.__dict__` would run Python code.
    "attributes behind hooks", lambda obj: layout.dict_descriptor(type(obj)).__get__(obj)
)
THREAD_LOCAL = _InstanceAttributes("thread-local", layout.thread_local_dict)
SLOTS = _Slots("slots")
FUNCTION_ATTRIBUTES = Table("function's attributes", vars(FunctionType)["__dict__"].__get__)
FUNCTION = _Fields(_sample_function, "__code__", "__defaults__", "__kwdefaults__", "__closure__")
CELL = _Fields(CellType(_sample_function), "cell_contents")
CONTEXT_VALUE = _ContextValue("context variable", _context_value, ("get()",))
VIRTUAL_SUBCLASSES = VirtualSubclasses("registered", layout.virtual_subclasses, form=_INDEX)
LOGGERS = _Loggers("loggers", form=".<logger {}>")
INSTANCE_CLASS = _InstanceClass("class of the instance", keys=("__class__",))
# Gives a path to a class that is reached only through an instance.
TYPE = Storage("its class", lambda obj: [type(obj)], ("__class__",))
# What an object written in C holds, such as a bound method's function and instance.
PARTS = Storage("parts", gc.get_referents, form=_PART, rank=BY_POSITION)
COMPILED_PARTS = _CompiledParts("compiled parts", _compiled_parts, form=_PART, rank=BY_POSITION)
COMPILED_ATTRIBUTES = _CompiledAttributes("compiled attributes")
BUFFER = CopiedState("contents", checksum, _export_buffer, _restore_buffer)
TENSOR = CopiedState(
    "values", lambda t: (t._version, t.data_ptr()), lambda t: t.detach(), _restore_tensor
)
# An `lru_cache`. A hit counts as a change, since the caller may have altered the cached result.
CACHE = CopiedState(
    "entries", lambda c: tuple(c.cache_info()), _export_cache, struct_access.refill_cache
)
RANDOM = CopiedState("stream", lambda g: hash(_random_state(g)), _random_state, _restore_random)
COUNTER = CopiedState("count", repr, repr, _advance_counter)
PICKLED_STATE = CopiedState(
    "state",
    lambda obj: summarise(_pickled_state(obj)),
    _pickled_state,
    lambda obj, state: obj.__setstate__(state),
)
