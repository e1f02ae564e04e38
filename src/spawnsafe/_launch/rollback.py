"""Puts a worker's libraries back as they were before it loaded a snapshot.

The rule is the snapshot's own: every difference from the baseline is undone, unless it is denied.
Where that cannot be done, or would not be safe, the worker is not used again.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .. import _adapters, _state
from .._adapters import recorders
from .._compat import imports, interpreter, layout
from .._compat.interpreter import no_warnings
from .._compat.layout import module_name_of, namespace_of
from .._inspect import graph
from .._inspect.ownership import MAIN_NAMES, user_modules
from .._libraries import baseline, importing, recorded_calls, storage
from .._pickling.recipes import private_maps
from .._snapshot import library_changes, library_patches
from .._snapshot.library_changes import Difference
from .._snapshot.restore import muted


class LibraryRollback:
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
        importing.always_checks.value = True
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
        imports.remove_lazy_modules()
        with layout.caching_per_class():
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
        for setting in library_patches.replaced_settings[::-1]:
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
        if recorders.torch_libraries:
            yield "it has operators of the program's, which torch cannot forget"
        for call in recorded_calls.calls.values():
            is_inherited = any(call is one for one in self._inherited_calls)
            if not is_inherited or not graph.is_plain(call[2:]) or "register" in call.name.lower():
                yield f"it called {call.module}.{call.name}, which cannot be undone"
        for one in changed:
            for difference in one.differences:
                how = difference.entry.storage
                is_summary = type(how) is storage.CopiedState
                is_summary &= difference.entry.number not in self._states
                if (is_summary and how is not storage.CACHE) or library_changes.why_unsafe(
                    difference
                ):
                    yield f"{one.name} has changed, and that cannot be undone"


def _exported_states() -> Iterator[tuple[int, storage.Edit]]:
    """Yield what restores each random generator and the like, of which the record has a summary."""
    for group in baseline.groups():
        if group.storage in (storage.RANDOM, storage.PICKLED_STATE):
            for number, obj in enumerate(group.objects, group.first_number):
                edit = group.storage.edit(obj, (), ())
                if edit is not None and edit.assigned[0][1] is not storage.Empty:
                    yield number, edit


def _undo(difference: Difference) -> None:
    entry, edit = difference
    if entry.storage is storage.CACHE:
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


# SECTION: Removes the user's code and data from a worker, and checks that they have really gone.


class _LeakProbe:
    """Put among a module's globals, it lives for as long as any of the module's functions does."""


def new_main() -> None:
    """Replace `__main__` with an empty module, which no running frame holds."""
    sys.modules.update(dict.fromkeys(MAIN_NAMES, ModuleType("__main__")))


class UserCodeUnload:
    """Everything that is younger than the last `gc.freeze()` is expected to go."""

    def __init__(self) -> None:
        self._witnesses: list[weakref.ref[Any]] = []

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        """The caller drops its own references in this block, while the user's modules are there."""
        with (
            muted(),
            no_warnings(),
            interpreter.collector_paused(),
            contextlib.ExitStack() as stack,
        ):
            # In a cycle, all dies in one collection, and so no weak reference calls back.
            everything = gc.get_objects()
            self._look_over(everything, stack)
            everything.append(everything)
            del everything
            yield
            for name in user_modules():
                del sys.modules[name]
            new_main()
            _state.end_snapshot()
            gc.collect()
            if not self.is_complete():  # A native object may have held on until it was freed.
                gc.collect()

    def is_complete(self) -> bool:
        """Whether nothing holds the user's state. What does may act on it in the next epoch."""
        return all(witness() is None for witness in self._witnesses)

    def _look_over(self, everything: list[Any], stack: contextlib.ExitStack) -> None:
        modules = user_modules()
        kinds = list(map(type, everything))
        inherited = {id(type(obj)) for obj in _state.kept_alive}
        watched: list[object] = [*private_maps]
        for kind in dict(zip(map(id, kinds), kinds, strict=True)).values():
            if issubclass(kind, BaseException):  # A library may keep why an import has failed.
                for error in interpreter.of_types(everything, [kind]):
                    BaseException.with_traceback(error, None)
            is_users = module_name_of(kind) in modules
            if is_users:
                watched.append(kind)
            # A forked worker's end runs no destructor, and one might remove the parent's files.
            finalised = layout.defining_class(kind, "__del__") and not layout.is_native(kind)
            if finalised and (is_users or id(kind) in inherited):
                if not is_users:
                    stack.callback(_put_back, kind, layout.class_dict(kind).get("__del__"))
                layout.set_class_attribute(kind, "__del__", _do_nothing)
        for module in modules.values():
            watched.append(namespace_of(module).setdefault("__witness__", _LeakProbe()))
        self._witnesses += map(weakref.ref, watched)


def _do_nothing(_self: object) -> None:
    pass


def _put_back(cls: type, finaliser: object) -> None:
    if finaliser is None:
        layout.delete_class_attribute(cls, "__del__")
    else:
        layout.set_class_attribute(cls, "__del__", finaliser)
