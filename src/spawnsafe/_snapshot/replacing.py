"""Puts one object for another throughout a worker, as when a placeholder gets its real value.

`gc.get_referrers` finds the holders, so `gc.freeze()` must not have been called since the load.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterable
from types import CellType
from typing import Any

from .._compat import layout
from .._inspect.ownership import user_modules
from .._pickling import placeholder


def retry_failed_loads() -> None:
    """Try once more what has failed to load: its hooks may have needed what came later."""
    made: dict[int, object] = {}  # By the id of the placeholder.
    for key, calls in list(placeholder.calls.items()):
        # If it fails again, its placeholder stays, and tells of the first failure.
        with contextlib.suppress(Exception, SystemExit), placeholder.loading():
            for function, args in calls:  # The first makes the object, and the rest fill it.
                result = function(*(made.get(id(part), part) for part in args))
                made.setdefault(key, result)
            if not placeholder.is_placeholder(made[key]):
                continue
        made.pop(key, None)
    for key in made:
        del placeholder.calls[key]
    replace_everywhere([(placeholder.failed.pop(key), new) for key, new in made.items()])


def replace_everywhere(pairs: list[tuple[object, Any]]) -> None:
    """Put the second of each pair for the first."""
    referrers = gc.get_referrers(*(old for old, _ in pairs)) if pairs else []
    holders = [obj for obj in referrers if obj is not placeholder.failed]
    # `__main__` is older than the snapshot, so an earlier `gc.freeze()` may have hidden its dict.
    holders += map(layout.namespace_of, user_modules().values())
    replace_in(holders, {id(old): new for old, new in pairs})


def replace_in(holders: Iterable[Any], new: dict[int, Any]) -> None:
    """Replace objects, given by their ids, in the dicts, lists, cells and slots that hold them."""
    for holder in holders:
        kind = type(holder)
        if issubclass(kind, dict):
            dict.update(holder, [(k, new[id(v)]) for k, v in dict.items(holder) if id(v) in new])
        elif kind is list:
            holder[:] = [new.get(id(item), item) for item in holder]
        for field in fields_of(kind):
            with contextlib.suppress(AttributeError, ValueError, KeyError):  # Empty, or it stays.
                field.__set__(holder, new[id(field.__get__(holder))])


def fields_of(kind: type) -> list[Any]:
    """Return the descriptors of a class's slots, or that of a cell's contents."""
    return [vars(CellType)["cell_contents"]] if kind is CellType else layout.all_slots(kind)
