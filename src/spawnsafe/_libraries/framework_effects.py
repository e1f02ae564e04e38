"""Notes what a framework's import does to other libraries, and says which code would notice.

`recording` reports each effect here, and `late_imports` takes such code to need the framework:

- code that names a global which the import has assigned, as Lightning's does `numpy.Inf`;
- code that uses a library in which the import has raised a flag, or registered its own object.

Other effects cannot be told from a cache's new entries, which nearly every import makes.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable

from .. import _state
from .._compat.layout import namespace_of
from .._inspect.ownership import defining_module, package_of
from .._known_libraries import FRAMEWORKS
from . import baseline, storage

Effects = tuple[dict[str, dict[str, str]], dict[str, set[str]]]

# By a global's name: the modules in which it was assigned, each with the framework that did so.
_assigned: dict[str, dict[str, str]] = _state.container({})
_set_up_by: dict[str, set[str]] = _state.container({})  # The frameworks, by library.


def export() -> Effects:
    return _assigned, _set_up_by


def adopt(effects: Effects) -> None:
    """Take on what `export` has returned in a process that made the same imports."""
    _assigned.update(effects[0])
    _set_up_by.update(effects[1])


def is_watched(importer: str, module: str) -> bool:
    """Whether an import is a framework's, and a module is a third party's but no framework's."""
    package = package_of(module)
    return package_of(importer) in FRAMEWORKS and package != "" and package not in FRAMEWORKS


def note_change(importer: str, entry: baseline.Entry, edit: storage.Edit) -> None:
    """Note an edit to an object in a library that was imported before the framework."""
    parts = [*itertools.chain.from_iterable(edit.assigned), *(edit.items or ())]
    has_registered = any(package_of(defining_module(part)) in FRAMEWORKS for part in parts)
    has_raised_flag = entry.storage in storage.NAMESPACES and any(part is True for part in parts)
    if has_registered or has_raised_flag:
        _set_up_by.setdefault(entry.group.package, set()).add(package_of(importer))
    if entry.storage is storage.GLOBALS:
        _note_assigned(importer, baseline.module_names[id(entry.obj)], edit.assigned)


def note_added_globals(importer: str, module: str, count: int) -> None:
    """Note the globals of a module beyond the `count` that it had when its own import ended."""
    _note_assigned(importer, module, list(namespace_of(sys.modules.get(module)).items())[count:])


def _note_assigned(importer: str, module: str, pairs: Iterable[tuple[str, object]]) -> None:
    for name, value in pairs:
        if not namespace_of(value):  # A submodule is bound by its own import.
            _assigned.setdefault(name, {})[module] = package_of(importer)


def frameworks_noticed(words: set[str], aliases: dict[str, str]) -> set[str]:
    """Return the frameworks whose effects some code would notice, given the names in that code.

    `aliases` has the modules that the program's globals hold, as in `{"np": "numpy"}`.
    """
    found = {name for library in words & _set_up_by.keys() for name in _set_up_by[library]}
    for name in words & _assigned.keys():
        for module, framework in _assigned[name].items():
            if module.rpartition(".")[2] in words or module in map(aliases.get, words):
                found.add(framework)
    return found
