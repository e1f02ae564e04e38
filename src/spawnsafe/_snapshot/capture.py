"""Takes a snapshot: all that a forked worker would have inherited, as one pickle."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import gc
import os
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import _adapters
from .._errors import NotCarriedError
from .._libraries import index, ledger, places
from .._pickling import classes, graph
from .._pickling.cargo import Cargo
from .._pickling.parcel import Parcel, Stream
from .._pickling.pickler import Reducer
from .._pickling.survey import Survey
from .._pickling.tombstone import Tombstone, obstacle_of
from . import changes, choices, descriptors, modules, replay, rerun
from .program import Program
from .pruning import Pruner, path_of_global

_ATTEMPTS = 8
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_lock = _thread.RLock()
# Libraries' own dicts and lists that the user's data has been seen to hold, by id.
_held: dict[int, places.Place] = {}
atexit.register(_held.clear)

Labelled = Sequence[tuple[str, object]]


class Preface(NamedTuple):
    """What a worker needs before it can load a snapshot."""

    libraries: list[str]
    shells: list[modules.Shell]
    containers: list[places.Path]
    interned: list[str]
    constants: list[tuple[str, str, str]]
    run_again: list[str]
    needs: list[rerun.Need]
    names: dict[str, set[str]]
    class_tokens: list[bytes]


class Snapshot(NamedTuple):
    """A parcel, and what the launcher must know about it."""

    parcel: Parcel
    preface: Preface
    classes: list[type]
    shareable: bool
    numbered: list[int]  # Descriptors that the program knows by their numbers.


def capture(process: object, direct: Labelled, *, pooled: bool, closed: bool) -> Snapshot:
    """Take a snapshot for a process whose target and arguments are `direct`.

    `pooled` says that several workers will share it, and `closed` that they are sent no more code.
    """
    with _lock:
        _adapters.load()
        index.update()
        settings = _adapters.capture(choices.adapters)
        deep = False
        for attempt in range(_ATTEMPTS):
            try:
                with collector_off(), _undisturbed() if attempt else contextlib.nullcontext():
                    return _Capture(process, direct, settings, pooled, closed).run(deep=deep)
            except RecursionError:
                if deep:
                    raise _endless() from None
                deep = True
            except RuntimeError as error:
                if "during iteration" not in str(error):
                    raise
        raise NotCarriedError(
            "The program's state cannot be sent to a worker.\n"
            "  Another thread keeps changing a dict or set while it is being copied.\n"
            "  Start the workers first, or leave that global behind with spawnsafe.exclude()."
        )


def pack(obj: object) -> Parcel:
    """Pickle a few plain values and queues, as a worker's own addition to a shared snapshot."""
    with _lock:
        cargo, stream = Cargo(concurrent=True), Stream()
        stream.dump(obj, [], cargo, Reducer(cargo, Survey(lambda _: False)), deep=False)
        return Parcel(cargo, stream, None)


class _Capture:
    def __init__(
        self, process: object, direct: Labelled, settings: object, pooled: bool, closed: bool
    ) -> None:
        self._process = process
        self._direct = direct
        self._settings = settings
        self._pooled = pooled
        self._closed = closed
        self._program = Program()

    def run(self, *, deep: bool) -> Snapshot:
        """Pickle never asks about a dict or list, so one that is a library's shows only afterwards.

        The memo then holds an extra reference to it. Such a container is remembered, and from
        then on is seeded in the memo.
        """
        containers = [
            p for p in ledger.places if type(p.live) in (dict, list, set) and _is_shared(p)
        ]
        by_id = {id(place.live): place for place in containers}
        for namespace in self._program.globals.values():
            _held.update(
                {key: by_id[key] for key in by_id.keys() & set(map(id, namespace.values()))}
            )
        while True:
            snapshot = self._attempt([p for p in containers if id(p.live) not in _held], deep)
            if snapshot is not None:
                return snapshot

    def _attempt(self, watched: list[places.Place], deep: bool) -> Snapshot | None:
        program = self._program
        cargo, stream = Cargo(concurrent=self._pooled), Stream()
        survey = Survey(program.assigns)
        reducer = Reducer(cargo, survey)
        reducer.with_subclasses = "__subclasses__" in program.named
        cargo.is_argument = lambda obj: id(obj) in self._arguments
        changed = changes.Finder(program, survey, set(_held)).changes()
        survey.patched.update(changes.patched_values(changed))
        repeats = replay.find(program, survey, choices.STARTED)
        state = (self._process, repeats, changed, self._settings, choices.export())
        pruner = Pruner(program, survey, state, self._closed)
        steps, names = modules.bindings(program, pruner)
        held = list(_held.values())
        # Names must be the worker's interned ones, or every attribute lookup would compare text.
        interned = list(program.named.union(filter(str.isidentifier, program.strings)))
        known = set(map(id, interned))
        constants = [c for key, c in index.constants.items() if key not in known]
        seeds = [*modules.seeds(program), *(place.live for place in held), *interned]
        seeds += (value for _, _, value in constants)

        stream.dump((steps, state), seeds, cargo, reducer, deep=deep)
        lives = [place.live for place in watched]
        with_memo = list(map(sys.getrefcount, lives))
        stream.forget()
        pairs = zip(watched, with_memo, list(map(sys.getrefcount, lives)), strict=True)
        copied = {id(place.live): place for place, before, after in pairs if before > after}
        if copied:
            _held.update(copied)
            return None

        needs = rerun.needs(cargo.leaves, program, pruner.likely, survey) if cargo.leaves else []
        self._check(cargo, pruner, survey, {need.leaf for need in needs})
        numbered = descriptors.held_as_numbers(program, self._direct, reducer.cells)
        preface = Preface(
            program.libraries(),
            modules.shells(program),
            [place.path for place in held],
            interned,
            constants,
            rerun.modules_to_run(program, needs),
            needs,
            names,
            list(map(classes.token_of, reducer.classes)),
        )
        parcel = Parcel(cargo, stream, preface)
        return Snapshot(parcel, preface, reducer.classes, cargo.shareable, numbered)

    @functools.cached_property
    def _arguments(self) -> set[int]:
        """The ids of what stock pickle would have reached from the process."""
        parts = graph.nearby(
            self._process, lambda part: callable(part) and not _has_state(part), 10**6
        )
        return {id(part) for _, part in parts}

    def _check(self, cargo: Cargo, pruner: Pruner, survey: Survey, remade: set[int]) -> None:
        """Raise here, where the program can act on it, if the worker is sure to fail."""
        leaves = {id(leaf.obj): leaf for at, leaf in enumerate(cargo.leaves) if at not in remade}
        for label, value in self._direct:
            owner = value.__self__ if type(value) in _METHODS else value  # type: ignore[attr-defined]
            obstacle = obstacle_of(value) if type(value) is Tombstone else None
            if obstacle is None and id(owner) in leaves:
                obstacle = leaves[id(owner)].obstacle
            if obstacle is not None:
                raise NotCarriedError(obstacle.message(label, "cannot be sent to a worker"))
        fatal = {key: leaf for key, leaf in leaves.items() if leaf.stops_start}
        if fatal:
            roots = [*self._direct, ("process", self._process)]
            for module, namespace in self._program.globals.items():
                wanted = (name for name in namespace if pruner.likely.wants(module, name))
                roots += ((path_of_global(module, name), namespace[name]) for name in wanted)
            steps = ((("{}", label), value) for label, value in roots)
            for key, route in graph.routes(steps, fatal, survey.is_shut).items():
                while route[-1][0] == graph.ATTRIBUTE and route[-1][1].startswith("_"):
                    route = route[:-1]
                message = fatal[key].obstacle.message(
                    graph.spell(route), "cannot be sent to a worker"
                )
                raise NotCarriedError(message)


def _has_state(obj: Any) -> bool:
    return type(obj).__name__ not in ("function", "type")


def _is_shared(place: places.Place) -> bool:
    """Whether a fresh import is sure to have a container at this place."""
    if place.holds_attributes:
        return len(place.path) == 1
    return place.exact or not index.may_be_replaced(place.path)


def _endless() -> NotCarriedError:
    return NotCarriedError(
        "The program's state cannot be sent to a worker.\n"
        "  Pickling it never ends: some object's __reduce__ or __getstate__ calls itself.\n"
        "  Mend that method, or leave the global behind with spawnsafe.exclude()."
    )


@contextlib.contextmanager
def collector_off() -> Iterator[None]:
    """Pause the garbage collector, which would walk the growing pile of new objects many times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep other threads from running, as far as Python allows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def _renew_locks() -> None:
    global _lock
    _lock = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_locks)
