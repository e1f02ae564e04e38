"""Returns a reusable DataLoader worker to the state that it had before it loaded a snapshot.

`reusable_worker` runs this between epochs. `LibraryRollback` undoes every difference from the
*baseline*, the record of what each library held after its import. As in a snapshot, it skips what
an adapter *denies*, that is, lists as not to be carried. `UserCodeUnload` drops the user's modules
and data.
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
from .._libraries import baseline, importing, recorded_calls, recording, storage
from .._pickling.recipes import private_maps
from .._snapshot import cached_definitions, library_changes
from .._snapshot.library_changes import Difference
from .._snapshot.restore import muted

# A few more modules slow each collection less than loading the cached definitions again would.
_GROWTH_TO_FREEZE = 1.02


class LibraryRollback:
    """The state of the libraries while none of the user's code is loaded."""

    def __init__(self) -> None:
        self._baseline_size = self._frozen_size = 0
        self._states: dict[int, storage.Edit] = {}  # From `_exported_states`.
        self._changed: list[library_changes.ChangedGlobal] = []
        self._adapted: set[str] = set()  # The libraries whose settings `_undo` restores.
        self._undo: list[Callable[[], object]] = []  # Each puts back what `update` found.
        self._modules: dict[str, Any] = {}
        self._inherited_calls: list[recorded_calls.RecordedCall] = []

    def update(self) -> None:
        """Record the libraries imported since the last call, and hide them from the collector."""
        _adapters.load()
        importing.note_as_imported(recording.loaded_modules(recording.examined))
        recording.catch_up()
        recording.finds_effects.value = True
        recording.begin()
        imports.watch(importing.observe_import)
        self._modules = sys.modules.copy()
        for name in user_modules():
            del self._modules[name]
        if self._baseline_size == baseline.size():
            return
        self._baseline_size = baseline.size()
        self._adapted = _adapters.imported_libraries()
        self._states = dict(_exported_states())
        self._undo = [*_adapters.undo_functions(), imports.mark_callbacks()]
        if self._baseline_size > _GROWTH_TO_FREEZE * self._frozen_size:
            self._frozen_size = self._baseline_size
            cached_definitions.drop()  # Once frozen, they could never be freed.
            gc.freeze()

    def note_inherited_calls(self) -> None:
        """Note which calls of compiled setters came from the parent: each snapshot repeats them."""
        self._inherited_calls = list(recorded_calls.calls.values())

    def why_irreversible(self) -> str | None:
        """Find what has changed. Return why that cannot be undone, or None if it can."""
        imports.remove_lazy_modules()
        _adapters.load()
        with layout.caching_per_class():
            self._changed = library_changes.changed_globals()
            return next(self._reasons(), None)

    def roll_back(self) -> None:
        """Undo the changes that `why_irreversible` has found."""
        while self._changed:
            for difference in self._changed.pop().differences:
                entry = difference.entry
                if entry.number in self._states:
                    entry.storage.write(entry.obj, self._states[entry.number])
                else:
                    _undo(difference)
        for undo in self._undo:
            undo()
        for name in importing.entries_not_imported().keys() - self._modules.keys():
            del sys.modules[name]
        sys.modules.update(self._modules)
        recorded_calls.calls.clear()
        self._inherited_calls.clear()

    def _reasons(self) -> Iterator[str]:
        for library in _adapters.imported_libraries() - self._adapted:
            yield f"it imported {library} during its work, and has no record of its settings"
        if recorders.torch_libraries:
            yield "it has operators of the program's, which torch cannot forget"
        for call in recorded_calls.calls.values():
            is_inherited = any(call is inherited for inherited in self._inherited_calls)
            # Only the parent's plain settings may stay, since the next snapshot sets them again.
            if not is_inherited or not graph.is_plain(call[2:]) or "register" in call.name.lower():
                yield f"it called {call.module}.{call.name}, which cannot be undone"
        for changed in self._changed:
            for difference in changed.differences:
                if not self._can_restore(difference) or library_changes.why_unsafe(difference):
                    yield f"{changed.name} has changed, and that cannot be undone"

    def _can_restore(self, difference: Difference) -> bool:
        """Whether the old state is known. Of a `CopiedState` the baseline has only a summary."""
        entry = difference.entry
        is_summary = isinstance(entry.storage, storage.CopiedState)
        return not is_summary or entry.number in self._states or entry.storage is storage.CACHE


def _exported_states() -> Iterator[tuple[int, storage.Edit]]:
    """Yield the entry number of each random generator or the like, and an edit to restore it."""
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
        # Of an object's attributes, undo only those in `edit`: the others may be denied.
        if reverse is not None and entry.storage.is_attribute:
            names = {*edit.deleted, *(name for name, _ in edit.assigned)}
            assigned = [pair for pair in reverse.assigned if pair[0] in names]
            reverse = storage.Edit(assigned, [name for name in reverse.deleted if name in names])
        if reverse is not None:
            entry.storage.write(entry.obj, reverse)


class _LeakProbe:
    """A probe among a module's globals, which stays alive while any of its functions does."""


def replace_main() -> None:
    """Replace `__main__` with an empty module, which no running frame holds."""
    sys.modules.update(dict.fromkeys(MAIN_NAMES, ModuleType("__main__")))


class UserCodeUnload:
    """Frees all that is younger than the last `gc.freeze()`, and checks that it has gone."""

    def __init__(self) -> None:
        self._probes: list[weakref.ref[Any]] = []

    @contextlib.contextmanager
    def unloading(self) -> Iterator[None]:
        """Unload the user's modules after this block, in which the caller drops its references."""
        with (
            muted(),
            no_warnings(),
            interpreter.collector_paused(),
            contextlib.ExitStack() as stack,
        ):
            # Put every object in one cycle. A weak reference that is collected along with its
            # target does not call back, so no callback of the program's runs.
            everything = gc.get_objects()
            self._prepare(everything, stack)
            everything.append(everything)
            del everything
            yield
            for name in user_modules():
                del sys.modules[name]
            cached_definitions.empty_kept_modules()
            replace_main()
            _state.AT_SNAPSHOT_END.fire()
            gc.collect()
            if not self.is_complete():  # A native object may have held on until it was freed.
                gc.collect()

    def is_complete(self) -> bool:
        """Whether the user's state was freed. A library might use a leftover next epoch."""
        is_freed = all(probe() is None for probe in self._probes)
        return is_freed and not cached_definitions.are_held_elsewhere()

    def _prepare(self, everything: list[Any], stack: contextlib.ExitStack) -> None:
        """Clear tracebacks, disable destructors, and take weak references to what must go."""
        modules, kept = user_modules(), cached_definitions.ids_to_keep()
        classes = list(map(type, everything))
        inherited = {id(type(obj)) for obj in _state.kept_alive}
        watched: list[object] = [*private_maps]
        for cls in dict(zip(map(id, classes), classes, strict=True)).values():
            if issubclass(cls, BaseException):  # A library may keep why an import has failed.
                for error in interpreter.instances_of_types(everything, [cls]):
                    BaseException.with_traceback(error, None)
            is_users = module_name_of(cls) in modules
            if is_users and id(cls) not in kept:
                watched.append(cls)
            # A forked worker exits without destructors, which might remove the parent's files.
            finalised = layout.defining_class(cls, "__del__") and not layout.is_native(cls)
            if finalised and (is_users or id(cls) in inherited):
                if not is_users:
                    stack.callback(_restore_finaliser, cls, layout.class_dict(cls).get("__del__"))
                layout.set_class_attribute(cls, "__del__", _do_nothing)
        for module in modules.values():
            watched.append(namespace_of(module).setdefault("__leak_probe__", _LeakProbe()))
        self._probes += map(weakref.ref, watched)


def _do_nothing(_self: object) -> None:
    pass


def _restore_finaliser(cls: type, finaliser: object) -> None:
    if finaliser is None:
        layout.delete_class_attribute(cls, "__del__")
    else:
        layout.set_class_attribute(cls, "__del__", finaliser)
