"""Gathers, for one snapshot, all that a worker's libraries must be given."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .._libraries import denials, importing, paths, recorded_calls, storage
from .._libraries.packages import recorded_late
from .._pickling import object_ids, streams
from .._pickling.survey import Survey
from . import accessors, choices, library_changes, withholding
from .losses import Loss
from .patching import Change, LibraryState, Patch
from .program import Program


class Gathered:
    """The state that travels, and what stays behind."""

    def __init__(self, program: Program, survey: Survey) -> None:
        self.losses: list[tuple[str, Loss]] = []  # With the module of each.
        self._survey = survey
        self.replaces_code = False  # Whether a library's name now leads to another function.
        extra: list[library_changes.Difference] = []
        if recorded_late:
            from . import late_record

            extra = late_record.differences(program, survey)
        changed = library_changes.changed_globals(extra)
        causes = withholding.causes(changed, survey)
        self._patches = []
        for one in changed:
            if one.name in causes:
                if not one.is_guess:  # A guess that cannot be carried is no sign of a change.
                    self._withhold(one, causes[one.name], survey)
            else:
                changes = list(map(self._change, one.differences))
                self._patches.append(Patch(one.name, one.module, changes, one.is_guess))
        self._calls = list(self._carried_calls(survey))
        self._settings = [one for one in accessors.read(program) if not is_denied(one.path)]
        self._add_streams(survey)

    def _add_streams(self, survey: Survey) -> None:
        """Carry the wrappers that a library, such as colorama, has put around the output."""
        for name, stream in streams.wrappers().items():
            own = survey.streams.pop(id(stream), None)
            cause = withholding.obstacle_in(stream, survey)
            if choices.library_overrides.get(f"sys.{name}", cause is None):
                change = Change(
                    ("sys",), storage.GLOBALS.name, storage.Edit([(name, stream)], []), True
                )
                self._patches.append(Patch(f"sys.{name}", "sys", [change]))
            elif own is not None:
                survey.streams[id(stream)] = own
                if cause is not None and f"sys.{name}" not in choices.library_overrides:
                    self.losses.append(("sys", Loss.of_library(f"sys.{name}", cause)))

    def _change(self, difference: library_changes.Difference) -> Change:
        entry, edit = difference
        if entry.storage in (storage.GLOBALS, storage.CLASS):
            keys = entry.recorded[0]
            self.replaces_code |= any(callable(new) and key in keys for key, new in edit.assigned)
        if entry.storage is storage.INSTANCE_CLASS:
            self._survey.first_classes[id(entry.obj)] = entry.recorded[1][0]
        edit = edit._replace(assigned=[(k, object_ids.portable(v, k)) for k, v in edit.assigned])
        path: Any = paths.path_of(entry.obj)
        return Change(path, entry.storage.name, edit, entry.group.is_exact)

    def _withhold(self, changed: library_changes.ChangedGlobal, cause: str, survey: Survey) -> None:
        if not withholding.is_harmless(changed):
            self.losses.append((changed.module, Loss.of_library(changed.name, cause)))
        for entry, _ in changed.differences:
            survey.stale.update(id(link.obj) for link, _ in paths.links_to(entry.obj))
            survey.stale.add(id(entry.obj))

    def _carried_calls(self, survey: Survey) -> Iterator[recorded_calls.RecordedCall]:
        for call in list(recorded_calls.calls.values()):
            name = f"{call.module}.{call.name}"
            if not is_denied(name):
                cause = withholding.obstacle_in(call, survey)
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
        if prefix in choices.library_overrides:
            return not choices.library_overrides[prefix]
        if prefix in denials.reasons:
            return True
    return False


def entries_made_by_hand() -> dict[str, object]:
    """Return the entries of `sys.modules` that no import has made: aliases, mocks and None."""
    entries = importing.entries_not_imported().items()
    return {name: entry for name, entry in entries if not is_denied(name)}
