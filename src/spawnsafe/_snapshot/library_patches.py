"""Gives a worker's libraries the parent's state, which `library_state` has gathered.

`restore` calls `apply_library_state` in the worker. The parent uses only the record classes here.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat.layout import SCALARS, namespace_of
from .._compat.records import NamedTuple
from .._inspect import graph
from .._inspect.ownership import is_user_object, package_of
from .._pickling import placeholder, set_tables
from . import worker_options
from .reporting import Loss

if TYPE_CHECKING:
    from .._libraries.paths import Path
    from .._libraries.recorded_calls import RecordedCall
    from .._libraries.storage import Edit

# By module, and by the import that assigned them: the one that brought it, or a later one.
ImportValues = dict[tuple[str, str], dict[str, Any]]

# Import values from imports that this worker has not made: each namespace, key and former value.
_early_values: list[tuple[dict[str, Any], str, Any]] = _state.container([], _state.AT_SNAPSHOT_END)


class Change(NamedTuple):
    """An edit to one object in a library."""

    path: Path
    storage: str
    edit: Edit
    table: set_tables.Table | None = None  # That of a set, which decides its order.


class Patch(NamedTuple):
    """The changes in one library global. None is made unless all their targets are found."""

    name: str
    module: str
    changes: list[Change]


class LibraryState(NamedTuple):
    calls: list[RecordedCall]
    patches: list[Patch]


def apply_library_state(
    state: LibraryState, import_values: ImportValues, repeating: Iterator[Loss]
) -> Iterator[Loss]:
    """Apply import values, settings, calls, patches and fork hooks, in turn. Yield the failures.

    The settings are repeated as `repeating` is run through.
    """
    # Every target is found first, since one change may alter the path to another.
    targets_by_patch = [_find_targets(patch) for patch in state.patches]
    _take_import_values(import_values)
    yield from repeating
    for call in state.calls:
        if failure := _why_not_loaded(call) or _failure_of("Repeating the call", call.repeat):
            yield Loss.of_library(f"{call.module}.{call.name}", failure)
    for patch, targets in zip(state.patches, targets_by_patch, strict=True):
        if isinstance(targets, str):
            failure = targets
        else:
            failure = _failure_of(
                "Changing it in a worker", functools.partial(_write_changes, targets)
            )
        if failure is not None:
            yield Loss.of_library(patch.name, failure)
    patched = {package_of(patch.module) for patch in state.patches}
    for package, hooks in worker_options.library_fork_hooks:
        # A hook drops what a child must not share with its parent. Fork prints its error.
        if package in patched and (
            failure := _failure_of("It", functools.partial(_as_fork, hooks))
        ):
            remedy = "Look for the same error under fork, and report it to that library."
            yield Loss(f"A fork hook of {package}", "has failed in a worker.", failure, remedy)


def _as_fork(hooks: dict[str, Callable[[], object]]) -> None:
    """The child's hook may undo what the one before the fork has done, such as take a lock."""
    for moment in filter(hooks.__contains__, ("before", "after_in_child")):
        hooks[moment]()


def _failure_of(what: str, function: Callable[[], object]) -> str | None:
    try:
        function()
    except (Exception, SystemExit) as error:
        return f"{what} raised {placeholder.error_summary(error)}"
    return None


def _why_not_loaded(*values: object) -> str | None:
    """Say if a part of some values has failed to load. The user's objects are not entered."""

    def stop(obj: object) -> bool:
        return is_user_object(obj) or placeholder.is_placeholder(obj)

    for key in graph.routes(graph.unnamed(*values), placeholder.failed, stop):
        part: Any = placeholder.failed[key]
        cause = placeholder.obstacle_of(part).cause if placeholder.is_placeholder(part) else ""
        return f"A part of it could not be rebuilt in a worker. {cause}".strip()
    return None


def _take_import_values(values: ImportValues) -> None:
    """Assign the import values (see `library_state`) of imported modules, and pop those."""
    for name, importer in [pair for pair in values if pair[0] in sys.modules]:
        namespace = namespace_of(sys.modules[name])
        for key, value in values.pop((name, importer)).items():
            here = namespace.get(key, namespace)  # A missing global is no scalar, and is skipped.
            if id(type(here)) in SCALARS and _differ(here, value) and not _is_descriptor(here):
                namespace[key] = value
                if importer not in sys.modules:
                    _early_values.append((namespace, key, here))


def _differ(first: object, second: object) -> bool:
    """Two NaNs do not. The worker's `np.nan` must stay, since other modules hold it too."""
    return first != second and repr(first) != repr(second)


@contextlib.contextmanager
def without_early_values() -> Iterator[None]:
    """Surround an import that may be a late one, so that it does not find its own effects.

    A value such as `_is_registered = True` would make it skip some of its work.
    """
    early = _early_values[:]
    _early_values.clear()  # For the imports that are nested in this one.
    present = [namespace.get(key) for namespace, key, _ in early]
    for namespace, key, former in early:
        namespace[key] = former
    try:
        yield
    finally:
        for (namespace, key, former), value in zip(early, present, strict=True):
            if namespace.get(key) is former:  # This was some other import.
                _early_values.append((namespace, key, former))
            namespace[key] = value


def _is_descriptor(value: object) -> bool:
    """Whether a value may be a file descriptor that this process's own import has opened."""
    try:
        return type(value) is int and value > 2 and bool(os.fstat(value))  # Not stdio's.
    except (OSError, OverflowError):
        return False


def _find_targets(patch: Patch) -> list[tuple[Change, object]] | str:
    """Return each change with the object to which it applies, or why the patch cannot be made."""
    from .._libraries import paths

    if failure := _why_not_loaded(*patch.changes):
        return failure
    targets = []
    for change in patch.changes:
        try:
            targets.append((change, paths.follow(change.path)))
        except (Exception, SystemExit) as error:
            return f"Looking for it in a worker raised {placeholder.error_summary(error)}"
    return targets


def _write_changes(targets: list[tuple[Change, object]]) -> None:
    from .._libraries import baseline, storage

    for change, target in targets:
        how, edit = storage.REGISTRY[change.storage], change.edit
        if edit.items is not None:  # A debugger may have put its own hook in this list.
            hooks = filter(baseline.belongs_to_tool, how.contents(target)[1])
            edit = edit._replace(items=[*hooks, *edit.items])
        how.write(target, edit)
        if change.table is not None:
            set_tables.arrange([target], [change.table])
