"""Gives a worker's libraries the state that they have in the parent."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._cpython.layout import SCALARS
from .._libraries.packages import package_of
from .._ownership import namespace_of
from .._pickling import graph, tombstone
from .._records import NamedTuple
from . import choices
from .losses import Loss

if TYPE_CHECKING:
    from .._libraries.paths import Path
    from .._libraries.recorded_calls import RecordedCall
    from .._libraries.storage import Edit
    from .accessors import Setting


class Change(NamedTuple):
    """What to do to one object in a library."""

    path: Path
    storage: str
    edit: Edit
    is_exact: bool  # If not, the path may lead through what the parent made after the import.


class Patch(NamedTuple):
    """The changes in one global. All are made, or none."""

    name: str
    module: str
    changes: list[Change]
    is_guess: bool = False  # If so, a failure is no sign that anything is lost.


class LibraryState(NamedTuple):
    """What is applied, in this order."""

    calls: list[RecordedCall]
    patches: list[Patch]
    settings: list[Setting]


def apply(state: LibraryState, import_values: dict[str, dict[str, Any]]) -> Iterator[Loss]:
    """Do so, and yield what could not be done. What is used of `import_values` is taken out."""
    # Every owner is found first, since a change may lie on the path to another.
    owners = [_owners(patch) for patch in state.patches]
    _take_values(import_values)
    for call in state.calls:
        try:
            call.repeat()
        except Exception as error:
            cause = f"Repeating the call raised {tombstone.summary(error)}"
            yield Loss.of_library(f"{call.module}.{call.name}", cause)
    for patch, found in zip(state.patches, owners, strict=True):
        failure = found if isinstance(found, str) else _make(patch, found)
        if failure is not None and not patch.is_guess:
            yield Loss.of_library(patch.name, failure)
    for setting in state.settings:
        try:
            setting.apply()
        except Exception as error:
            yield Loss.of_library(setting.path, f"Setting it raised {tombstone.summary(error)}")
    changed = {package_of(patch.module) for patch in state.patches}
    for package, hook in choices.library_fork_hooks:
        if package in changed:  # It drops what a child must not share with its parent.
            with contextlib.suppress(Exception):
                hook()


def _take_values(modules: dict[str, dict[str, Any]]) -> None:
    for name in modules.keys() & sys.modules.keys():
        namespace = namespace_of(sys.modules[name])
        for key, value in modules.pop(name).items():
            own = namespace.get(key, namespace)
            if id(type(own)) in SCALARS and own != value and not _is_descriptor(own):
                namespace[key] = value


def _is_descriptor(value: object) -> bool:
    """Whether a number may be that of a file which this process's import has opened."""
    try:
        return type(value) is int and value > 2 and bool(os.fstat(value))
    except (OSError, OverflowError):
        return False


def _owners(patch: Patch) -> list[tuple[Change, object]] | str:
    """Return each change with the object to which it applies, or why the patch cannot be made."""
    from .._libraries import paths

    roots = [((graph.ROOT, patch.name), change.edit) for change in patch.changes]
    for key in graph.routes(roots, tombstone.failed, _is_elsewhere):
        part: Any = tombstone.failed[key]
        why = tombstone.obstacle_of(part).cause if tombstone.is_tombstone(part) else ""
        return f"A part of it could not be rebuilt in a worker. {why}".strip()
    found = []
    for change in patch.changes:
        try:
            owner = paths.follow(change.path)
            if owner is not None or change.is_exact:  # If not, the library makes it on first use.
                found.append((change, owner))
        except Exception as error:
            if change.is_exact:
                return f"Looking for it in a worker raised {tombstone.summary(error)}"
    return found


def _is_elsewhere(obj: object) -> bool:
    from .._libraries.classification import is_users

    return is_users(obj) or tombstone.is_tombstone(obj)


def _make(patch: Patch, owners: list[tuple[Change, object]]) -> str | None:
    from .._libraries import compiled_state, storage  # noqa: F401  It defines storages too.
    from .._libraries.classification import is_tools

    try:
        for change, owner in owners:
            how, edit = storage.BY_ITS_NAME[change.storage], change.edit
            if edit.items is not None:  # A debugger may have put its own hook in this list.
                own = filter(is_tools, how.rows([owner])[1][0])
                edit = edit._replace(items=[*own, *edit.items])
            how.write(owner, edit)
    except Exception as error:
        return f"Changing it in a worker raised {tombstone.summary(error)}"
    return None
