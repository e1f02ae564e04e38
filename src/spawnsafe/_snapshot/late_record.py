"""Guesses what the program changed in a library before the baseline had a record of it.

That happens with `get_context()`, and with `install()` after the imports. `library_state` then asks
for guesses, in the parent. The evidence is the user's code: `lib.config.level = 3` *names*
(mentions) `config` and assigns `level`, so the present value of that attribute is carried. A change
that leaves no such trace is missed.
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
from .._pickling.pickler import Classifier
from .library_changes import Difference
from .program import Program

_PER_THREAD = (storage.THREAD_LOCAL, storage.CONTEXT_VALUE)


def guess_differences(program: Program, classifier: Classifier) -> list[Difference]:
    """Return edits that give a fresh import the values that the program may have set.

    Those values are added to `classifier.patched`, since a worker cannot find them by their paths.
    """
    guesser = _Guesser(program, classifier)
    guesses = [d for g in baseline.groups() if not g.is_exact for d in guesser.in_group(g)]
    for entry, guess in guesses:  # A value that has another holder keeps its path through that.
        ids = (id(value) for _, value in guess.assigned)
        classifier.patched.update(key for key in ids if baseline.holders.get(key) == entry.number)
    for entry in baseline.suspects(map(package_of, recorded_late)):
        if not entry.group.is_exact and entry.storage in storage.NAMESPACES:
            assigned = edit.assigned if (edit := entry.edit()) else []
            classifier.patched.update(id(v) for _, v in assigned if type(v) is FunctionType)
    return guesses


@functools.cache
def _string_keys(group: Group, _size: int) -> frozenset[str]:
    """Return the strings among a group's keys. `_size` renews the cache as the group grows."""
    return frozenset(key for keys in group.keys for key in keys if type(key) is str)


class _Guesser:
    def __init__(self, program: Program, classifier: Classifier) -> None:
        self._code = program.code_names
        self._shared = classifier.shared_containers
        self._packages = {name.partition(".")[0] for name in program.libraries}
        # If the user's code names a library's function, such as `set_level`, it may have called it.
        # The keys here are the globals that such functions assign, as (id of the namespace, name).
        # The value says whether the function does more than assign globals.
        self._set_by_calls: dict[tuple[int, str], bool] = {}
        modules = (m for g in baseline.groups() if g.storage is storage.GLOBALS for m in g.objects)
        for function in (m[name] for m in modules for name in self._code.named & m.keys()):
            if type(function) is FunctionType and (names := bytecode.rebound(function.__code__)):
                does_more = bytecode.names(function.__code__) > names
                self._set_by_calls |= {(id(function.__globals__), n): does_more for n in names}
        self._assigned = self._code.assigned | {name for _, name in self._set_by_calls}

    def in_group(self, group: Group) -> Iterator[Difference]:
        """Yield guesses: of whole objects, or of just the keys that the user's code mentions."""
        how = group.storage
        words = self._assigned if how.is_attribute else self._code.strings
        has_words = how.can_change and not words.isdisjoint(_string_keys(group, len(group.keys)))
        is_per_thread = how in _PER_THREAD
        has_no_keys = isinstance(how, storage.Items) or how is storage.RANDOM
        whole_if_named = has_no_keys and group.package in self._packages
        has_shared = not self._shared.keys().isdisjoint(map(id, group.objects))
        if not (has_words or is_per_thread or whole_if_named or has_shared):
            return
        for index, (obj, keys) in enumerate(zip(group.objects, group.keys, strict=True)):
            if id(obj) in self._shared or is_per_thread or (whole_if_named and self._is_named(obj)):
                yield from self._whole_object(Entry(group.first_number + index))
            elif has_words and not words.isdisjoint(k for k in keys if type(k) is str):
                yield from self._named_keys(Entry(group.first_number + index), words)

    def _is_named(self, obj: object) -> bool:
        """Whether the code names a global that holds an object, and that global's package."""
        holder = baseline.holder_of(obj)
        if holder is None or holder.storage not in storage.NAMESPACES:
            return False
        if holder.group.package not in self._packages:
            return False
        may_be_seeded = hasattr(type(obj), "getrandbits") and "seed" in self._code.named
        return may_be_seeded or paths.links_to(obj)[-1][1] in self._code.named

    def _whole_object(self, entry: Entry) -> Iterator[Difference]:
        edit = entry.storage.edit(entry.obj, (), ())  # From empty rows: all the contents.
        if edit is None or entry.storage is storage.GLOBALS:
            return
        if id(entry.obj) not in self._shared and entry.storage is not storage.RANDOM:
            if edit.items is not None and not graph.is_plain(edit.items):
                return
            is_imported = entry.group.package in self._packages
            kept = [pair for pair in edit.assigned if is_imported or graph.is_plain(pair[1])]
            edit = edit._replace(assigned=[pair for pair in kept if pair[1] is not storage.Empty])
        if edit.assigned or edit.items is not None:
            yield Difference(entry, edit)

    def _named_keys(self, entry: Entry, words: frozenset[str]) -> Iterator[Difference]:
        path = paths.path_of(entry.obj)
        if path and (isinstance(entry.storage, storage.Table) or entry.storage is storage.SLOTS):
            pairs = zip(*entry.present(), strict=False)
            named = [(key, value) for key, value in pairs if type(key) is str and key in words]
            if assigned := [pair for pair in named if self._may_be_set(entry, path, *pair)]:
                yield Difference(entry, storage.Edit(assigned, []))

    def _may_be_set(self, entry: Entry, path: paths.Path, key: str, value: Any) -> bool:
        if key.startswith("__"):
            return False
        does_more = self._set_by_calls.get((id(entry.obj), key))
        if does_more is not None:  # Leave out a flag like `_ready`, or a worker would skip set-up.
            return graph.is_plain(value) and not (does_more and value is True and key[0] == "_")
        if not entry.storage.is_attribute:  # A dict's item, at most two steps from its module.
            is_data = not is_definition(value) and not namespace_of(value)
            return is_data and path[0].partition(".")[0] in self._packages and len(path) <= 3
        # `x.level = 3` may be about any object, so the code must also name this attribute's owner.
        owner = path[-1][1] if path[1:] else path[0].rpartition(".")[2]
        names_owner = owner in self._code.named or path[0] in self._code.named
        names_owner |= any(owner in text.split(".") for text in self._code.strings)
        is_setting = graph.is_plain(value) or type(value) is functools.partial
        return names_owner and is_setting and key in self._code.assigned
