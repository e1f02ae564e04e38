"""Puts together, in a worker, the objects that `columns` has taken apart. The loops are in C."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, repeat, starmap
from operator import setitem
from typing import Any

from .._compat import interpreter, layout
from .._pickling import instances, placeholder, set_tables
from .._pickling.placeholder import Placeholder
from .._pickling.recipes import attempt, attempt_step

Objects = list[Any]


def run(calls: Iterable[object]) -> None:
    deque(calls, maxlen=0)


def last(*results: object) -> object:
    """Return the last argument. The others were loaded before it, for their effects."""
    return results[-1]


def fill(empty: Any, keys: Iterable[Any] | None, values: Iterable[Any]) -> object:
    if keys is None:
        empty.extend(values)
    else:
        attempt_step("a dict", type(empty).update, empty, zip(keys, values, strict=True))
    return empty


def or_placeholders(count: int, function: Callable[..., Objects], *args: Any) -> Objects:
    try:
        return function(*args)
    except Exception as error:
        lost = interpreter.instances_of_types(list(args), [Placeholder])
        return (lost[:1] or [Placeholder(placeholder.load_failure("an item", error))]) * count


def put(table: Objects, start: int, objects: Sequence[Any]) -> None:
    """Give shared objects their places in the snapshot's table. Other places may be yet to come."""
    table += repeat(None, start - len(table))
    table[start : start + len(objects)] = objects


def merge(order: bytes, *columns: Iterable[Any]) -> Objects:
    return list(map(next, map(list(map(iter, columns)).__getitem__, order)))


def pick(objects: Sequence[Any], indexes: Any) -> Objects:
    return list(map(objects.__getitem__, memoryview(indexes).cast("I")))


def split(base: Any, items: Iterable[Any], sizes: list[int]) -> Objects:
    return list(map(base, map(islice, repeat(iter(items)), sizes)))


def zip_rows(base: Any, *columns: Iterable[Any]) -> Objects:
    rows = zip(*columns, strict=True)
    return list(rows if base is tuple else map(base, rows))


def arranged(sets: Objects, indexes: list[int], tables: list[set_tables.Table]) -> Objects:
    set_tables.arrange(list(map(sets.__getitem__, indexes)), tables)
    return sets


def make_rows(base: Any, keys: Sequence[Any], *columns: Sequence[Any]) -> Objects:
    """To copy an empty row and assign to it takes half the time of making each row from pairs."""
    rows = list(map(base.copy, repeat(base.fromkeys(keys), len(columns[0]))))
    for key, values in zip(keys, columns, strict=True):
        run(map(setitem, rows, repeat(key), values))
    return rows


def make_dicts(base: Any, keys: Iterable[Any], values: Iterable[Any], sizes: list[int]) -> Objects:
    return split(base, zip(keys, values, strict=True), sizes)


def call_each(what: str, function: Any, arguments: Iterable[tuple[Any, ...]]) -> Objects:
    arguments = list(arguments)
    try:
        return list(starmap(function, arguments))
    except Exception:  # Only the calls that fail are to give placeholders.
        return [attempt(what, function, each) for each in arguments]


def new_instances(cls: Any, count: int, items: Iterable[Any] | None) -> Objects:
    """Return instances with no attributes. Those of a subclass of tuple get their `items`."""
    arguments = repeat((), count) if items is None else zip(items)
    if type(cls) is Placeholder or layout.class_dict(cls).get("__abstractmethods__"):
        return [instances.make_empty(cls, *each) for each in arguments]
    new: Any = layout.native_base(cls).__new__
    return list(map(new, repeat(cls, count), *([] if items is None else [items])))


def set_each(made: Objects, setter: Any, *columns: Iterable[Any]) -> Objects:
    """Call `setter` with each instance and its values, unless the class has failed to load."""
    if type(made[0]) is not Placeholder:
        run(map(setter, made, *columns))
    return made


def set_slots(made: Objects, slot: Any, values: Iterable[Any]) -> Objects:
    return made if type(slot) is Placeholder else set_each(made, slot.__set__, values)


def set_dicts(made: Objects, dicts: Iterable[Any]) -> Objects:
    return set_each(made, getattr(layout.dict_descriptor(type(made[0])), "__set__", None), dicts)


def update_dict(obj: object, attributes: dict[Any, Any]) -> None:
    """The `__dict__` of a `SimpleNamespace` cannot be replaced."""
    vars(obj).update(attributes)


def set_attributes(made: Objects, names: Sequence[str], *columns: Iterable[Any]) -> Objects:
    """This makes no dict for each instance, and so takes far less time and memory."""
    is_plain = layout.defining_class(type(made[0]), "__setattr__") is object
    for name, values in zip(names, columns, strict=True):  # `setattr` is the quicker of the two.
        set_each(made, setattr if is_plain else object.__setattr__, repeat(name), values)
    return made
