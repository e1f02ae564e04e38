"""Gives a worker's libraries the state that they have in the parent."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat.interpreter import no_warnings
from .._compat.layout import SCALARS, namespace_of
from .._compat.records import NamedTuple
from .._inspect import graph
from .._inspect.ownership import is_process_local, package_of
from .._pickling import placeholder
from . import worker_options
from .reporting import Loss

# SECTION: Carries settings through a library's pair of functions, such as `get_config` and `set_config`.
#
# That reaches state in C which no compiled setter was seen to store, as with ctypes. A getter
# other than `get_config` is called only if the program names one of the pair: it may have effects.


if TYPE_CHECKING:
    from .program import Program

_ACCESSOR = re.compile(r"([gGsS])et(_?\w+)")
_READ_BY_ADAPTERS = {"", "torch", "numpy", "scipy", "cv2", "pyarrow"}
replaced_settings: list[Setting] = _state.own(
    [], _state.AT_SNAPSHOT_END
)  # The values that this worker had before its parent's.


class Setting(NamedTuple):
    module: str
    getter: str
    setter: str
    value: Any

    @property
    def path(self) -> str:
        return f"{self.module}.{self.setter}"

    def apply(self) -> None:
        """Give this process the value, or raise."""
        module = importlib.import_module(self.module)
        get, put = getattr(module, self.getter), getattr(module, self.setter)
        with no_warnings():
            own = get()
            if own == self.value:
                return
            replaced_settings.append(self._replace(value=own))
            try:
                put(self.value)
            except TypeError:  # It takes the parts of the value one by one.
                put(**self.value) if type(self.value) is dict else put(*self.value)
            if get() != self.value:
                raise ValueError(f"{self.getter}() does not then give the parent's value")


def read_settings(program: Program) -> Iterator[Setting]:
    """Yield the plain values of which the program names the getter or the setter."""
    pairs = {("get_config", "set_config")}
    for match in filter(None, map(_ACCESSOR.fullmatch, program.named)):
        verbs = ("get", "set") if match[1].islower() else ("Get", "Set")
        pairs.add((verbs[0] + match[2], verbs[1] + match[2]))
    for module in program.libraries:
        if package_of(module) in _READ_BY_ADAPTERS or is_process_local(module):
            continue
        namespace = namespace_of(sys.modules.get(module))
        for getter, setter in sorted(pairs):
            if callable(namespace.get(setter)) and callable(namespace.get(getter)):
                try:
                    with no_warnings():
                        value = namespace[getter]()
                except Exception:  # It takes arguments, most likely.
                    continue
                if graph.is_plain(value):
                    yield Setting(module, getter, setter, value)


if TYPE_CHECKING:
    from .._libraries.paths import Path
    from .._libraries.recorded_calls import RecordedCall
    from .._libraries.storage import Edit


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


def apply_library_state(
    state: LibraryState, import_values: dict[str, dict[str, Any]]
) -> Iterator[Loss]:
    """Do so, and yield what could not be done. What is used of `import_values` is taken out."""
    # Every owner is found first, since a change may lie on the path to another.
    owners = [_owners(patch) for patch in state.patches]
    _take_values(import_values)
    for call in state.calls:
        try:
            call.repeat()
        except Exception as error:
            cause = f"Repeating the call raised {placeholder.error_summary(error)}"
            yield Loss.of_library(f"{call.module}.{call.name}", cause)
    for patch, found in zip(state.patches, owners, strict=True):
        failure = found if isinstance(found, str) else _make(patch, found)
        if failure is not None and not patch.is_guess:
            yield Loss.of_library(patch.name, failure)
    for setting in state.settings:
        try:
            setting.apply()
        except Exception as error:
            yield Loss.of_library(
                setting.path, f"Setting it raised {placeholder.error_summary(error)}"
            )
    changed = {package_of(patch.module) for patch in state.patches}
    for package, hook in worker_options.library_fork_hooks:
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
    for key in graph.routes(roots, placeholder.failed, _is_elsewhere):
        part: Any = placeholder.failed[key]
        why = placeholder.obstacle_of(part).cause if placeholder.is_placeholder(part) else ""
        return f"A part of it could not be rebuilt in a worker. {why}".strip()
    found = []
    for change in patch.changes:
        try:
            owner = paths.follow(change.path)
            if owner is not None or change.is_exact:  # If not, the library makes it on first use.
                found.append((change, owner))
        except Exception as error:
            if change.is_exact:
                return f"Looking for it in a worker raised {placeholder.error_summary(error)}"
    return found


def _is_elsewhere(obj: object) -> bool:
    from .._inspect.ownership import is_user_object

    return is_user_object(obj) or placeholder.is_placeholder(obj)


def _make(patch: Patch, owners: list[tuple[Change, object]]) -> str | None:
    from .._libraries import storage
    from .._libraries.baseline import belongs_to_tool

    try:
        for change, owner in owners:
            how, edit = storage.BY_ITS_NAME[change.storage], change.edit
            if edit.items is not None:  # A debugger may have put its own hook in this list.
                own = filter(belongs_to_tool, how.rows([owner])[1][0])
                edit = edit._replace(items=[*own, *edit.items])
            how.write(owner, edit)
    except Exception as error:
        return f"Changing it in a worker raised {placeholder.error_summary(error)}"
    return None
