"""Lists what differs between libraries and their baseline, by global, less what is denied."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from .._libraries import baseline, denials, paths, storage
from .._libraries.baseline import Entry
from .._libraries.classification import is_tools, users_among
from .._libraries.storage import Edit
from .._ownership import is_user_module, namespace_of
from .._records import NamedTuple
from . import choices

Links = list[tuple[Entry, Any]]


class Difference(NamedTuple):
    """One edit to one object."""

    entry: Entry
    edit: Edit


class ChangedGlobal(NamedTuple):
    """All that differs in one global, or in one attribute of a class. It travels whole or not."""

    name: str  # As `keep` and `exclude` take it.
    module: str
    differences: list[Difference]
    is_kept: bool  # Whether the program has asked for it, whatever it holds.
    is_guess: bool = False  # Whether it has only differences that were given, and none found.


def changed_globals(extra: Iterable[Difference] = ()) -> list[ChangedGlobal]:
    """Return the libraries' globals that have changed, with some further differences among them."""
    found: dict[str, ChangedGlobal] = {}
    wishes = _wishes()
    given = [(difference.entry, difference.edit) for difference in extra]
    for entry, known_edit in [*((entry, None) for entry in baseline.suspects()), *given]:
        links = paths.links_to(entry.obj)
        module = paths.module_of(entry.obj, links)
        if module is None:
            continue
        is_namespace = entry.storage in (storage.GLOBALS, storage.CLASS)
        may_travel = is_namespace or _may_be_kept(wishes)
        if not may_travel and _verdict(module, [*links, (entry, None)], wishes) is False:
            continue
        edit = known_edit or entry.edit()
        for end, part in _parts(entry, links, edit) if edit else ():
            named = [*links, (entry, None)] if end is links else end
            is_patch = is_namespace and _replaces_code_with_users(entry, part)
            verdict = _verdict(module, named, wishes, is_patch=is_patch)
            if verdict is not False:
                name = _name_of_global(module, end)
                changed = found.setdefault(
                    name, ChangedGlobal(name, module, [], bool(verdict), known_edit is not None)
                )
                changed.differences.append(Difference(entry, part))
    return list(found.values())


def _replaces_code_with_users(entry: Entry, edit: Edit) -> bool:
    """A denial is about a library's state, and does not cover the program's monkeypatches."""
    for key, value in edit.assigned:
        if callable(value) and users_among([value]):
            old = dict(zip(*entry.recorded, strict=False)).get(key)
            return callable(old)
    return False


def _may_be_kept(wishes: dict[str, bool]) -> bool:
    return any(wishes.values())


def _wishes() -> dict[str, bool]:
    """Return the paths given to `keep` and `exclude`, and the baseline's names for the same."""
    wishes = dict(choices.library_overrides)
    for path, travels in choices.library_overrides.items():
        module, _, name = path.rpartition(".")
        own = paths.path_of(namespace_of(sys.modules.get(module)).get(name))
        wishes.update({paths.spell(own): travels} if own else {})
    return wishes


def _verdict(
    module: str, links: Links, wishes: dict[str, bool], *, is_patch: bool = False
) -> bool | None:
    """Return True for what the program keeps, False for what is left out quietly, or else None."""
    names = list(denials.names_of(module, links))
    wish = next((wishes[name] for name in reversed(names) if name in wishes), None)
    is_denied = not is_patch and not denials.reasons.keys().isdisjoint(names)
    return False if wish is None and is_denied else wish


def _parts(entry: Entry, links: Links, edit: Edit) -> Iterator[tuple[Links, Edit]]:
    """Split an edit by attribute, since each has a path of its own. Yield each with its links."""
    if edit.items is not None:
        items = [item for item in edit.items if not is_tools(item)]
        recorded = tuple(item for item in entry.recorded[1] if not is_tools(item))
        if entry.storage.edit_between((), recorded, (), tuple(items)):
            yield links, Edit([], [], items)
        return
    assigned = [pair for pair in edit.assigned if not _comes_anyway(entry, *pair)]
    if entry.storage.form != ".{}":
        if assigned or edit.deleted:
            yield links, Edit(assigned, edit.deleted)
        return
    yield from (([*links, (entry, pair[0])], Edit([pair], [])) for pair in assigned)
    yield from (([*links, (entry, key)], Edit([], [key])) for key in edit.deleted)


def _comes_anyway(entry: Entry, key: Any, value: Any) -> bool:
    if entry.storage is storage.GLOBALS and issubclass(type(value), ModuleType):
        name = f"{baseline.module_names[id(entry.obj)]}.{key}"
        return sys.modules.get(name) is value and not is_user_module(name)  # Its import binds it.
    return entry.storage.leads_on and is_tools(value)


def _name_of_global(module: str, links: Links) -> str:
    depth = 2 if links[1:] and links[1][0].storage is storage.CLASS else 1
    return paths.spell((module, *((entry.storage.name, key) for entry, key in links[:depth])))
