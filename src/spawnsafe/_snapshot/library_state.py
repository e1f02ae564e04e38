"""Gathers in the parent, for one snapshot, all that a worker's libraries must be given.

`capture` asks, and `library_patches` applies the result in a worker. The result has patches for
changed globals, recorded calls, and *import values*: the numbers and strings that imports
gave to libraries' globals. A worker's import may compute different values: the time, a uuid, or a
copy of another library's setting that the program had changed before this import.
"""

from __future__ import annotations

import marshal
import math
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType
from typing import Any

from .. import _state
from .._compat import memory_maps
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from .._inspect.ownership import package_of
from .._libraries import baseline, importing, paths, recorded_calls, recording, storage
from .._pickling import references, set_tables
from .._pickling.pickler import Classifier
from . import library_changes, signal_handlers, worker_options
from .headers import Constant
from .library_changes import is_excluded
from .library_patches import Change, ImportValues, LibraryState, Patch
from .reporting import Loss

_TOO_MANY_CALLS = "It was called in too many ways for each to be remembered."
_LARGEST_IMPORT_VALUE = 300  # Bytes. This and the next keep what every snapshot carries small.
_LONGEST_CONSTANT = 64  # Characters.

_digests: dict[int, _Digest] = _state.container(
    {}, baseline.CLEARED
)  # By the group's first number.


class GatheredLibraryState:
    """The patches and calls that travel, and the losses. Also updates `classifier`."""

    def __init__(self, classifier: Classifier) -> None:
        self.losses: list[tuple[str, Loss]] = []  # With the module of each.
        self.replaces_code = False  # Whether the program has replaced a library's function.
        # By a package and its setter: the entry in `losses` for a call that cannot be carried.
        self.withheld_calls: dict[tuple[str, str], tuple[str, Loss]] = {}
        self._classifier = classifier
        changed_globals = library_changes.changed_globals()
        causes = library_changes.withheld_globals(changed_globals, classifier)
        self._patches = []
        for changed in changed_globals:
            if changed.name not in causes:
                changes = list(map(self._change, changed.differences))
                self._patches.append(Patch(changed.name, changed.module, changes))
            else:
                self._withhold(changed, causes[changed.name])
        handler_calls, self.withheld_handlers = signal_handlers.split(classifier)
        self._calls = [*self._carried_calls(), *handler_calls]
        self.losses += ((name, Loss.of_fault(name, why)) for name, why in importing.faults.items())
        self._add_stream_wrappers()

    def state(self, is_wanted: Callable[[str], bool] = lambda _: True) -> LibraryState:
        """Return the state of the modules whose names pass a test."""
        return LibraryState(
            [call for call in self._calls if is_wanted(call.module)],
            [patch for patch in self._patches if is_wanted(patch.module)],
        )

    def _change(self, difference: library_changes.Difference) -> Change:
        entry, edit = difference
        if entry.storage in storage.NAMESPACES:
            keys, values = entry.recorded
            self.replaces_code |= any(
                callable(new) and key in keys and not _is_unwrapped(values[keys.index(key)], new)
                for key, new in edit.assigned
            )
        if entry.storage is storage.INSTANCE_CLASS:
            self._classifier.first_classes[id(entry.obj)] = entry.recorded[1][0]
        assigned = [(k, references.with_worker_thread_ident(v, k)) for k, v in edit.assigned]
        edit = edit._replace(assigned=assigned)
        path: Any = paths.path_of(entry.obj)  # A global with no path has been withheld.
        has_order = entry.storage is storage.SET and set_tables.with_an_order([entry.obj])
        table = set_tables.table_of(entry.obj) if has_order else None
        return Change(path, entry.storage.name, edit, table)

    def _withhold(self, changed: library_changes.ChangedGlobal, cause: str) -> None:
        if not library_changes.is_harmless(changed):
            self.losses.append((changed.module, Loss.of_library(changed.name, cause)))
        for entry, _ in changed.differences:
            self._classifier.stale.update(id(link.obj) for link, _ in paths.links_to(entry.obj))
            self._classifier.stale.add(id(entry.obj))

    def _carried_calls(self) -> Iterator[recorded_calls.RecordedCall]:
        for module, setter in sorted(recorded_calls.unrecorded):
            if not is_excluded(name := f"{module}.{setter}"):
                self.losses.append((module, Loss.of_library(name, _TOO_MANY_CALLS)))
        for call in recorded_calls.calls_to_repeat():
            name = f"{call.module}.{call.name}"
            if is_excluded(name):
                continue
            cause = library_changes.obstacle_in(call, self._classifier)
            if cause is None:
                yield call
                if call.is_seeding:
                    self.losses.append((call.module, Loss.of_seed(name)))
            else:
                loss = Loss.of_library(name, cause.replace("It", "Its argument", 1))
                self.losses.append((call.module, loss))
                self.withheld_calls[package_of(call.module), call.name] = call.module, loss

    def _add_stream_wrappers(self) -> None:
        """Carry the wrappers that a library, such as colorama, has put around stdout or stderr."""
        streams = self._classifier.streams  # These are pickled as references to the worker's own.
        for name, wrapper in references.library_stream_wrappers().items():
            path, reference = f"sys.{name}", streams.pop(id(wrapper), None)
            cause = library_changes.obstacle_in(wrapper, self._classifier)
            if worker_options.library_overrides.get(path, cause is None):
                edit = storage.Edit([(name, wrapper)], [])
                change = Change(("sys",), storage.GLOBALS.name, edit)
                self._patches.append(Patch(path, "sys", [change]))
            elif reference is not None:
                streams[id(wrapper)] = reference
                if cause is not None and path not in worker_options.library_overrides:
                    self.losses.append(("sys", Loss.of_library(path, cause)))


def _is_unwrapped(old: object, new: object) -> bool:
    """Whether a global differs only because the fresh import has a wrapper of ours in it.

    That process wraps `os.stat`, for one, so a library's `from os import stat` gets the wrapper.
    """
    return old is baseline.Unknown and type(new) is BuiltinFunctionType


def entries_made_by_hand() -> dict[str, object]:
    """Return the entries of `sys.modules` that no import has made: aliases, mocks and None."""
    entries = importing.entries_not_imported().items()
    return {name: entry for name, entry in entries if not is_excluded(name)}


class _Digest(NamedTuple):
    """What every snapshot needs of one baseline group of modules, cached."""

    rows: storage.Row  # The digest is valid while the group has these rows of values,
    overrides: dict[str, bool]  # and `worker_options.library_overrides` equals this.
    import_values: bytes
    constants: dict[int, Constant]


def marshalled_import_values() -> list[bytes]:
    """Return the import values outside the standard library, as marshalled `ImportValues`."""
    return [_digest(g).import_values for g in _groups_of_modules() if g.package]


def sentinels() -> dict[int, Constant]:
    """Return the libraries' constants by the id of the value. The first name found wins."""
    constants: dict[int, Constant] = {}
    for group in reversed(_groups_of_modules()):
        constants.update(_digest(group).constants)
    return constants


def _groups_of_modules() -> list[baseline.Group]:
    return [group for group in baseline.groups() if group.storage is storage.GLOBALS]


def _digest(group: baseline.Group) -> _Digest:
    digest, rows = _digests.get(group.first_number), tuple(group.values)
    overrides = worker_options.library_overrides
    if not (digest and digest.overrides == overrides and storage.are_identical(digest.rows, rows)):
        names = (baseline.module_names[id(namespace)] for namespace in group.objects)
        modules = zip(names, group.keys, group.values, strict=True)
        by_module = {name: dict(_import_values(name, *row)) for name, *row in modules}
        constants = {
            id(value): Constant(module, key, value)
            for module, values in reversed(by_module.items())
            for key, value in values.items()
            if _may_be_sentinel(key, value)
        }
        by_import: ImportValues = {}
        for module, values in by_module.items():
            first_importer = importing.brought_by.get(module, module)
            for key, value in values.items():
                importer = recording.assigned_by.get((module, key), first_importer)
                by_import.setdefault((module, importer), {})[key] = value
        digest = _Digest(rows, overrides.copy(), marshal.dumps(by_import), constants)
        _digests[group.first_number] = digest
    return digest


def _may_be_sentinel(name: str, value: object) -> bool:
    if type(value) is float:
        return not math.isfinite(value)
    return type(value) is str and name.isupper() and 1 < len(value) < _LONGEST_CONSTANT


def _import_values(module: str, keys: storage.Row, row: storage.Row) -> Iterator[tuple[str, Any]]:
    for key, value in zip(keys, row, strict=False):
        if id(type(value)) in SCALARS and type(key) is str and not key.startswith("__"):
            is_hash = type(value) is int and abs(value) >= 1 << 32  # Perhaps that of an id.
            is_local = is_hash or memory_maps.may_be_id(value)
            is_small = sys.getsizeof(value) < _LARGEST_IMPORT_VALUE
            if is_small and not is_local and not is_excluded(f"{module}.{key}"):
                yield key, value
