"""Puts a worker's libraries back as they were before it loaded a snapshot.

The rule is the snapshot's own: a change that would be carried to a worker is one that is undone.
So is whatever holds the user's objects, and what has been cached.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable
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

_MISSING = object()


class Baseline:
    """The state of the libraries while none of the user's code is loaded."""

    def __init__(self) -> None:
        self._places = 0
        self._caches: list[Any] = []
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
        fresh = ledger.places[self._places :]
        if not fresh:
            return False
        self._places += len(fresh)
        for place in fresh:
            if place.holds_attributes and not changes.is_machinery(place):
                values = list(place.values)
                self._caches += collector.of_types(values, [peek.LRU_CACHE])
                self._thread_locals += collector.of_types(values, [threading.local])
        self._undo = [*_adapters.marks(), imports.mark_callbacks()]
        self._undo += (_mark_thread_local(local) for local in self._thread_locals)
        return True

    def roll_back(self, preface: Preface) -> None:
        """Go back, as far as that can be done."""
        words = frozenset(preface.interned)
        vocabulary = Vocabulary(words, words, preface.assigned)
        finder = changes.Finder(vocabulary, Survey(vocabulary.assigns), set())
        for undo in self._undo:
            undo()
        for place in ledger.changed():
            is_own_cache = changes.is_machinery(place) and index.is_cache(place.path)
            if place.live is not sys.modules and not is_own_cache:
                patching.make(_reversal(place, finder), place.owner)
        for cache in self._caches:
            # One that is called without arguments is how a library does something only once.
            if cache.cache_info().currsize and _takes_arguments(cache):
                cache.cache_clear()
        sys.modules.update(self._modules)


def _reversal(place: Place, finder: changes.Finder) -> Change:
    found = finder.change_in(place)
    applied = patching.inherited.get(id(place.live))
    is_cache = index.is_cache(place.path) and not changes.is_machinery(place)
    is_cache &= len(place.path) == 2 and not place.holds_attributes
    keys, values = place.contents()
    if not place.is_mapping:
        undone = found or is_cache or applied is not None or finder.holds_users(values)
        return Change(place.path, [], [], [], list(place.values if undone else values))
    touched = [*(applied or ()), *(k for k, _ in (found.assigned if found else ()))]
    asked_for = set(map(_identity, [*touched, *(found.deleted if found else ())]))
    before = {_identity(k): (k, value) for k, value in zip(place.keys, place.values, strict=True)}
    reversal = Change(place.path, [], [], [], None)
    for key, value in zip(keys, values, strict=True):
        old = before.pop(_identity(key), (key, _MISSING))[1]
        if old is value:
            continue
        if is_cache or _identity(key) in asked_for or finder.holds_users([key, value]):
            if old is _MISSING:
                reversal.deleted.append(key)
            else:
                reversal.assigned.append((key, old))
    reversal.defaults.extend(pair for at, pair in before.items() if at in asked_for)
    return reversal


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
