"""Puts a worker's libraries back as they were before it loaded a snapshot.

The rule is the snapshot's own: a change that would be carried to a worker is one that is undone.
So is whatever holds the user's objects, and what has been cached. What a library has set up for
itself stays, since some of that may be in C.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _adapters
from .._cpython import collector, imports, peek
from .._libraries import index, ledger
from .._libraries.places import SCALARS, Place
from .._ownership import user_modules
from .._pickling.survey import Survey
from . import changes, patching
from .patching import Change
from .preface import Preface
from .program import Vocabulary
from .signs import is_machinery

_MISSING = object()


class Baseline:
    """The state of the libraries while none of the user's code is loaded."""

    def __init__(self) -> None:
        self._places = 0
        self._caches: list[tuple[str, Any, int]] = []  # With their modules and first sizes.
        self._thread_locals: list[Any] = []
        self._undo: list[Callable[[], object]] = []
        self._modules: dict[str, Any] = {}

    def update(self) -> bool:
        """Take in the libraries that were imported since the last call; say if there were any."""
        _adapters.load()
        ledger.catch_up(exact=True)
        imports.watch(ledger.observe_import)
        self._modules = sys.modules.copy()
        for name in user_modules():
            del self._modules[name]
        if not self._take_in_places() and self._undo:
            return False
        self._undo = [*_adapters.marks(), imports.mark_callbacks()]
        self._undo += (_mark_thread_local(local) for local in self._thread_locals)
        return True

    def _take_in_places(self) -> bool:
        fresh = ledger.places[self._places :]
        self._places += len(fresh)
        for place in fresh:
            if place.holds_attributes and not is_machinery(place):
                values = list(place.values)
                self._caches += (
                    (place.path[0], cache, cache.cache_info().currsize)
                    for cache in collector.of_types(values, [peek.LRU_CACHE])
                )
                self._thread_locals += collector.of_types(values, [threading.local])
        return bool(fresh)

    def roll_back(self, preface: Preface) -> bool:
        """Go back; say whether each library is then sure to be consistent."""
        for undo in self._undo:
            undo()
        if self._take_in_places():  # This life has imported more, whose settings have no mark.
            self._undo.clear()
        reversal = _Reversal(preface)
        for place in ledger.changed():
            is_own_cache = is_machinery(place) and index.is_cache(place.path)
            if place.live is not sys.modules and not is_own_cache:
                patching.make(reversal.of(place), place.owner)
        for module, cache, first_size in self._caches:
            size = cache.cache_info().currsize
            if size and _takes_arguments(cache):
                cache.cache_clear()
            elif size > first_size:  # That is how a library does something only once.
                reversal.set_up.add(module)
        sys.modules.update(self._modules)
        return reversal.guessed.isdisjoint(reversal.set_up)


class _Reversal:
    """Works out how to undo changes.

    A module in both of its sets may now believe in a set-up of which a part has gone.
    """

    def __init__(self, preface: Preface) -> None:
        words = frozenset(preface.interned)
        self._vocabulary = Vocabulary(words, words, preface.assigned)
        self._finder = changes.Finder(self._vocabulary, Survey(self._vocabulary.assigns), set())
        self.guessed: set[str] = set()  # Modules that lose something which they did themselves.
        self.set_up: set[str] = set()  # Modules that keep something.

    def of(self, place: Place) -> Change:
        found = self._finder.change_in(place)
        applied = patching.inherited.get(id(place.live))
        is_cache = index.is_cache(place.path) and not is_machinery(place)
        is_cache &= len(place.path) == 2 and not place.holds_attributes
        if place.is_mapping:
            return self._of_mapping(place, found, applied or [], is_cache)
        values = place.contents()[1]
        if applied is None and not self._finder.holds_users(values):
            if not (found or is_cache):
                return Change(place.path, [], [], [], list(values))
            self.guessed.add(place.path[0])
        return Change(place.path, [], [], [], list(place.values))

    def _of_mapping(
        self, place: Place, found: Change | None, applied: list[Any], is_cache: bool
    ) -> Change:
        patched = set(map(_identity, applied))
        carried = [*(key for key, _ in found.assigned), *found.deleted] if found else []
        asked_for = set(map(_identity, carried))
        before = {_identity(k): (k, v) for k, v in zip(place.keys, place.values, strict=True)}
        reversal = Change(place.path, [], [], [], None)
        for key, value in zip(*place.contents(), strict=True):
            old = before.pop(_identity(key), (key, _MISSING))[1]
            if old is value:
                continue
            if _identity(key) not in patched and not self._is_users(place, key, value):
                is_asked_for = _identity(key) in asked_for and not self._is_lazy(place, key, old)
                if not (is_cache or is_asked_for):
                    self._note_kept(place, key, value)
                    continue
                self.guessed.add(place.path[0])
            if old is _MISSING:
                reversal.deleted.append(key)
            else:
                reversal.assigned.append((key, old))
        reversal.defaults.extend(p for at, p in before.items() if at in asked_for or at in patched)
        return reversal

    def _is_users(self, place: Place, key: Any, value: object) -> bool:
        assigned = place.holds_attributes and type(key) is str and self._vocabulary.assigns(key)
        if assigned and self._finder.may_be_assigned(place, key):
            return True
        return self._finder.holds_users([key, value])

    def _is_lazy(self, place: Place, key: Any, old: object) -> bool:
        """Whether a library has filled in a blank of its own accord."""
        was_blank = old is None or old is False or old is _MISSING
        return was_blank and place.holds_attributes and not self._finder.is_spoken_of(place, key)

    def _note_kept(self, place: Place, key: Any, value: object) -> None:
        is_flag = place.holds_attributes and not issubclass(type(value), ModuleType)
        is_flag &= not (type(key) is str and key.startswith("__"))
        if is_flag and not is_machinery(place):
            self.set_up.add(place.path[0])


def _identity(key: object) -> object:
    """Return what tells keys apart without running any code of theirs."""
    return (key,) if id(type(key)) in SCALARS else id(key)


def _takes_arguments(cache: Any) -> bool:
    with contextlib.suppress(ValueError):
        return any(call.args or call.kwargs for call in peek.cache_contents(cache)[1])
    return False


def _mark_thread_local(local: threading.local) -> Callable[[], None]:
    values = vars(local).copy()

    def undo() -> None:
        vars(local).clear()
        vars(local).update(values)

    return undo
