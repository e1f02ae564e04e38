"""Remembers how the results of `spawnsafe.remade` were made, for `_pickling.reopening`."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from .. import _state
from .._compat import layout
from .._compat.records import NamedTuple


class Making(NamedTuple):
    factory: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    attributes: frozenset[str]  # The names of those that the new object had.


_RESET = (_state.AT_SNAPSHOT_END, _state.AT_EXIT)
by_id: dict[int, Making] = _state.container({}, *_RESET)
_watchers: dict[int, object] = _state.container({}, *_RESET)  # Weak references, by id.
# The objects that allow no weak reference. If one were freed, another could get its id.
_held: dict[int, object] = _state.container({}, *_RESET)
_sweep_at = _state.Value(0)


def remember(obj: object, factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    key, cls = id(obj), type(obj)
    if cls.__weakrefoffset__:
        _watchers[key] = weakref.ref(obj, functools.partial(_forget, key, by_id, _watchers))
    else:
        if len(_held) >= _sweep_at.value:
            drop_unused()
        _held[key] = obj
    descriptor = layout.dict_descriptor(cls)
    slots = (slot.__name__ for slot in layout.all_slots(cls))
    attributes = frozenset(slots).union(descriptor.__get__(obj) if descriptor else ())
    by_id[key] = Making(factory, args, kwargs, attributes)


def _forget(key: int, makings: dict[int, Any], watchers: dict[int, Any], _dead: object) -> None:
    """It is given the tables, since at exit it may outlive this module's globals."""
    makings.pop(key, None)
    watchers.pop(key, None)


def drop_unused() -> None:
    """Free the held objects to which the program no longer refers."""
    for key in list(_held):
        if sys.getrefcount(_held.get(key)) <= 2:  # The table's reference, and the call's.
            _forget(key, by_id, _held, None)
    _sweep_at.value = 2 * len(_held)
