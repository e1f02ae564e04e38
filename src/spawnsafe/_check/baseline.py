"""Keeps what a fresh import of the program would give, and lists what differs from that now."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _state
from .._compat import imports
from .._compat.interpreter import no_warnings
from .._inspect import graph, source_files
from .._libraries import baseline
from . import fingerprints, scope, settings
from .fingerprints import Difference, Outline


class Module(NamedTuple):
    """One of the program's modules, as its import left it."""

    namespace: dict[str, Any]
    values: dict[str, Outline]
    stamp: object  # Of its file.


class Surroundings(NamedTuple):
    """What a module's import has depended on."""

    folder: str
    environment: dict[str, str]

    @classmethod
    def current(cls) -> Surroundings:
        try:
            return cls(os.getcwd(), dict(os.environ))
        except FileNotFoundError:
            return cls("", dict(os.environ))


is_fixed = _state.Value(
    False
)  # Until then, all that the program does would be done again by a worker's import.
modules: dict[str, Module] = _state.own({})
early: set[str] = _state.own(set())  # Every worker imports these, since `__main__` does.
process_environment: dict[str, Surroundings] = _state.own({})
entries: dict[int, tuple[tuple[Any, ...], tuple[Any, ...]]] = _state.own(
    {}
)  # Libraries', by their numbers.
values_of_settings: dict[str, object] = _state.own({})
# For a change that was made by a later import, the modules that were being imported.
makers: dict[object, set[str]] = _state.own({})


def fix() -> None:
    """Take the present state for the one that every worker's import would reach."""
    is_fixed.value = True
    add_new_modules()
    early.update(modules)
    entries.update({entry.number: entry.present() for entry in baseline.suspects()})
    for setting in settings.ALL:
        imports.when_imported(setting.library, functools.partial(_note_setting, setting))


def _note_setting(setting: settings.Setting) -> None:
    values_of_settings[setting.name] = setting.value()


def add_new_modules() -> None:
    """Take the modules that have no record yet for freshly imported."""
    for name, namespace in scope.own_modules().items():
        if name not in modules or modules[name].namespace is not namespace:
            modules[name] = Module(namespace, {}, stamp(str(namespace.get("__file__"))))
            source_files.file(str(namespace.get("__file__")))
            redraw(name, list(namespace))


def stamp(path: str) -> object:
    """Return what changes when a file does, or None if it is not there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def redraw(module: str, names: list[str]) -> None:
    """Take some globals' present values for those that an import gives."""
    namespace, values, _ = modules[module]
    for name in (name for name in names if _is_data(name, namespace)):
        values[name] = fingerprints.BLANK
        with no_warnings(), contextlib.suppress(Exception):  # Another thread is changing it.
            values[name] = fingerprints.draw(namespace[name])


def _is_data(name: object, namespace: dict[str, Any]) -> bool:
    return type(name) is str and name in namespace and not name.startswith(("__", "@"))


def differences() -> Iterator[tuple[str, Difference]]:
    """Yield each changed part of the program's modules once, with the module that leads to it."""
    seen = set()
    for module, (namespace, values, _) in list(modules.items()):
        for name in dict.fromkeys([*values, *namespace.copy()]):
            route = ((graph.ATTRIBUTE, name),)
            found: list[Difference] = []
            if _is_data(name, namespace):
                with contextlib.suppress(RuntimeError, KeyError):  # Another thread is changing it.
                    found += fingerprints.compare(
                        values.get(name), [namespace], route, namespace[name]
                    )
            elif name in values:
                found.append(Difference([namespace], route, values[name].text, None))
            for one in found:
                if _key(one) not in seen and not _is_submodule(module, one):
                    seen.add(_key(one))
                    yield module, one


def _key(difference: Difference) -> tuple[int, graph.Step]:
    return id(difference.holders[-1]), difference.route[-1]


def _is_submodule(package: str, difference: Difference) -> bool:
    return difference.fresh is None and f"{package}.{difference.route[0][1]}" in sys.modules


def makers_of(difference: Difference) -> set[str]:
    """Return the modules of which one has made a change as it was imported."""
    return makers.get((*_key(difference), difference.now), set())


def contents_of(entry: baseline.Entry) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the keys and values that an object in a library would have."""
    return entries.get(entry.number, entry.recorded)


def _changes() -> set[object]:
    """Return the keys that `makers` would have for all that differs."""
    with no_warnings():
        found: set[object] = {(*_key(one), one.now) for _, one in differences()}
    for entry in (entry for entry in baseline.suspects() if entry.storage.leads_on):
        found.update(set(map(id, entry.present()[1])).difference(map(id, contents_of(entry)[1])))
    found.update((one.name, repr(one.value())) for one in settings.ALL if one.is_loaded())
    return found


@contextlib.contextmanager
def importing(*names: str) -> Iterator[None]:
    """Put what is changed meanwhile down to these modules, and to those that are imported."""
    before, known = _changes(), set(modules)
    try:
        yield
    finally:
        add_new_modules()
        for change in _changes() - before:
            makers[change] = {*names, *(modules.keys() - known)}


def importers(wanted: set[str]) -> frozenset[str]:
    """Return those modules, and all whose top level imports one, directly or not."""
    found, size = set(wanted), 0
    while size < len(found):
        size = len(found)
        found.update(name for name in modules if not found.isdisjoint(_imported_by(name)))
    return frozenset(found)


@functools.cache
def _imported_by(module: str) -> set[str]:
    namespace = modules[module].namespace
    source = source_files.file(str(namespace.get("__file__")))
    statements = (node for node in source.parents if isinstance(node, ast.Import | ast.ImportFrom))
    named = [module]
    named += (
        n for one in statements if source.runs_at_import(one) for n in source_files.imported(one)
    )
    package = f"{namespace.get('__package__')}."  # An import may be relative.
    dotted = [(start + name).split(".") for name in named for start in ("", package)]
    return {".".join(parts[: end + 1]) for parts in dotted for end in range(len(parts))}
