"""Puts a snapshot together in a worker."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import sys
import types
from collections.abc import Callable, Iterator

from .. import _adapters
from .._cpython import collector, layout
from .._libraries import index, places
from .._ownership import namespace_of
from .._pickling import classes, horizon, tombstone
from .._pickling.arrival import Arrival
from . import choices, namespaces, patching
from .muting import muted
from .preface import Preface, path_of_global


def import_libraries(names: list[str], *, needs_memory: bool = False) -> None:
    """Import what the parent had. One that fails here is reported if the snapshot needs it.

    With `needs_memory`, one that fails for a full page file raises, as all else soon would.
    """
    missing = [name for name in names if name not in sys.modules]
    if missing:
        with muted(), collector.paused():
            for name in missing:
                try:
                    importlib.import_module(name)
                except Exception as error:
                    from .._pickling import commit

                    if needs_memory and commit.is_exhausted(error):
                        raise


class Restoration:
    """A snapshot that is loaded. Its libraries must have been imported."""

    def __init__(self, arrival: Arrival, reset_surroundings: Callable[[], None]) -> None:
        self._arrival = arrival
        preface = self._preface = arrival.preface
        with muted():
            if preface.run_again or preface.needs:
                from . import rerun

                fields = {names[0]: given for names, given in preface.shells}
                found = rerun.substitutes(preface.run_again, preface.needs, fields)
                arrival.delivery.substitutes = found
            reset_surroundings()
            containers = [_container(path) for path in preface.containers]
        strings = [*map(sys.intern, preface.interned)]
        strings += itertools.starmap(index.own_constant, preface.constants)
        with _loading():
            bulk = [] if preface.bulk is None else arrival.unmarshal(preface.bulk)
            seeds = [*namespaces.make(preface.shells), *containers, *strings, *bulk]
            _, state = arrival.load(seeds)
        self.process, self._repeats, self._changes, self._settings, self._choices = state
        if preface.needs:
            rerun.drop_lazy_leftovers(preface.needs)

    def take_effect(self) -> None:
        """Give this process's libraries the state that they have in the parent."""
        preface: Preface = self._preface
        if self._repeats:
            with muted():
                for function, args, kwargs in self._repeats:
                    with contextlib.suppress(Exception):  # Most likely it has nothing left to do.
                        function(*args, **kwargs)
        patching.apply(self._changes)
        _adapters.restore(self._settings)
        choices.adopt(self._choices)
        if (preface.run_again or self._repeats) and "random" in sys.modules:
            sys.modules["random"].seed()  # As fork does: what was repeated may have seeded it.
        self._note_inheritance()
        if preface.deferred_libraries:
            from .late_loading import LateLoader

            LateLoader(preface, import_libraries, self._load_deferred).stand_by()

    def _load_deferred(self) -> None:
        with _loading():
            self._arrival.load()
        self._note_inheritance()

    def _note_inheritance(self) -> None:
        known = map(classes.class_with, self._preface.class_tokens)
        inherited = (cls for cls in known if cls is not None)  # A metaclass can make one false.
        horizon.note_inheritance(self._preface.names, inherited)

    def named_values(self) -> Iterator[tuple[str, object]]:
        """Yield this worker's globals and patches, each with its name for an error message."""
        for module in reversed(self._preface.names):
            for name, value in namespace_of(sys.modules.get(module)).copy().items():
                if name != "__builtins__":
                    yield path_of_global(module, name), value
        for change in self._changes:
            assigned = {str(key): value for key, value in change.assigned}
            yield ".".join(change.path), types.SimpleNamespace(**assigned)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    with collector.paused(), layout.remembering(), tombstone.loading():
        yield


def _container(path: places.Path) -> object:
    try:
        return places.contents_of(places.follow(path))
    except Exception as error:
        return tombstone.Tombstone(tombstone.load_failure(".".join(path), error))
