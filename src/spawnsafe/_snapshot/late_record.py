"""Guesses what the program changed in a library before spawnsafe had a record of it.

That is so with `get_context()`, and with `install()` after the imports. The evidence is the user's
own objects in the library, and the names in the user's code. A change with neither is missed.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from .._compat.layout import namespace_of
from .._inspect import bytecode, graph
from .._inspect.ownership import is_definition, package_of, recorded_late
from .._libraries import baseline, paths, storage
from .._libraries.baseline import Entry, Group
from .._libraries.storage import Edit
from .._pickling.pickler import Classifier
from .library_changes import Difference
from .program import Program

_PER_THREAD = (storage.THREAD_LOCAL, storage.CONTEXT_VALUE)


def differences(program: Program, classifier: Classifier) -> list[Difference]:
    """Return edits that give a fresh import the values that the program may have set."""
    guesser = _Guesser(program, classifier)
    found = [d for g in baseline.groups() if not g.is_exact for d in guesser.in_group(g)]
    for entry, guess in found:  # A value that was first found elsewhere has a path of its own.
        ids = (id(value) for _, value in guess.assigned)
        classifier.patched.update(at for at in ids if baseline.holders.get(at) == entry.number)
    for entry in baseline.suspects(set(map(package_of, recorded_late))):
        if not entry.group.is_exact and entry.storage in (storage.GLOBALS, storage.CLASS):
            edit = entry.edit() or Edit([], [])
            classifier.patched.update(id(v) for _, v in edit.assigned if type(v) is FunctionType)
    return found


@functools.cache
def _words_in(group: Group, _size: int) -> frozenset[str]:
    return frozenset(key for keys in group.keys for key in keys if type(key) is str)


class _Guesser:
    def __init__(self, program: Program, classifier: Classifier) -> None:
        self._words = program.code_names
        self._classifier = classifier
        self._packages = {name.partition(".")[0] for name in program.libraries}
        self._assigned = self._words.assigned | {name for _, name in self._set_by_calls}

    @functools.cached_property
    def _set_by_calls(self) -> dict[tuple[int, str], bool]:
        """The globals that are assigned by the libraries' functions which the user's code names.

        With each is whether the function does more, for which a flag that it raises may vouch.
        """
        named = self._words.named
        modules = (m for g in baseline.groups() if g.storage is storage.GLOBALS for m in g.objects)
        called = (module[name] for module in modules for name in named & module.keys())
        return {
            (id(function.__globals__), name): bytecode.names(function.__code__)
            > bytecode.rebound(function.__code__)
            for function in called
            if type(function) is FunctionType
            for name in bytecode.rebound(function.__code__)
        }

    def in_group(self, group: Group) -> Iterator[Difference]:
        how = group.storage
        words = self._assigned if how.form == ".{}" else self._words.strings
        is_whole = how.is_whole or how in _PER_THREAD or how is storage.RANDOM
        has_words = how.can_change and not words.isdisjoint(_words_in(group, len(group.keys)))
        is_whole &= how in _PER_THREAD or group.package in self._packages
        has_held = not self._classifier.shared_containers.keys().isdisjoint(map(id, group.objects))
        if not (is_whole or has_words or has_held):
            return
        for at, (obj, keys) in enumerate(zip(group.objects, group.keys, strict=True)):
            is_held = id(obj) in self._classifier.shared_containers
            if is_held or (is_whole and self._is_named(obj)) or how in _PER_THREAD:
                yield from self._all_of(Entry(group.first_number + at), is_held)
            elif has_words and not words.isdisjoint(k for k in keys if type(k) is str):
                yield from self._named_in(Entry(group.first_number + at), words)

    def _is_named(self, obj: object) -> bool:
        """Whether the code names a global that holds an object, and that global's package."""
        holder = baseline.holder_of(obj)
        if holder is None or holder.storage not in (storage.GLOBALS, storage.CLASS):
            return False
        if holder.group.package not in self._packages:
            return False
        is_generator = hasattr(type(obj), "getrandbits") and "seed" in self._words.named
        return is_generator or paths.links_to(obj)[-1][1] in self._words.named

    def _all_of(self, entry: Entry, is_held: bool) -> Iterator[Difference]:
        edit = entry.storage.edit(entry.obj, (), ())
        if edit is None or entry.storage is storage.GLOBALS:
            return
        if not is_held and entry.storage is not storage.RANDOM:
            if edit.items is not None and not graph.is_plain(edit.items):
                return
            is_named = entry.group.package in self._packages
            kept = [p for p in edit.assigned if graph.is_plain(p[1]) or is_named]
            edit = edit._replace(assigned=[p for p in kept if p[1] is not storage.Empty])
        if edit.assigned or edit.items is not None:
            yield Difference(entry, edit)

    def _named_in(self, entry: Entry, words: frozenset[str]) -> Iterator[Difference]:
        path = paths.path_of(entry.obj)
        if path is None or not isinstance(entry.storage, storage.Entries | storage.Slots):
            return
        pairs = zip(*entry.present(), strict=False)
        named = [(key, value) for key, value in pairs if type(key) is str and key in words]
        assigned = [pair for pair in named if self._may_be_set(entry, path, *pair)]
        if assigned:
            yield Difference(entry, Edit(assigned, []))

    def _may_be_set(self, entry: Entry, path: paths.Path, key: str, value: Any) -> bool:
        if key.startswith("__"):
            return False
        if (id(entry.obj), key) in self._set_by_calls:
            return graph.is_plain(value) and not (
                value is True and key[0] == "_" and self._set_by_calls[id(entry.obj), key]
            )
        if entry.storage.form != ".{}":
            is_entry = not is_definition(value) and not namespace_of(value)
            return is_entry and path[0].partition(".")[0] in self._packages and len(path) <= 3
        owner = path[-1][1] if path[1:] else path[0].rpartition(".")[2]
        names_owner = owner in self._words.named or path[0] in self._words.named
        names_owner |= any(owner in text.split(".") for text in self._words.strings)
        is_setting = graph.is_plain(value) or type(value) is functools.partial
        return names_owner and is_setting and key in self._words.assigned
