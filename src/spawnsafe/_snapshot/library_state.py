"""Gathers, for one snapshot, all that a worker's libraries must be given."""

from __future__ import annotations

import marshal
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _state
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from .._inspect.ownership import recorded_late
from .._libraries import baseline, importing, paths, recorded_calls, storage
from .._pickling import references
from .._pickling.pickler import Classifier
from . import library_changes, library_patches, worker_options
from .library_patches import Change, LibraryState, Patch
from .program import Program
from .reporting import Loss


class GatheredLibraryState:
    """The state that travels, and what stays behind."""

    def __init__(self, program: Program, classifier: Classifier) -> None:
        self.losses: list[tuple[str, Loss]] = []  # With the module of each.
        self._classifier = classifier
        self.replaces_code = False  # Whether a library's name now leads to another function.
        extra: list[library_changes.Difference] = []
        if recorded_late:
            from . import late_record

            extra = late_record.differences(program, classifier)
        changed = library_changes.changed_globals(extra)
        causes = library_changes.withheld_globals(changed, classifier)
        self._patches = []
        for one in changed:
            if one.name in causes:
                if not one.is_guess:  # A guess that cannot be carried is no sign of a change.
                    self._withhold(one, causes[one.name], classifier)
            else:
                changes = list(map(self._change, one.differences))
                self._patches.append(Patch(one.name, one.module, changes, one.is_guess))
        self._calls = list(self._carried_calls(classifier))
        self._settings = [
            one for one in library_patches.read_settings(program) if not is_denied(one.path)
        ]
        self._add_streams(classifier)

    def _add_streams(self, classifier: Classifier) -> None:
        """Carry the wrappers that a library, such as colorama, has put around the output."""
        for name, stream in references.library_stream_wrappers().items():
            own = classifier.streams.pop(id(stream), None)
            cause = library_changes.obstacle_in(stream, classifier)
            if worker_options.library_overrides.get(f"sys.{name}", cause is None):
                change = Change(
                    ("sys",), storage.GLOBALS.name, storage.Edit([(name, stream)], []), True
                )
                self._patches.append(Patch(f"sys.{name}", "sys", [change]))
            elif own is not None:
                classifier.streams[id(stream)] = own
                if cause is not None and f"sys.{name}" not in worker_options.library_overrides:
                    self.losses.append(("sys", Loss.of_library(f"sys.{name}", cause)))

    def _change(self, difference: library_changes.Difference) -> Change:
        entry, edit = difference
        if entry.storage in (storage.GLOBALS, storage.CLASS):
            keys = entry.recorded[0]
            self.replaces_code |= any(callable(new) and key in keys for key, new in edit.assigned)
        if entry.storage is storage.INSTANCE_CLASS:
            self._classifier.first_classes[id(entry.obj)] = entry.recorded[1][0]
        edit = edit._replace(
            assigned=[(k, references.with_worker_thread_ident(v, k)) for k, v in edit.assigned]
        )
        path: Any = paths.path_of(entry.obj)
        return Change(path, entry.storage.name, edit, entry.group.is_exact)

    def _withhold(
        self, changed: library_changes.ChangedGlobal, cause: str, classifier: Classifier
    ) -> None:
        if not library_changes.is_harmless(changed):
            self.losses.append((changed.module, Loss.of_library(changed.name, cause)))
        for entry, _ in changed.differences:
            classifier.stale.update(id(link.obj) for link, _ in paths.links_to(entry.obj))
            classifier.stale.add(id(entry.obj))

    def _carried_calls(self, classifier: Classifier) -> Iterator[recorded_calls.RecordedCall]:
        for call in list(recorded_calls.calls.values()):
            name = f"{call.module}.{call.name}"
            if not is_denied(name):
                cause = library_changes.obstacle_in(call, classifier)
                if cause is None:
                    yield call
                    if _is_seeding(call):
                        self.losses.append((call.module, Loss.of_seed(name)))
                else:
                    loss = Loss.of_library(name, cause.replace("It", "Its argument", 1))
                    self.losses.append((call.module, loss))

    def state(self, wanted: Callable[[str], bool]) -> LibraryState:
        """Return the part that concerns the modules for whose names `wanted` is true."""
        calls = [call for call in self._calls if wanted(call.module)]
        settings = [setting for setting in self._settings if wanted(setting.module)]
        return LibraryState(
            calls, [patch for patch in self._patches if wanted(patch.module)], settings
        )


def _is_seeding(call: recorded_calls.RecordedCall) -> bool:
    return "seed" in call.name.lower() or "srand" in call.name


def is_denied(name: str) -> bool:
    """Whether a global, or a compiled setter, is left out on purpose."""
    parts = name.split(".")
    for prefix in (".".join(parts[:end]) for end in range(len(parts), 0, -1)):
        if prefix in worker_options.library_overrides:
            return not worker_options.library_overrides[prefix]
        if prefix in paths.denied:
            return True
    return False


def entries_made_by_hand() -> dict[str, object]:
    """Return the entries of `sys.modules` that no import has made: aliases, mocks and None."""
    entries = importing.entries_not_imported().items()
    return {name: entry for name, entry in entries if not is_denied(name)}


# SECTION: The numbers and strings that imports have given to libraries' globals.
#
# A worker's import may compute others: the time, a uuid, or a setting of another library's that the
# program had changed before this one was imported.


_LONGEST_CONSTANT, _LARGEST = 64, 300


class _Digest(NamedTuple):
    rows: tuple[Any, ...]  # Of the group from which it was made.
    overrides: dict[str, bool]
    values: bytes
    constants: dict[int, tuple[str, str, str]]


_digests: dict[int, _Digest] = _state.own({}, _state.AT_EXIT)  # By the group's first number.


def marshalled_import_values() -> list[bytes]:
    """Return dicts of the values by module and name."""
    return [_digest(group).values for group in _groups() if group.is_exact and group.package]


def string_constants() -> dict[int, tuple[str, str, str]]:
    """Return by id the strings that a library may compare by identity, as argparse does SUPPRESS.

    Each comes with its module and name.
    """
    found: dict[int, tuple[str, str, str]] = {}
    for group in reversed(_groups()):
        found.update(_digest(group).constants)
    return found


def _groups() -> list[baseline.Group]:
    return [group for group in baseline.groups() if group.storage is storage.GLOBALS]


def _digest(group: baseline.Group) -> _Digest:
    known, rows = _digests.get(group.first_number), tuple(group.values)
    is_current = known is not None and known.overrides == worker_options.library_overrides
    if known is None or not is_current or not storage.are_identical(known.rows, rows):
        names = (baseline.module_names[id(namespace)] for namespace in group.objects)
        modules = zip(names, group.keys, group.values, strict=True)
        values = {name: dict(_plain(name, *row)) for name, *row in modules}
        named = {
            id(value): (module, key, value)
            for module, own in reversed(values.items())
            for key, value in own.items()
            if type(value) is str and key.isupper() and 1 < len(value) < _LONGEST_CONSTANT
        }
        known = _Digest(rows, worker_options.library_overrides.copy(), marshal.dumps(values), named)
        _digests[group.first_number] = known
    return known


def _plain(module: str, keys: Iterable[Any], values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for key, value in zip(keys, values, strict=False):
        if id(type(value)) in SCALARS and type(key) is str and not key.startswith("__"):
            is_local = type(value) is int and (abs(value) >= 1 << 32)  # An id, or a hash.
            is_small = sys.getsizeof(value) < _LARGEST
            if is_small and not is_local and not is_denied(f"{module}.{key}"):
                yield key, value
