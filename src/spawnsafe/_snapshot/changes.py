"""Finds what the program has changed in libraries.

Libraries also change themselves: they fill caches and note what they have set up in C. To copy
that would break a fresh import, so a change is carried only on evidence that it was asked for.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .._cpython import bytecode
from .._libraries import index, ledger
from .._libraries.places import SCALARS, Place
from .._ownership import namespace_of
from .._pickling import graph
from .._pickling.survey import Survey
from .patching import Change, inherited
from .program import Vocabulary
from .pruning import weigh
from .signs import (
    BOOKKEEPING,
    LATCH,
    SETTER,
    STREAMS,
    is_machinery,
    is_ours,
    is_singleton,
    is_stand_in,
    is_users_code,
    patcher_of,
)

_MISSING = object()
_MOST_ADDED = 2000


class Finder:
    """Compares libraries with the ledger."""

    def __init__(self, program: Vocabulary, survey: Survey, held: set[int]) -> None:
        self._program = program
        self._survey = survey
        self._held = held  # The ids of libraries' containers that the user's data refers to.
        self._judge = index.Judge()
        self._patchers: set[str] = set()  # Modules that have patched others for the program.
        self._spoken: dict[tuple[Any, ...], bool] = {}

    def changes(self) -> list[Change]:
        """Return all that a worker is to be given."""
        found = []
        for place, taken in index.borrowed.values():  # `from time import time`, under a patch.
            kept = [(key, value) for key, value in taken if place.live.get(key) is value]
            found.append(Change(place.path, kept, [], [], None))
        suspects = list(filter(self._is_worth_a_look, ledger.changed(or_seen_late=True)))
        changes = list(map(self.change_in, suspects))
        if self._patchers:  # Their patches count on what they have noted for themselves.
            pairs = zip(suspects, changes, strict=True)
            changes = [self.change_in(p) if p.path[0] in self._patchers else c for p, c in pairs]
        return [*found, *filter(None, changes)]

    def _is_worth_a_look(self, place: Place) -> bool:
        """Rule out quickly most places that are suspect only for having been seen late."""
        if place.exact or not place.is_unchanged():
            return True
        holds_users, words = index.summary_of(place, self._judge)
        if holds_users or id(place.live) in self._held:
            return True
        if not place.is_mapping:
            return place.path[-1] in self._program.named
        return not words.isdisjoint(self._set if place.holds_attributes else self._program.strings)

    @functools.cached_property
    def _set(self) -> frozenset[str]:
        """The attributes that the user's code may have set."""
        return self._program.assigned.union(name for _, name in self._set_by_calls)

    def change_in(self, place: Place) -> Change | None:
        """Return what the program has asked for in one place."""
        return self._in_mapping(place) if place.is_mapping else self._in_collection(place)

    def _is_live(self, place: Place) -> bool:
        return is_machinery(place) or index.is_cache(place.path)

    def _in_mapping(self, place: Place) -> Change | None:
        keys, values = place.contents()
        if len(keys) > len(place.keys) + _MOST_ADDED and not self.is_spoken_of(place, None):
            return None  # It is a cache, whatever its name.
        before = dict(zip(map(id, place.keys), place.values, strict=True))
        change = Change(place.path, [], [], [], None)
        latches = []
        for key, value in zip(keys, values, strict=True):
            old = before.pop(id(key), _MISSING)
            if is_ours(value):
                continue
            if old is value:
                if not place.exact:
                    self._guess(place, key, value, change)
            elif self._is_patch(place, old, value) or self._was_asked_for(
                place, key, value, is_new=old is _MISSING
            ):
                change.assigned.append((key, value))
            elif self._may_be_latch(place, value):
                latches.append((key, value))
        change.assigned.extend([p for p in latches if self._latch_is_safe(place, p[0], change)])
        if not self._is_live(place):
            gone = (key for key in place.keys if id(key) in before and id(type(key)) in SCALARS)
            change.deleted.extend(key for key in gone if self.is_spoken_of(place, key))
        return change if change.assigned or change.defaults or change.deleted else None

    def _is_patch(self, place: Place, old: object, value: object) -> bool:
        """Whether a library that the program uses, such as freezegun, has patched another."""
        patcher = patcher_of(place, old, value)
        if patcher is None or self._is_live(place):
            return False
        if {patcher, patcher.partition(".")[0]}.isdisjoint(self._program.named):
            return False
        self._patchers.add(patcher)
        return True

    def _was_asked_for(self, place: Place, key: Any, value: Any, *, is_new: bool) -> bool:
        named = place.holds_attributes and type(key) is str
        if named and (key in BOOKKEEPING or (place.path == ("sys",) and key in STREAMS)):
            return key in ("_", "__init_subclass__") and is_users_code(value)
        if named and self._program.assigns(key) and self.may_be_assigned(place, key):
            return True
        if named and issubclass(type(value), ModuleType):
            return False
        if self._is_live(place) or (named and index.is_cache(("", key))):
            if named:
                return len(place.path) <= 2 and is_users_code(value)
            is_table = not index.is_cache(place.path) and not place.path[0].startswith("torch")
            is_table |= place.path[-1] == "default_collate_fn_map"  # torch asks users to add to it.
            if place.path[-1] == "_cmaps":  # And matplotlib to this.
                return True
            return is_table and (is_users_code(key) or is_users_code(value))
        if self.holds_users([key, value]):
            return self.is_spoken_of(place, key) or self._travels_well([key, value])
        if is_singleton(place, key, value):
            return self._travels_well(value)
        if named and LATCH.search(key) and type(value) in (bool, int):
            return False
        if graph.is_plain(value) and id(type(key)) in SCALARS and (named or not is_new):
            return id(type(value)) in SCALARS or not named or self.is_spoken_of(place, key)
        return self.is_spoken_of(place, key) and not self._survey.loses_leaf([key, value])

    def may_be_assigned(self, place: Place, key: str) -> bool:
        """Where a namesake would do harm, the code must also name what it assigns to."""
        is_delicate = LATCH.search(key) or (self._is_live(place) and len(place.path) > 1)
        return not is_delicate or self._names_owner(place)

    def _names_owner(self, place: Place) -> bool:
        owner, program = place.path[-1].rpartition(".")[2], self._program
        if owner in program.named or place.path[-1] in program.named:
            return True
        return any(owner in text.split(".") for text in program.strings)

    def is_spoken_of(self, place: Place, key: Any) -> bool:
        """Whether the user's code names the place, or a setter of the library's does."""
        if id(place.live) in inherited or id(place.live) in self._held:
            return True
        if place.path[0] in self._patchers or (type(key) is str and key in self._program.strings):
            return True
        labels = (*place.path, *([key] if place.holds_attributes else []))
        if labels not in self._spoken:
            self._spoken[labels] = self._is_named_or_set(place, set(labels[1:]))
        return self._spoken[labels]

    def _is_named_or_set(self, place: Place, labels: set[Any]) -> bool:
        if not labels.isdisjoint(self._program.named):
            return True
        module = namespace_of(sys.modules.get(place.path[0]))
        if any(type(module[name]) is BuiltinFunctionType for name in self._setters & module.keys()):
            return True  # What a setter written in C writes to cannot be seen.
        functions = [(f.__name__, bytecode.names(f.__code__)) for f in index.functions(place.path)]
        users = {name for name, words in functions if not labels.isdisjoint(words)} - {"__init__"}
        if any(SETTER.search(name) or name in self._program.named for name in users):
            return True
        if any(name in self._setters and not users.isdisjoint(words) for name, words in functions):
            return True  # The setter asks a getter for what it changes.
        return len(place.path) > 2 and any(  # A table in a class, which another module fills.
            SETTER.search(function.__name__) and labels <= bytecode.names(function.__code__)
            for module in index.importers(place.path)
            for function in index.functions((module,))
        )

    def _may_be_latch(self, place: Place, value: Any) -> bool:
        return len(place.path) == 1 and type(value) in (bool, int) and not self._is_live(place)

    def _latch_is_safe(self, place: Place, name: str, change: Change) -> bool:
        """A flag that says "set up" may travel if all that was set up beside it does."""
        carried = {key for key, _ in change.assigned}
        for function in index.functions(place.path):
            written = bytecode.rebound(function.__code__)
            others = written - {name}
            if name in written and others and not bytecode.imports(function.__code__):
                unchanged = {
                    k
                    for k, v in zip(place.keys, place.values, strict=True)
                    if place.live.get(k) is v
                }
                if others & carried and others <= carried | unchanged:
                    return True
        return False

    def _guess(self, place: Place, key: Any, value: Any, change: Change) -> None:
        """Judge an entry that was there when the place was first seen, which was late."""
        named = place.holds_attributes and type(key) is str
        if named and (key in BOOKKEEPING or key in STREAMS):
            return
        if id(type(value)) not in SCALARS and (index.is_users(value) or index.is_users(key)):
            if is_users_code(value) if self._is_live(place) else self._travels_well(value):
                change.assigned.append((key, value))
        elif self._is_live(place) and len(place.path) > 1:
            return
        elif named:
            if self._is_guessed_setting(place, key, value):
                change.assigned.append((key, value))
        elif type(key) is str and key in self._program.strings and self.is_spoken_of(place, None):
            if graph.is_plain(value):
                change.assigned.append((key, value))
            elif self._travels_well(value):
                change.defaults.append((key, value))
        elif index.is_users(key) and self._travels_well(value):
            change.assigned.append((key, value))

    def _is_guessed_setting(self, place: Place, key: str, value: Any) -> bool:
        if self._program.assigns(key):
            return self._names_owner(place) and (graph.is_plain(value) or is_stand_in(value))
        if len(place.path) > 1 or id(type(value)) not in SCALARS or self._is_live(place):
            return False
        return (place.path[0], key) in self._set_by_calls and not LATCH.search(key)

    @functools.cached_property
    def _setters(self) -> set[str]:
        """The names in the user's code that sound like setters."""
        return set(filter(SETTER.search, self._program.named))

    @functools.cached_property
    def _set_by_calls(self) -> set[tuple[str, str]]:
        """The modules and globals that are assigned by the setters that the user's code names."""
        modules = (place.live for place in ledger.places if len(place.path) == 1)
        called = (module[name] for module in modules for name in self._setters & module.keys())
        return {
            (function.__globals__.get("__name__", ""), name)
            for function in called
            if type(function) is FunctionType
            for name in bytecode.rebound(function.__code__)
        }

    def _in_collection(self, place: Place) -> Change | None:
        if self._is_live(place):
            return None
        items = list(place.contents()[1])
        before = set(map(id, place.values))
        added = [item for item in items if id(item) not in before]
        if place.is_unchanged():  # It was first seen late.
            wanted = any(map(index.is_users, items)) or (
                (place.path[-1] in self._program.named or id(place.live) in self._held)
                and self._is_module_named(place)
                and graph.is_plain(items)
            )
        else:
            wanted = self.holds_users(added) or self.is_spoken_of(place, None)
        if wanted and not self._survey.loses_leaf(added or items):
            return Change(place.path, [], [], [], items)
        return None

    def _is_module_named(self, place: Place) -> bool:
        return any(
            name.partition(".")[0] == place.path[0].partition(".")[0]
            for name in self._program.named
        )

    def holds_users(self, value: object) -> bool:
        """Whether a value is one of the user's objects, or has one close within it."""
        parts = graph.nearby([value], self._survey.is_shut, 400)
        return any(id(type(part)) not in SCALARS and index.is_users(part) for _, part in parts)

    def _travels_well(self, value: object) -> bool:
        return weigh(value, self._survey) is None and not self._survey.holds_leaf(value)


def patched_values(changes: list[Change]) -> Iterator[int]:
    """Yield the ids of what is found under a library's name only because it was put there."""
    for change in changes:
        for key, value in change.assigned:
            known = index.entries.get(id(value))
            if is_stand_in(value):
                yield id(value)
            elif known is None or (known.path == change.path and index.key_in(known, value) == key):
                claimed = getattr(value, "__name__", None) if type(value) is FunctionType else None
                if claimed == key or (known is not None and not known.exact):
                    yield id(value)
