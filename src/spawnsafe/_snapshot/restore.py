"""Puts a snapshot together in a worker."""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import _adapters
from .._cpython import layout
from .._libraries import index, places
from .._ownership import namespace_of
from .._pickling import classes, horizon, tombstone
from .._pickling.parcel import Arrival
from . import choices, modules, patching, replay, rerun
from .capture import Preface, collector_off
from .muting import muted
from .pruning import path_of_global

_library_changes: list[patching.Change] = []


def restore(arrival: Arrival, reset_surroundings: Callable[[], None]) -> Any:
    """Give this process the parent's state, and return the process object to run."""
    preface: Preface = arrival.preface
    with muted():
        import_libraries(preface.libraries)
        fields = {shell.names[0]: shell.fields for shell in preface.shells}
        arrival.delivery.substitutes = rerun.substitutes(preface.run_again, preface.needs, fields)
        reset_surroundings()
        containers = [_container(path) for path in preface.containers]
    strings = [*map(sys.intern, preface.interned)]
    strings += itertools.starmap(index.own_constant, preface.constants)
    with collector_off(), layout.remembering(), tombstone.loading():
        _, state = arrival.load([*modules.make(preface.shells), *containers, *strings])
        gc.freeze()
    process, repeats, changed, settings, chosen = state
    rerun.drop_lazy_leftovers(preface.needs)
    if repeats:
        with muted():
            replay.run(repeats)
    patching.apply(changed)
    _library_changes[:] = changed
    _adapters.restore(settings)
    choices.adopt(chosen)
    if preface.run_again and "random" in sys.modules:
        sys.modules["random"].seed()  # As fork does: a module that ran may have seeded it.
    inherited = filter(None, map(classes.class_with, preface.class_tokens))
    horizon.note_inheritance(preface.names, inherited)
    return process


def import_libraries(names: list[str]) -> None:
    """Import what the parent had. One that fails here is reported if the snapshot needs it."""
    for name in names:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def _container(path: places.Path) -> object:
    try:
        return places.contents_of(places.follow(path))
    except Exception as error:
        return tombstone.Tombstone(tombstone.load_failure(".".join(path), error))


def globals_of(preface: Preface) -> Iterator[tuple[str, object]]:
    """Yield this worker's globals and patches, each with its name for an error message."""
    for module in reversed(preface.names):
        for name, value in namespace_of(sys.modules.get(module)).copy().items():
            if name != "__builtins__":
                yield path_of_global(module, name), value
    for change in _library_changes:
        yield (
            ".".join(change.path),
            types.SimpleNamespace(**{str(k): v for k, v in change.assigned}),
        )
