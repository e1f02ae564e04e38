"""Sends a long list or dict of small objects by *columns*: all the objects of one type together.

Pickle calls a reducer for each instance and each array. Here, 100,000 samples with a `path` and a
`box` become one column of strings, which is marshalled, and one of arrays, which is one block of
memory. A worker puts the samples together again. All the loops are in C.

Only an *unshared* object goes in a column: one to which nothing but its holder refers, so that no
other route to it needs the same copy. Any other object is a *leaf*, and is pickled as usual. There
is one exception, for samples that are in several lists: see `Encoder._shared_instances`.
"""

from __future__ import annotations

import _thread
import _weakref
import array
import enum
import marshal
import operator
import pickle
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain, filterfalse, islice, repeat
from typing import Any

from .._compat import interpreter, layout, memory_maps
from .._libraries.baseline import holders
from .._pickling import instances, placeholder, recipes
from .._pickling.placeholder import Placeholder
from .._pickling.recipes import Attachments, Call, attempt_step
from .bulk import UNSHARED

SHORTEST = 128  # Items. A shorter collection is left to pickle.
COUNT = "objects in columns"  # A key in `Attachments.notes`.
_DEEPEST = 12  # Levels of nesting. What lies deeper is pickled as usual.
_MOST_GROUPS = 64
_LEAF = 0  # In place of the id of an object's type.
_SEQUENCES = {id(list): list, id(tuple): tuple}

Column = Any  # What loads as a sequence of objects.
Flags = Sequence[bool]  # For each object, whether it is shared.


def _flags_of(parts: list[Any]) -> list[bool]:
    """Say which objects are shared. `parts` must be the only new list of them."""
    return list(map(operator.gt, map(sys.getrefcount, parts), repeat(UNSHARED)))


class _NeedsPickle(Exception):
    """The collection may hold an `id()` or a thread's ident, which only pickling translates."""


class Encoder:
    """Makes the columns of one snapshot. The adapters' `recipes.COLUMN_ENCODERS` are given it."""

    def __init__(
        self, attachments: Attachments, is_plain_class: Callable[[type], bool], prepare: Any
    ) -> None:
        """`prepare()` is called once, before any references are counted."""
        self.attachments = attachments
        self.copied: list[list[Any]] = []  # All the objects in columns, apart from numbers.
        self.classes: dict[int, type] = {}  # The types of those objects, by id.
        self.places: dict[int, tuple[Column, int]] = {}  # Of the shared instances, by id.
        self._is_plain_class = is_plain_class
        self._prepare = prepare
        self._is_first_pickle = True  # Later ones could not tell what an earlier one has met.
        self._open_leaves = 0  # How many leaves so far may lead to further objects.
        self._ident = _thread.get_ident()
        self._has_ident = self._names_thread = False

    def fill_step(self, obj: Any, empty: Call, met: Callable[[], Collection[int]]) -> Call | None:
        """Return what fills `empty` with the items of a list or dict, or None to use pickle.

        `met()` gives the ids of the objects that the pickle has already.
        """
        if type(obj) is OrderedDict and vars(obj):
            return None
        if self._prepare is not None:
            self._prepare = self._prepare()
        before = len(self.copied), self.classes.copy()
        self._has_ident = self._names_thread = False
        places: dict[int, tuple[Column, int]] = {}
        try:
            values = list(obj if type(obj) is list else obj.values())
            flags = _flags_of(values)
            column = None
            if 2 * sum(flags) > len(flags):
                if self._is_first_pickle:
                    column = self._shared_instances(values, met, places)
            elif not all(map(layout.SCALARS.__contains__, map(id, map(type, values)))):
                column = self.column(values, flags)
            if column is None or len(self.copied) == before[0]:
                raise _NeedsPickle
            keys = None if type(obj) is list else self.parts(list(obj))
            if self._has_ident and self._names_thread:
                raise _NeedsPickle
        except _NeedsPickle:
            del self.copied[before[0] :]
            self.classes = before[1]
            return None
        self.places.update(places)
        return Call(_fill, empty, keys, column)

    def copied_objects(self) -> Iterable[Any]:
        return chain.from_iterable(self.copied)

    def copied_instances(self, kinds: list[type]) -> list[Any]:
        return interpreter.instances_of_types(list(self.copied_objects()), kinds)

    def finish(self, pickled: interpreter.ObjectsByType) -> bool:
        """End one pickle, and say whether it is right.

        It is not if it has a second copy of an object in a column, or that object's `id()`. A
        `__getstate__` that returns `self.samples[0]` would make such a copy.
        """
        self._is_first_pickle = False
        self.attachments.notes[COUNT] = sum(map(len, self.copied))
        if not self.copied:
            return True
        ids = {*map(id, pickled.all), *self.places, *pickled.of([int])}
        return ids.isdisjoint(map(id, self.copied_objects()))

    def parts(self, parts: list[Any], depth: int = 0) -> Column:
        """Return the column of a new list of the parts of some objects."""
        return self.column(parts, _flags_of(parts), depth)

    def column(self, objects: list[Any], flags: Flags, depth: int = 0) -> Column:
        kinds = list(map(id, map(type, objects)))
        if id(int) in kinds:
            self._check_numbers(interpreter.instances_of_types(objects, [int]))
        if depth > _DEEPEST:
            return self.leaves(objects)
        if any(flags):
            kinds = list(map(operator.mul, kinds, map(operator.not_, flags)))
        return self.by_label(objects, kinds, lambda kind, alike: self._alike(kind, alike, depth))

    def by_label(
        self,
        objects: list[Any],
        labels: Sequence[Hashable],
        encode: Callable[[Any, list[Any]], Any],
    ) -> Column:
        """Encode apart the objects of each label. Where `encode` returns None, they are leaves."""
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        if len(numbers) > _MOST_GROUPS:
            return self.leaves(objects)
        if len(numbers) == 1:
            return encode(labels[0], objects) or self.leaves(objects)
        order = bytes(map(numbers.__getitem__, labels))
        groups: list[list[Any]] = [[] for _ in numbers]
        _run(map(list.append, map(groups.__getitem__, order), objects))
        pairs = zip(numbers, groups, strict=True)
        return Call(_merge, order, *(encode(*pair) or self.leaves(pair[1]) for pair in pairs))

    def leaves(self, objects: list[Any]) -> Column:
        """Return a column of objects that pickle is to send.

        Tuples are used, as pickle never gives a half-filled one to a cycle that leads back here.
        """
        distinct = tuple(dict(zip(map(id, objects), objects, strict=True)).values())
        kinds = set(map(id, map(type, distinct)))
        if not kinds <= layout.SCALARS:
            self._open_leaves += not all(map(_leads_nowhere, distinct))
        if not layout.is_address(self._ident):
            texts = interpreter.instances_of_types(list(distinct), [str])
            self._names_thread |= "thread" in " ".join(texts).lower()
        if len(distinct) == len(objects):
            return distinct
        numbers = dict(zip(map(id, distinct), range(len(distinct)), strict=True))
        picks = array.array("I", map(numbers.__getitem__, map(id, objects)))
        return Call(_pick, distinct, self.data(picks.tobytes()))

    def data(self, contents: bytes) -> object:
        """Return what loads as a read-only buffer of these bytes."""
        return pickle.PickleBuffer(contents)

    def plain(self, values: list[Any]) -> Column:
        """Return the column of some numbers, strings, or tuples of those."""
        return Call(marshal.loads, self.data(marshal.dumps(values, 2)))  # Version 2 has no memo.

    def make(self, count: int, function: Callable[..., Any], *args: object) -> Column:
        """Return the column that `function(*args)` gives, or placeholders if that raises."""
        return Call(_attempt, count, function, *args)

    def _check_numbers(self, numbers: list[int]) -> None:
        if max(numbers) >> 32 > 0 and any(map(layout.is_address, numbers)):
            raise _NeedsPickle
        if layout.HEAP_IS_LOW and all(map(memory_maps.is_pointer, numbers)):
            raise _NeedsPickle
        self._has_ident |= self._ident in numbers  # It is small on Windows.

    def _alike(self, kind: int, objects: list[Any], depth: int) -> Column | None:
        """Return the column of unshared objects of one type, or None if they must be leaves."""
        cls: Any = type(objects[0])
        if kind == _LEAF:
            return None
        if kind in layout.SCALARS:
            return self.plain(objects)
        if layout.class_field(cls, "__weakrefoffset__") and any(
            map(_weakref.getweakrefcount, objects)
        ):
            return None
        if kind in _SEQUENCES:
            column = self._sequences(objects, _SEQUENCES[kind], depth)
        elif cls is dict:
            column = self._dicts(objects, dict, depth)
        elif cls is OrderedDict:
            column = None if any(map(vars, objects)) else self._dicts(objects, cls, depth)
        elif kind in recipes.COLUMN_ENCODERS:
            return recipes.COLUMN_ENCODERS[kind](objects, self)
        elif self._is_plain_class(cls):
            column = self._instances(cls, objects, depth)
        else:
            return None
        if column is not None:
            self.note(objects)
        return column

    def note(self, objects: list[Any]) -> None:
        """Note some objects of one type, which have gone in a column."""
        self.copied.append(objects)
        self.classes[id(type(objects[0]))] = type(objects[0])

    def _sequences(self, objects: list[Any], base: Any, depth: int) -> Column:
        items = self.parts(list(chain.from_iterable(map(base.__iter__, objects))), depth + 1)
        return Call(_split, base, items, self.plain(list(map(base.__len__, objects))))

    def _dicts(self, dicts: list[Any], base: Any, depth: int) -> Column:
        sizes = list(map(len, dicts))
        values = list(chain.from_iterable(map(base.values, dicts)))
        flags = _flags_of(values)
        keys, width = list(chain.from_iterable(dicts)), sizes[0]
        first = keys[:width]
        is_table = 0 < width <= _MOST_GROUPS and len(dicts) > 1 and sizes.count(width) == len(sizes)
        if is_table and all(map(operator.is_, keys, first * len(dicts))):
            columns = (
                self.column(values[n::width], flags[n::width], depth + 1) for n in range(width)
            )
            return Call(_make_rows, base, self.column(first, [True] * width), *columns)
        del first
        both = (self.parts(keys, depth + 1), self.column(values, flags, depth + 1))
        return Call(_make_dicts, base, *both, self.plain(sizes))

    def _instances(self, cls: type, objects: list[Any], depth: int) -> Column | None:
        descriptor, slots = layout.dict_descriptor(cls), layout.all_slots(cls)
        try:
            fields = [list(map(slot.__get__, objects)) for slot in slots]
        except AttributeError:  # A slot is empty.
            return None
        self._names_thread |= any("thread" in slot.__name__.lower() for slot in slots)
        columns = [self.parts(field, depth + 1) for field in fields]
        if descriptor is not None:
            columns.append(self.parts(list(map(descriptor.__get__, objects)), depth + 1))
        items = self._sequences(objects, tuple, depth) if issubclass(cls, tuple) else None
        names = tuple(slot.__name__ for slot in slots)
        return self.make(len(objects), _make_instances, cls, len(objects), items, names, *columns)

    def _shared_instances(
        self, values: list[Any], met: Callable[[], Collection[int]], places: dict[int, Any]
    ) -> Column | None:
        """Put in a column the instances of one class, although other lists hold them too.

        Each later reference to one becomes its place in the column. No leaf may lead back to them.
        """
        cls = type(values[0])
        if len(set(map(id, map(type, values)))) > 1 or not self._is_plain_class(cls):
            return None
        known = met()
        by_id = dict(zip(map(id, values), values, strict=True))
        taken = map(set, (filter(ids.__contains__, by_id) for ids in (known, self.places, holders)))
        new = list(map(by_id.__getitem__, filterfalse(set().union(*taken).__contains__, by_id)))
        open_leaves = self._open_leaves
        column = self._alike(id(cls), new, 0) if len(new) >= SHORTEST else None
        if column is None or self._open_leaves > open_leaves:
            return None
        self.copied[-1] = []  # These are `new`, which the pickle may meet again.
        places.update(zip(map(id, new), zip(repeat(column), range(len(new))), strict=False))
        return column if len(new) == len(values) else tuple(values)


def _leads_nowhere(obj: object) -> bool:
    """Whether loading an object uses no instance: it is a scalar, a class, an enum or a dtype."""
    kind = type(obj)
    is_dtype = layout.module_name_of(kind) == "numpy.dtypes"
    return id(kind) in layout.SCALARS or issubclass(kind, (type, enum.Enum)) or is_dtype


# --- In a worker ---


def _run(calls: Iterable[object]) -> None:
    deque(calls, maxlen=0)


def _fill(empty: Any, keys: Iterable[Any] | None, values: Iterable[Any]) -> object:
    if keys is None:
        empty.extend(values)
    else:
        attempt_step("a dict", type(empty).update, empty, zip(keys, values, strict=True))
    return empty


def _attempt(count: int, function: Callable[..., list[Any]], *args: Any) -> list[Any]:
    try:
        return function(*args)
    except Exception as error:
        lost = interpreter.instances_of_types(list(args), [Placeholder])
        return (lost[:1] or [Placeholder(placeholder.load_failure("an item", error))]) * count


def _merge(order: bytes, *columns: Iterable[Any]) -> list[Any]:
    return list(map(next, map(list(map(iter, columns)).__getitem__, order)))


def _pick(distinct: tuple[Any, ...], picks: memoryview) -> list[Any]:
    return list(map(distinct.__getitem__, memoryview(picks).cast("I")))


def _split(base: Any, items: Iterable[Any], sizes: list[int]) -> list[Any]:
    return list(map(base, map(islice, repeat(iter(items)), sizes)))


def _make_rows(base: Any, keys: Sequence[Any], *columns: Iterable[Any]) -> list[Any]:
    return list(map(base, map(zip, repeat(keys), zip(*columns, strict=True))))


def _make_dicts(
    base: Any, keys: Iterable[Any], values: Iterable[Any], sizes: list[int]
) -> list[Any]:
    return _split(base, zip(keys, values, strict=True), sizes)


def _make_instances(
    cls: Any, count: int, items: Any, slot_names: tuple[str, ...], *columns: Iterable[Any]
) -> list[Any]:
    if type(cls) is Placeholder:
        return [cls] * count
    if items is not None:
        made = list(map(tuple.__new__, repeat(cls), items))
    elif layout.class_dict(cls).get("__abstractmethods__"):
        made = [instances.make_empty(cls) for _ in range(count)]
    else:
        made = list(map(object.__new__, repeat(cls, count)))
    slots = {slot.__name__: slot for slot in layout.all_slots(cls)}
    descriptors = [*map(slots.__getitem__, slot_names), layout.dict_descriptor(cls)]
    for descriptor, column in zip(descriptors, columns, strict=False):
        _run(map(descriptor.__set__, made, column))
    return made
