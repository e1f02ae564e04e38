"""Puts a snapshot together in a worker."""

from __future__ import annotations

import contextlib
import functools
import gc
import marshal
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import _adapters, _ownership
from .._cpython import collector, layout
from .._libraries import repeating
from .._libraries.repeating import Import
from .._ownership import namespace_of
from .._pickling import classes, horizon, tombstone
from .._pickling.arrival import Arrival
from . import choices, losses, namespaces, patching
from .muting import muted
from .preface import Preface, path_of_global


def import_libraries(imports: list[Import], *, needs_memory: bool = False) -> None:
    """Import what the parent had. One that fails here is reported if the snapshot needs it.

    With `needs_memory`, one that fails for a full page file raises, as all else soon would.
    """
    if any(name not in sys.modules for one in imports for name in (one.name, *one.brought)):
        with muted(), collector.paused():
            for error in repeating.repeat(imports):
                from .._pickling import commit

                if needs_memory and commit.is_exhausted(error):
                    raise error


class Restoration:
    """A snapshot that is loaded. Its libraries must have been imported."""

    def __init__(self, arrival: Arrival, reset_surroundings: Callable[[], None]) -> None:
        self._arrival = arrival
        preface: Preface = arrival.preface
        self._preface = preface
        _ownership.mark_packages(preface.marks)
        _ownership.by_value.update(preface.by_value)
        repeating.inherited[:] = [*preface.imports, *(preface.late.imports if preface.late else ())]
        if preface.late is not None:
            repeating.postponed[:] = [functools.partial(import_libraries, preface.late.imports)]
        with muted():
            reset_surroundings()
            containers = [container.counterpart() for container in preface.containers]
        strings = [*map(sys.intern, preface.interned)]
        strings += (_own_constant(*constant) for constant in preface.constants)
        with _loading():
            bulk = [] if preface.bulk is None else arrival.unmarshal(preface.bulk)
            seeds = [*namespaces.make(preface.shells), sys.modules, *containers, *strings, *bulk]
            _, self.process, wishes, values, *self._of_libraries = self._load(seeds)
        choices.adopt(wishes)
        self._import_values = {k: v for part in values for k, v in marshal.loads(part).items()}
        self._losses: list[losses.Loss] = []
        self._reruns = preface.reruns

    def _load(self, seeds: list[object]) -> Any:
        root = self._arrival.load(seeds)
        self._arrival.load()  # The step that mends the ids in it.
        while tombstone.unusable:
            from .remaking import replace_in

            obj, replacement = tombstone.unusable.pop()
            replace_in(gc.get_referrers(obj), obj, replacement)
        return root

    @property
    def has_values_to_make(self) -> bool:
        """Whether `take_effect` must search for those that hold a tombstone."""
        return bool(self._reruns or tombstone.failed)

    def _make_values(self) -> None:
        """A value that has failed to load gets the same chance as one that could not be sent."""
        from . import remaking

        remaking.load_again()
        if tombstone.failed:
            from . import rerun
            from .program import Program

            plan = rerun.for_failures(tombstone.failed, Program())
            self._reruns = [*self._reruns, *plan.reruns]
            self._losses += plan.losses
        self._losses += remaking.Remaking(self._reruns).run()
        self._reruns = []
        if "random" in sys.modules:
            sys.modules["random"].seed()  # As fork does: a statement may have seeded it.

    def take_effect(self) -> None:
        """Give this process's libraries the state that they have in the parent."""
        self._apply(*self._of_libraries)
        repeating.postponed.clear()
        if self._preface.late is not None:
            from .late_loading import LateLoader

            LateLoader(self._preface, import_libraries, self._load_late_part).stand_by()

    def _apply(
        self, state: patching.LibraryState, settings: list[Any], told: list[losses.Loss]
    ) -> None:
        with muted():
            self._losses += [*told, *patching.apply(state, self._import_values)]
            if self.has_values_to_make:
                self._make_values()
        _adapters.restore(settings)
        known = map(classes.class_with, self._preface.class_tokens)
        inherited = (cls for cls in known if cls is not None)  # A metaclass can make one false.
        horizon.note_inheritance(self._preface.names, inherited)
        losses.warn(self._losses)

    def _load_late_part(self) -> None:
        tombstone.failed.clear()
        with _loading():
            _, *of_libraries = self._load([])
        self._apply(*of_libraries)

    def named_values(self) -> Iterator[tuple[str, object]]:
        """Yield this worker's globals and patches, each with its name for an error message."""
        for module in reversed(self._preface.names):
            for name, value in namespace_of(sys.modules.get(module)).copy().items():
                if name != "__builtins__":
                    yield path_of_global(module, name), value
        for patch in self._of_libraries[0].patches:
            for change in patch.changes:
                assigned = {str(key): value for key, value in change.edit.assigned}
                is_global = len(change.path) == 1
                yield patch.module if is_global else patch.name, types.SimpleNamespace(**assigned)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    with collector.paused(), layout.remembering(), tombstone.loading():
        yield


def _own_constant(module: str, name: str, value: str) -> str:
    """Return this process's string for one of a library's constants."""
    found = namespace_of(sys.modules.get(module)).get(name)
    return found if type(found) is str and found == value else sys.intern(value)
