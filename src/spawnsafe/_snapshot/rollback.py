"""Puts a worker's libraries back as they were before it loaded a snapshot.

The rule is the snapshot's own: every difference from the baseline is undone, unless it is denied.
Where that cannot be done, or would not be safe, the worker is not used again.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import _adapters
from .._cpython import imports, layout
from .._libraries import (
    baseline,
    compiled_state,
    importing,
    recorded_calls,
    storage,
    torch_operators,
)
from .._ownership import user_modules
from .._pickling import graph
from . import accessors, library_changes, withholding
from .library_changes import Difference


class Baseline:
    """The state of the libraries while none of the user's code is loaded."""

    def __init__(self) -> None:
        self._size = 0
        self._states: dict[int, storage.Edit] = {}  # By the numbers of their entries.
        self._changed: list[library_changes.ChangedGlobal] = []
        self._marked: set[str] = set()
        self._undo: list[Callable[[], object]] = []
        self._modules: dict[str, Any] = {}
        self._inherited_calls: list[recorded_calls.RecordedCall] = []

    def update(self) -> bool:
        """Take in the libraries that were imported since the last call; say if there were any."""
        _adapters.load()
        importing.catch_up(is_exact=True)
        importing.always_checks = True
        imports.watch(importing.observe_import)
        self._modules = sys.modules.copy()
        for name in user_modules():
            del self._modules[name]
        if self._size == baseline.size():
            return False
        self._size = baseline.size()
        self._marked = _adapters.imported_libraries()
        self._states = dict(_exported_states())
        self._undo = [*_adapters.marks(), imports.mark_callbacks()]
        return True

    def note_inherited_calls(self) -> None:
        """Take the setters called so far for the parent's, which each snapshot repeats."""
        self._inherited_calls = list(recorded_calls.calls.values())

    def obstacle(self) -> str | None:
        """Return why this process cannot go back, if it cannot."""
        imports.remove_placeholders()
        with layout.remembering():
            self._changed = library_changes.changed_globals()
            return next(self._obstacles(self._changed), None)

    def roll_back(self) -> None:
        """Go back, once `obstacle` has found nothing."""
        while self._changed:
            for difference in self._changed.pop().differences:
                entry = difference.entry
                if entry.number in self._states:
                    entry.storage.write(entry.obj, self._states[entry.number])
                else:
                    _undo(difference)
        for setting in accessors.replaced[::-1]:
            setting.apply()
        for undo in self._undo:
            undo()
        for name in importing.entries_not_imported().keys() - self._modules.keys():
            del sys.modules[name]
        sys.modules.update(self._modules)
        recorded_calls.calls.clear()
        self._inherited_calls.clear()

    def _obstacles(self, changed: list[library_changes.ChangedGlobal]) -> Iterator[str]:
        for library in _adapters.imported_libraries() - self._marked:
            yield f"it imported {library} during its work, and has no record of its settings"
        if torch_operators.living:
            yield "it has operators of the program's, which torch cannot forget"
        for call in recorded_calls.calls.values():
            is_inherited = any(call is one for one in self._inherited_calls)
            if not is_inherited or not graph.is_plain(call[2:]) or "register" in call.name.lower():
                yield f"it called {call.module}.{call.name}, which cannot be undone"
        for one in changed:
            for difference in one.differences:
                how = difference.entry.storage
                is_summary = type(how) is compiled_state.CopiedState
                is_summary &= difference.entry.number not in self._states
                if (is_summary and how is not compiled_state.CACHE) or withholding.unsafe(
                    difference
                ):
                    yield f"{one.name} has changed, and that cannot be undone"


def _exported_states() -> Iterator[tuple[int, storage.Edit]]:
    """Yield what restores each random generator and the like, of which the record has a summary."""
    for group in baseline.groups():
        if group.storage in (compiled_state.RANDOM, compiled_state.PICKLED_STATE):
            for number, obj in enumerate(group.objects, group.first_number):
                edit = group.storage.edit(obj, (), ())
                if edit is not None and edit.assigned[0][1] is not storage.Empty:
                    yield number, edit


def _undo(difference: Difference) -> None:
    entry, edit = difference
    if entry.storage is compiled_state.CACHE:
        entry.obj.cache_clear()
        entry.rewrite(*entry.present())
    elif entry.storage is not storage.CONTEXT_VALUE:  # Each snapshot has a context of its own.
        reverse = entry.storage.edit_between(*entry.present(), *entry.recorded)
        if reverse is not None and entry.storage.form == ".{}":  # Other names may be denied.
            names = {*edit.deleted, *(name for name, _ in edit.assigned)}
            assigned = [pair for pair in reverse.assigned if pair[0] in names]
            reverse = storage.Edit(assigned, [name for name in reverse.deleted if name in names])
        if reverse is not None:
            entry.storage.write(entry.obj, reverse)
