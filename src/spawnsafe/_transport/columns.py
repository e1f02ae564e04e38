"""Sends a long collection of small objects by *columns*: all the objects of one type together.

Pickle calls a reducer for each instance, and keeps every object in its memo. Here, 100,000 samples
with a `path` and a `box` become one column of strings, which is marshalled, and one of arrays,
which is one block of memory. `column_loading` puts the samples together again. A way is chosen
once for each class, and all the loops are in C.

Reference counts tell which objects another route may lead to. There are three cases:

- An *unshared* object, to which nothing but its holder refers, is simply copied.
- A *shared* object is copied once, and given a *place* in a table. Each reference to it, in this
  collection or later in the pickle, becomes that place.
- A *leaf* is pickled as usual: an object that pickle has met, or one of a class with no column.

A leaf may lead back to something in a column, and pickle would then copy that a second time.
`Encoder.finish` finds out, and the snapshot is taken again with more caution.
"""

from __future__ import annotations

import _thread
import _weakref
import array
import enum
import gc
import marshal
import math
import operator
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Sequence
from itertools import chain, count, filterfalse, repeat
from types import GetSetDescriptorType
from typing import Any

from .._compat import interpreter, layout, memory_maps
from .._compat.layout import SCALARS
from .._compat.struct_access import addresses_in
from .._inspect import names
from .._libraries import baseline, makings
from .._pickling import instances, recipes, set_tables
from .._pickling.pickler import Classifier
from .._pickling.recipes import Attachments, Call
from . import column_loading as loading

SHORTEST = 128  # Items. A shorter collection is left to pickle.
# The ids of the types of the collections. Only the first three can be made empty and filled later.
_FILLED = frozenset(map(id, (list, dict, OrderedDict)))
COLLECTIONS = _FILLED.union(map(id, (tuple, set, frozenset, defaultdict, Counter)))
_DEEPEST = 12  # Levels of nesting. What lies deeper is pickled as usual.
_MOST_GROUPS, _WIDEST_ROW = 64, 16
_FEWEST_SHARED = 16  # Fewer objects of one type are leaves: settings or a model, rather than data.
_MOST_INLINE = 1 << 16  # Bytes. A larger column is a block, which later snapshots may use again.
_DEFAULT_FACTORY = vars(defaultdict)["default_factory"]
Column = Any  # What loads as a sequence of objects.


def _refcount_of_unshared_part() -> int:
    """Measure what `ColumnMaker.parts` sees for a part to which only its holder refers."""
    holder = [object()]
    return max(map(sys.getrefcount, list(holder)))


_UNSHARED = _refcount_of_unshared_part()


class _NeedsPickle(Exception):
    """The collection gains nothing, or may hold an `id()`, which only pickling translates."""


class _NeedsCaution(Exception):
    """The collection can go in columns only if shared objects, and those with hooks, are leaves."""


class NewPlaces:
    """Follows in the pickle the steps that fill some places. From there on, it may use those."""

    def __init__(self, places: dict[int, int], *, may_be_copied: bool) -> None:
        self.places, self.may_be_copied = places, may_be_copied


class Encoder:
    """Holds what the collections of one snapshot have in common."""

    def __init__(
        self,
        attachments: Attachments,
        classifier: Classifier,
        prepare: Callable[[], None],
        *,
        is_cautious: bool,
    ) -> None:
        """`prepare()` is called before references are counted."""
        self.attachments, self.classifier = attachments, classifier
        self.table = Call(list)
        self.table_size = 1  # A place is never 0, so that it is true.
        self.places: dict[int, int] = {}  # By id.
        self.unshared: list[list[Any]] = []  # The objects in columns, apart from scalars.
        self.shared: list[list[Any]] = []
        self.open_leaves: dict[int, Any] = {}  # By id: those that may lead to further objects.
        self.made_whole: dict[int, Any] = {}  # By id: the collections that are not `_FILLED`.
        self.own_tuples: set[int] = set()  # The ids of the tuples of leaves.
        self.size = 0  # The number of objects and scalars in columns.
        self._prepare = prepare
        self._is_cautious = is_cautious
        self._has_second_copy = False

    def encode(self, obj: Any, met: Callable[[], Collection[int]]) -> tuple[Call, Call] | None:
        """Return what to pickle for a collection now, and what at later references to it.

        `met()` gives the ids of the objects that the pickle has already.
        """
        if id(obj) in self.own_tuples or (type(obj) is OrderedDict and vars(obj)):
            return None
        self._prepare()
        for is_cautious in dict.fromkeys((self._is_cautious, True)):
            try:
                return ColumnMaker(self, met, is_cautious=is_cautious).run(obj)
            except _NeedsCaution:
                continue
            except _NeedsPickle:
                break
        return None

    def add_places(self, new: NewPlaces, met: Callable[[], Collection[int]]) -> None:
        for copied in () if new.may_be_copied or not new.places else (met(), self.places):
            self._has_second_copy |= any(map(copied.__contains__, new.places))
        self.places.update(new.places)

    def kinds(self) -> list[type]:
        firsts = (group[0] for group in (*self.unshared, *self.shared))
        return list({id(type(obj)): type(obj) for obj in firsts}.values())

    def instances_of(self, kinds: list[type]) -> list[Any]:
        """Return the raw copies of instances of some classes."""
        wanted = set(map(id, filter(self.classifier.is_copied_raw, kinds)))
        groups = (*self.unshared, *self.shared)
        return [obj for group in groups if id(type(group[0])) in wanted for obj in group]

    def finish(self, pickled: interpreter.ObjectsByType) -> bool:
        """End one pickle, and say whether it is right.

        It is not if it has a second copy of an object in a column, or that object's `id()`. A
        `__getstate__` that returns `self.samples[0]` would make such a copy.
        """
        self._is_cautious = True  # The next pickle could not tell what this one has met.
        if self._has_second_copy or not self.unshared:
            return not self._has_second_copy
        kinds, numbers = set(map(id, pickled.kinds)), pickled.of([int])
        kinds.update(id(type(group[0])) for group in self.shared)
        has_ids = any(map(memory_maps.may_be_id, set(numbers)))
        groups = (group for group in self.unshared if has_ids or id(type(group[0])) in kinds)
        ids = {*map(id, pickled.all), *self.places, *numbers}
        return ids.isdisjoint(map(id, chain.from_iterable(groups)))


class ColumnMaker:
    """Makes the columns of one collection. The adapters' `recipes.COLUMN_ENCODERS` are given it."""

    def __init__(
        self, encoder: Encoder, met: Callable[[], Collection[int]], *, is_cautious: bool
    ) -> None:
        self.attachments = encoder.attachments
        self._encoder, self._classifier, self._met = encoder, encoder.classifier, met
        self._is_cautious = is_cautious
        self._unshared: list[list[Any]] = []  # These four go to the encoder at the end.
        self._shared: list[list[Any]] = []
        self._open_leaves: dict[int, Any] = {}
        self._size = 0
        # The places that this collection gives out, by id, and the steps that fill them. Strings
        # depend on nothing and are loaded first, so that leaves may refer to their places too.
        self._texts: dict[int, int] = {}
        self._places: dict[int, int] = {}
        self._text_steps: list[Call] = []
        self._steps: list[Call] = []
        self._leaves: set[int] = set()
        self._unfinished: set[int] = set()  # Shared objects whose parts are being encoded.
        self._empty_instances: list[tuple[list[Any], Column]] = []  # Shared, and yet to be filled.
        self._names: list[Sequence[Any]] = []  # Keys, and names of slots.
        self._ident = _thread.get_ident()
        self._has_ident = False

    def run(self, obj: Any) -> tuple[Call, Call]:
        encoder, is_made_whole = self._encoder, id(type(obj)) not in _FILLED
        if not is_made_whole:
            values = self.parts(list(obj if type(obj) is list else obj.values()))
            keys = None if type(obj) is list else self._keys([obj], type(obj), 0)
            later = Call(type(obj))
            made = Call(loading.fill, later, keys, values)
        elif (column := self._alike([obj], 0)) is not None:
            self._shared.append(self._unshared.pop())  # `_alike` has noted it last.
            later = made = Call(operator.getitem, column, 0)
        else:
            raise _NeedsPickle
        for group, empty in self._empty_instances:  # The list grows.
            if (step := self._filled(group, empty, 0)) is None:
                raise _NeedsCaution
            self._steps.append(step)
        if not self._size or (is_made_whole and self._open_leaves):
            raise _NeedsPickle  # A leaf may lead back to `obj`, which would not be there yet.
        self._check()
        encoder.unshared += self._unshared
        encoder.shared += self._shared
        encoder.open_leaves.update(self._open_leaves)
        encoder.made_whole.update([(id(obj), obj)] if is_made_whole else [])
        encoder.size += self._size
        # A reference to a place calls `getitem`, whose own name may be one of the strings.
        texts = (operator.getitem, *self._text_steps, NewPlaces(self._texts, may_be_copied=True))
        others = (*self._steps, made, NewPlaces(self._places, may_be_copied=False))
        whole = Call(loading.last, *texts, *others, later)
        encoder.own_tuples.add(id(whole.args))
        # The items' class may lead back to `obj`. If that is made whole, it needs the steps too.
        return whole, whole if is_made_whole else later

    def _check(self) -> None:
        """Raise unless the columns load as what pickle would have given."""
        keys = (key for group in self._names for key in group if type(key) is str)
        if self._has_ident and any("thread" in key.lower() for key in keys):
            raise _NeedsPickle
        kinds = [type(group[0]) for group in (*self._unshared, *self._shared)]
        copied = list(filter(self._classifier.is_copied_raw, kinds))
        if self._empty_instances and any(map(_hashes_by_state, copied)):
            raise _NeedsCaution  # Its `__hash__` may read an instance that is still empty.
        if any(map(_may_use_hooks, copied)):
            # A class's hooks are used after all if an instance leads to something like a socket.
            leaves = chain(self._open_leaves.values(), self._encoder.open_leaves.values())
            files: set[int] = set()
            if any(self._classifier.local_parts([leaf], files) or files for leaf in leaves):
                raise _NeedsCaution

    # --- For adapters too ---

    def parts(self, objects: list[Any], depth: int = 0) -> Column:
        """Return the column of some objects' parts. This must be the only new list of those."""
        kinds = list(map(type, objects))
        if not objects or depth > _DEEPEST:
            return self.leaves(objects)
        if addresses_in(kinds) == addresses_in(kinds[:1]) * len(kinds):
            if _lack_identity(objects):
                return self._numbers(objects)
            if max(map(sys.getrefcount, objects)) <= _UNSHARED:
                return self._alike(objects, depth) or self.leaves(objects)
        is_shared = map(operator.gt, map(sys.getrefcount, objects), repeat(_UNSHARED))
        labels = list(map(operator.add, map(id, kinds), is_shared))  # An id is even.

        def encode(label: int, alike: list[Any]) -> Column | None:
            if _lack_identity(alike):
                return self._numbers(alike)
            return self._by_places(alike, depth) if label % 2 else self._alike(alike, depth)

        return self.by_label(objects, labels, encode)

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
        loading.run(map(list.append, map(groups.__getitem__, order), objects))
        pairs = zip(numbers, groups, strict=True)
        columns = (encode(label, alike) or self.leaves(alike) for label, alike in pairs)
        return Call(loading.merge, order, *columns)

    def leaves(self, objects: list[Any]) -> Column:
        """Return a column of objects that pickle is to send.

        Tuples are used, as pickle never gives a half-filled one to a cycle that leads back here.
        """
        by_id = dict(zip(map(id, objects), objects, strict=True))
        distinct = tuple(by_id.values())
        self._encoder.own_tuples.add(id(distinct))
        self._leaves.update(by_id)
        level = list(distinct)
        while level:  # Pickle translates an id in the container that holds it, or its tuple.
            self._check_integers(interpreter.instances_of_types(level, [int]))
            level = gc.get_referents(*interpreter.instances_of_types(level, [tuple]))
        if not _are_scalars(distinct):
            self._open_leaves.update((id(x), x) for x in filterfalse(_leads_nowhere, distinct))
        if len(distinct) == len(objects):
            return distinct
        return self._picked(distinct, map(dict(zip(by_id, count())).__getitem__, map(id, objects)))

    def data(self, contents: bytes) -> object:
        """Return what loads as a read-only buffer of these bytes."""
        return contents if len(contents) < _MOST_INLINE else pickle.PickleBuffer(contents)

    def plain(self, values: list[Any]) -> Column:
        """Return the column of some numbers, strings, tuples of those, or lists of strings."""
        self._size += len(values)
        # Version 2 keeps no memo, and version 4 keeps a string interned.
        version = 4 if type(values[0]) in (str, list) else 2
        return Call(marshal.loads, self.data(marshal.dumps(values, version)))

    def make(self, count: int, function: Callable[..., Any], *args: object) -> Column:
        """Return the column that `function(*args)` gives, or placeholders if that raises."""
        return Call(loading.or_placeholders, count, function, *args)

    def note(self, objects: list[Any]) -> None:
        """Note some unshared objects of one type, which have gone in a column."""
        self._unshared.append(objects)
        self._size += len(objects)

    # --- Shared objects ---

    def _picked(self, column: Column, indexes: Iterable[Any]) -> Column:
        return Call(loading.pick, column, self.data(array.array("I", indexes).tobytes()))

    def _by_places(self, objects: list[Any], depth: int) -> Column | None:
        """Return the column of shared objects of one type, and place those that are new."""
        is_text = id(type(objects[0])) in SCALARS
        if self._is_cautious or not (is_text or self._may_share(type(objects[0]))):
            return None
        own, earlier = self._texts if is_text else self._places, self._encoder.places
        by_id = dict(zip(map(id, objects), objects, strict=True))
        if not self._unfinished.isdisjoint(by_id):  # A container holds itself.
            raise _NeedsCaution
        libraries = (baseline.holders, makings.by_id, self._classifier.streams)
        taken: tuple[Container[int], ...] = (own, earlier, self._leaves, self._met(), *libraries)
        new_ids: Iterable[int] = by_id
        for ids in filter(None, taken):
            new_ids = filterfalse(ids.__contains__, new_ids)
        new = list(map(by_id.__getitem__, new_ids))
        is_usual = any(type(group[0]) is type(objects[0]) for group in self._shared)
        if len(new) >= _FEWEST_SHARED or (new and is_usual):
            self._place(new, depth)
        keys = list(map(id, objects))
        places = list(map(own.get, keys, map(earlier.get, keys)))

        def encode(is_placed: bool, _: list[Any]) -> Column | None:
            return self._picked(self._encoder.table, filter(None, places)) if is_placed else None

        self._size += len(objects) - places.count(None)
        return self.by_label(objects, list(map(bool, places)), encode)

    def _may_share(self, cls: type) -> bool:
        """An array may not: its encoder counts on there being no view, which would share it."""
        is_known = id(cls) in COLLECTIONS or self._classifier.is_sent_as_value(cls)
        return is_known or self._is_copied(cls)

    def _place(self, new: list[Any], depth: int) -> None:
        cls = type(new[0])
        own, steps = self._places, self._steps
        if id(cls) in SCALARS:
            column, own, steps = self.plain(new), self._texts, self._text_steps
        elif self._is_copied(cls) and not (issubclass(cls, tuple) or _hashes_by_state(cls)):
            # They are made empty and filled last, so that they may refer to each other.
            if _have_weak_references(new) or len(self._empty_instances) == _MOST_GROUPS:
                return
            column = Call(loading.new_instances, cls, len(new), None)
            self._empty_instances.append((new, column))
            self._shared.append(new)
        else:
            self._unfinished.update(map(id, new))
            column = self._alike(new, depth)
            self._unfinished.difference_update(map(id, new))
            if column is None:
                return
            self._shared.append(self._unshared.pop())  # `_alike` has noted them last.
        start = self._encoder.table_size
        self._encoder.table_size += len(new)
        own.update(zip(map(id, new), count(start)))
        steps.append(Call(loading.put, self._encoder.table, start, column))

    # --- Objects of one type ---

    def _numbers(self, alike: list[Any]) -> Column:
        self._check_integers(alike if type(alike[0]) is int else [])
        return self.plain(alike)

    def _check_integers(self, numbers: list[int]) -> None:
        largest = max(numbers, default=0)
        addresses = filter(layout.is_address, numbers if largest >> 32 > 0 else ())
        if any(map(memory_maps.is_pointer, addresses)):
            raise _NeedsPickle
        if layout.HEAP_IS_LOW and numbers and all(map(memory_maps.is_pointer, numbers)):
            raise _NeedsPickle
        self._has_ident |= largest >= self._ident and self._ident in numbers  # Small on Windows.

    def _is_copied(self, cls: type) -> bool:
        is_barred = self._is_cautious and _may_use_hooks(cls)
        return not is_barred and self._classifier.is_copied_raw(cls)

    def _alike(self, objects: list[Any], depth: int) -> Column | None:
        """Return the column that copies objects of one type, or None if they must be leaves."""
        cls: Any = type(objects[0])
        if id(cls) in SCALARS:
            return self.plain(objects)
        if _have_weak_references(objects):
            return None
        if cls is list or cls is tuple:
            column = self._sequences(objects, cls, depth)
        elif cls is set or cls is frozenset:
            column = self._sets(objects, depth)
        elif cls is dict or cls is OrderedDict:
            has_attributes = cls is OrderedDict and any(map(vars, objects))
            column = None if has_attributes else self._dicts(objects, cls, depth)
        elif id(cls) in recipes.COLUMN_ENCODERS:
            return recipes.COLUMN_ENCODERS[id(cls)](objects, self)
        elif self._is_copied(cls):
            column = self._filled(objects, None, depth)
        else:
            column = self._values(objects) if self._classifier.is_sent_as_value(cls) else None
        if column is not None:
            self.note(objects)
        return column

    def _sequences(self, objects: list[Any], base: Any, depth: int) -> Column:
        sizes = list(map(base.__len__, objects))
        if type(objects[0]) is not base:  # A subclass may have another `__iter__`.
            objects = map(base.__iter__, objects)  # type: ignore[assignment]
        items, width = list(chain.from_iterable(objects)), sizes[0]
        if not 0 < width <= _WIDEST_ROW or len(sizes) == 1 or sizes.count(width) < len(sizes):
            return Call(loading.split, base, self.parts(items, depth + 1), self.plain(sizes))
        by_place = [items[index::width] for index in range(width)]  # Each is mostly of one type.
        del items
        return Call(loading.zip_rows, base, *(self.parts(each, depth + 1) for each in by_place))

    def _sets(self, sets: list[Any], depth: int) -> Column:
        column = self._sequences(sets, type(sets[0]), depth)
        indexes = set_tables.needing_tables(sets)
        if not indexes:
            return column
        tables = set_tables.tables_of(list(map(sets.__getitem__, indexes)))
        return Call(loading.arranged, column, self.plain(indexes), tables)

    def _keys(self, dicts: list[Any], base: Any, depth: int) -> Column:
        keys = list(chain.from_iterable(map(base.keys, dicts)))
        column = self.parts(keys, depth)
        self._names.append(keys)
        return column

    def _table(self, dicts: list[Any], base: Any, depth: int) -> tuple[Any, list[Column]] | None:
        """If some dicts all have the same keys, return those and a column for each."""
        width = base.__len__(dicts[0])
        if not 0 < width <= _MOST_GROUPS or len(dicts) == 1:
            return None
        keys = list(chain.from_iterable(map(base.keys, dicts)))
        first = keys[:width]
        if addresses_in(keys) != addresses_in(first) * len(dicts):
            return None
        if max(map(base.__len__, dicts)) != width:
            return None
        del keys
        self._names.append(first)
        values = list(chain.from_iterable(map(base.values, dicts)))
        by_key = [values[index::width] for index in range(width)]
        del values
        return first, [self.parts(each, depth + 1) for each in by_key]

    def _dicts(self, dicts: list[Any], base: Any, depth: int) -> Column:
        if (table := self._table(dicts, base, depth)) is not None:
            return Call(loading.make_rows, base, self.parts(table[0][:], depth + 1), *table[1])
        values = self.parts(list(chain.from_iterable(map(base.values, dicts))), depth + 1)
        sizes = self.plain(list(map(base.__len__, dicts)))
        return Call(loading.make_dicts, base, self._keys(dicts, base, depth + 1), values, sizes)

    def _filled(self, objects: list[Any], empty: Column | None, depth: int) -> Column | None:
        """Return raw copies of instances of one class. `empty` has them, if they are made."""
        cls = type(objects[0])
        base, descriptor = layout.native_base(cls), layout.dict_descriptor(cls)
        slots = [*layout.all_slots(cls), *[_DEFAULT_FACTORY] * (base is defaultdict)]
        try:
            fields = [list(map(slot.__get__, objects)) for slot in slots]
        except AttributeError:  # A slot is empty.
            return None
        dicts = [] if descriptor is None else list(map(descriptor.__get__, objects))
        is_own = max(map(sys.getrefcount, dicts), default=0) <= _UNSHARED
        is_own &= all(map(operator.is_, map(type, dicts), repeat(dict)))
        is_assignable = type(descriptor) is GetSetDescriptorType
        if not (is_own or is_assignable):
            return None
        items = self._sequences(objects, tuple, depth) if base is tuple else None
        made = empty or Call(loading.new_instances, cls, len(objects), items)
        if base is list:  # In a cycle, pickle makes a call twice, so `extend` would not do.
            contents = self._sequences(objects, list, depth)
            made = Call(loading.set_each, made, list.__init__, contents)
        elif issubclass(base, dict):
            made = Call(loading.set_each, made, dict.update, self._dicts(objects, dict, depth))
        self._names.append([slot.__name__ for slot in slots])
        for slot, field in zip(slots, fields, strict=True):
            made = Call(loading.set_slots, made, slot, self.parts(field, depth + 1))
        if is_own and not any(dicts):
            return made
        may_be_table = is_own and _are_plain_attributes(cls, dicts[0])
        if may_be_table and (table := self._table(dicts, dict, depth + 1)) is not None:
            self.note(dicts)
            return Call(loading.set_attributes, made, tuple(table[0]), *table[1])
        if is_assignable:
            return Call(loading.set_dicts, made, self.parts(dicts, depth + 1))
        return Call(loading.set_each, made, loading.update_dict, self.parts(dicts, depth + 1))

    def _values(self, objects: list[Any]) -> Column | None:
        """Return the column of immutable objects, such as dates, whose hooks give only a call."""
        cls: Any = type(objects[0])
        descriptor = layout.dict_descriptor(cls)
        if descriptor is not None and any(map(descriptor.__get__, objects)):
            return None
        try:
            reduced = list(map(cls.__reduce_ex__, objects, repeat(pickle.HIGHEST_PROTOCOL)))
        except Exception:  # Pickle will see to each.
            return None
        if set(map(id, map(type, reduced))) != {id(tuple)} or set(map(len, reduced)) != {2}:
            return None
        parts = list(chain.from_iterable(reduced))
        functions, arguments = parts[::2], parts[1::2]
        if addresses_in(functions) != addresses_in(functions[:1]) * len(functions):
            return None
        if set(map(id, map(type, arguments))) != {id(tuple)}:
            return None
        parts, width = list(chain.from_iterable(arguments)), len(arguments[0])
        if _are_scalars(parts):
            column = self.plain(arguments)
        elif set(map(len, arguments)) == {width}:
            each = (parts[index::width] for index in range(width))
            column = Call(
                zip, *(self.plain(x) if _are_scalars(x) else self.leaves(x) for x in each)
            )
        else:
            return None
        return Call(loading.call_each, names.describe(cls), functions[0], column)


def _are_scalars(objects: Iterable[Any]) -> bool:
    return SCALARS.issuperset(map(id, map(type, objects)))


def _lack_identity(alike: list[Any]) -> bool:
    """Whether objects of one type are numbers that no program tells from equal ones."""
    kind = type(alike[0])
    if kind is float:  # A container finds a NaN only by its identity.
        return math.isfinite(sum(alike))
    return kind is int or kind is bool or kind is complex or alike[0] is None


def _have_weak_references(alike: list[Any]) -> bool:
    may_have = layout.class_field(type(alike[0]), "__weakrefoffset__")
    return bool(may_have) and any(map(_weakref.getweakrefcount, alike))


def _hashes_by_state(cls: type) -> bool:
    owner = layout.defining_class(cls, "__hash__") or object
    return layout.class_dict(owner)["__hash__"] is not None and not layout.is_native(owner)


@layout.per_class
def _may_use_hooks(cls: type) -> bool:
    return instances.has_hooks(cls) and not instances.is_copied_plainly(cls)


def _are_plain_attributes(cls: type, attributes: dict[Any, Any]) -> bool:
    """Whether assigning these names puts them in the `__dict__`, and calls no descriptor."""
    for name in attributes:
        if type(name) is not str:
            return False
        if (owner := layout.defining_class(cls, name)) is not None:
            kind = type(layout.class_dict(owner)[name])
            if layout.defining_class(kind, "__set__") or layout.defining_class(kind, "__delete__"):
                return False
    return True


def _leads_nowhere(obj: object) -> bool:
    return id(type(obj)) in SCALARS or issubclass(type(obj), (type, enum.Enum))
