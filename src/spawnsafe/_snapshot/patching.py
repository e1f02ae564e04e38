"""Makes, in a worker's libraries, the changes that the program made in the parent's."""

from __future__ import annotations

import collections
import contextlib
import functools
from typing import Any

from .. import _lifetime
from .._cpython import imports, layout
from .._libraries import places
from .._libraries.places import Path
from .._pickling.tombstone import Tombstone
from .._records import NamedTuple

# By the id of each container that was changed here, its keys. This worker's workers need them too.
inherited: dict[int, list[Any]] = {}
_lifetime.at_end(inherited.clear)


class Change(NamedTuple):
    """What to do to one place in a library."""

    path: Path
    assigned: list[tuple[Any, Any]]
    defaults: list[tuple[Any, Any]]  # To be assigned only where the worker has no such key.
    deleted: list[Any]
    contents: list[Any] | None  # For a list or set.


def apply(changes: list[Change]) -> None:
    """Make the changes: each now, or when this worker imports its library."""
    for change in changes:
        imports.when_imported(change.path[0], functools.partial(_apply, change))


def restore_slots(settings: list[tuple[Path, str, object]]) -> None:
    """Fill slots of libraries' objects, in the same way."""
    for setting in settings:
        imports.when_imported(setting[0][0], functools.partial(_fill_slot, *setting))


def _fill_slot(path: Path, name: str, value: object) -> None:
    with contextlib.suppress(LookupError, AttributeError):  # The parent's library made it later.
        object.__setattr__(places.follow(path), name, value)


def restore_generators(states: list[tuple[Path, object]]) -> None:
    """Set libraries' random generators, in the same way."""
    for path, state in states:
        imports.when_imported(path[0], functools.partial(_set_state, path, state))


def _set_state(path: Path, state: object) -> None:
    with contextlib.suppress(LookupError, AttributeError):
        places.follow(path).setstate(state)


def _apply(change: Change) -> None:
    try:
        owner = places.follow(change.path)
    except (LookupError, AttributeError, TypeError):
        return  # The parent's library made this place at run time, and the worker's has not.
    keys = [*(key for key, _ in change.assigned + change.defaults), *change.deleted]
    inherited.setdefault(id(places.contents_of(owner)), []).extend(keys)
    make(change, owner)


def make(change: Change, owner: Any) -> None:
    """Make one change, to the object at its path."""
    live = places.contents_of(owner)
    if change.contents is not None:
        base = places.base_of(live)
        base.__init__(live, change.contents)
        return
    absent = [(key, value) for key, value in change.defaults if key not in live]
    if isinstance(owner, type):
        for key in set(change.deleted) & live.keys():
            layout.delete_class_attribute(owner, key)
        for key, value in change.assigned + absent:
            layout.set_class_attribute(owner, key, value)
        return
    mapping: Any = collections.OrderedDict if isinstance(live, collections.OrderedDict) else dict
    for key in change.deleted:
        mapping.pop(live, key, None)
    for key, value in change.assigned + absent:
        if type(key) is not Tombstone:
            mapping.__setitem__(live, key, value)
