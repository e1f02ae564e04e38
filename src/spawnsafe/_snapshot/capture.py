"""Takes a snapshot: all that a forked worker would have inherited, as one pickle."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _adapters
from .._cpython import collector, forks, layout, peek, recursion
from .._errors import NotCarriedError
from .._libraries import index
from .._pickling import bulk, classes, graph, horizon
from .._pickling.cargo import Cargo, Leaf
from .._pickling.parcel import Parcel, Stream
from .._pickling.pickler import Reducer
from .._pickling.recipes import Call
from .._pickling.survey import Survey
from .._records import NamedTuple
from . import (
    changes,
    choices,
    deferral,
    descriptors,
    held,
    modules,
    refusals,
    replay,
    rerun,
    unrecorded,
)
from .patching import Change
from .preface import Preface
from .program import Program
from .pruning import Pruner

_ATTEMPTS = 8
_MOST_ARGUMENTS = 1_000_000
_WORTH_LOADING_ONCE = 256 * 1024  # Bytes of pickle. Less loads in the time of one more fork.
_UNPROTECTING = frozenset(
    {"setflags", "writeable", "WRITEABLE", "ctypes", "from_numpy", "as_tensor"}
    | {"frombuffer", "from_dlpack", "__array_interface__"}
)
_VERY_HEAVY = 500_000_000
_lock = forks.Lock()

Labelled = Sequence[tuple[str, object]]


class Snapshot(NamedTuple):
    """A parcel, and what the launcher must know about it."""

    parcel: Parcel
    preface: Preface
    classes: list[type]
    shareable: bool
    numbered: list[int]  # Descriptors that the program knows by their numbers.
    loads_once: bool  # Whether it is worth loading once, and safe to fork workers after that.
    needs_new_pid: bool


def capture(process: object, direct: Labelled, *, pooled: bool, closed: bool) -> Snapshot:
    """Take a snapshot for a process whose target and arguments are `direct`.

    `pooled` says that several workers will share it, and `closed` that they are sent no more code.
    """
    horizon.load_deferred(None)
    with _lock, collector.paused(), layout.remembering():
        _adapters.load()
        index.update()
        settings = _adapters.capture(choices.adapters)
        for attempt in range(_ATTEMPTS):
            try:
                with _undisturbed() if attempt else contextlib.nullcontext(), recursion.bounded():
                    return _Capture(process, direct, settings, pooled, closed).run()
            except RuntimeError as error:
                if "during iteration" not in str(error):
                    raise
        raise NotCarriedError(
            "The program's state cannot be sent to a worker.\n"
            "  Another thread keeps changing a dict or set while it is being copied.\n"
            "  Start the workers first, or leave that global behind with spawnsafe.exclude()."
        )


def alone() -> contextlib.AbstractContextManager[object]:
    """Return what keeps other threads from taking a snapshot."""
    return _lock


def pack(obj: object) -> Parcel:
    """Pickle a few plain values and queues, as a worker's own addition to a shared snapshot."""
    with _lock, layout.remembering():
        cargo = Cargo(concurrent=True)
        with contextlib.closing(Reducer(cargo, Survey(lambda _: False))) as reducer:
            stream = Stream([], cargo, reducer, deep=False)
            stream.dump(obj)
            stream.forget()
            return Parcel(cargo, stream, None)


class _Capture:
    """One try at a snapshot: it decides what to send, and then pickles that."""

    def __init__(
        self, process: object, direct: Labelled, settings: list[Any], pooled: bool, closed: bool
    ) -> None:
        self._process = process
        self._direct = direct
        self._pooled = pooled
        self._closed = closed
        program = self._program = Program()
        survey = self._survey = Survey(program.vocabulary.assigns)
        self._watch = held.Watch(program)
        self._changes: list[Change] = []
        self._find_changes()
        repeats = replay.find(program, survey, choices.STARTED)
        unrecorded_state = unrecorded.find(program.vocabulary)
        settings = [*settings, *unrecorded_state]
        self._state = (process, repeats, self._changes, settings, choices.export())
        self._pruner = Pruner(program, survey, self._state, closed)
        self._pruner.sent_anyway.update(id(value) for _, value in direct)
        self._bindings = modules.Bindings(program, self._pruner)
        # Names must be the worker's interned ones, or every attribute lookup would compare text.
        self._interned = list(program.named.union(filter(str.isidentifier, program.strings)))
        interned = set(map(id, self._interned))
        self._constants = [entry for key, entry in index.constants.items() if key not in interned]
        roots = [process, *(value for _, value in direct), repeats, self._changes, choices.export()]
        roots += unrecorded_state
        self._deferral = deferral.plan(program, survey, roots, self._changes, closed=closed)

    def _find_changes(self) -> None:
        finder = changes.Finder(self._program.vocabulary, self._survey, set(held.known))
        self._changes[:] = finder.changes()
        self._survey.patched.update(changes.patched_values(self._changes))

    def run(self) -> Snapshot:
        deep = False
        while True:
            reducer = Reducer(Cargo(concurrent=self._pooled), self._survey)
            try:
                with contextlib.closing(reducer):
                    snapshot = self._pickle(reducer, deep=deep)
            except RecursionError:
                if deep:
                    raise _endless() from None
                deep = True
                continue
            if snapshot is not None:
                return snapshot

    def _pickle(self, reducer: Reducer, *, deep: bool) -> Snapshot | None:
        """Return the snapshot, or None if something was learned that calls for another try."""
        cargo = reducer.cargo
        cargo.is_argument = lambda obj: id(obj) in self._arguments
        reducer.with_subclasses = "__subclasses__" in self._program.named
        seeds, bulk_at = self._seeds(cargo)
        stream = Stream(seeds, cargo, reducer, deep=deep)
        now, later = self._bindings.steps(self._deferral.names)
        stream.dump((now, self._state))
        can_defer = not self._deferral.frameworks or self._dump_deferred(later, stream, reducer)
        if self._watch.any_copied(stream.forget):
            self._find_changes()
            return None
        needs = rerun.needs(cargo.leaves, self._program, self._pruner, self._survey)
        preface = self._preface(reducer, needs, bulk_at)
        if self._deferral.frameworks and (needs or preface.run_again or not can_defer):
            horizon.asked_for.update(self._deferral.frameworks)
            self._deferral = deferral.Deferral()
            return None
        return self._finish(stream, reducer, preface)

    def _seeds(self, cargo: Cargo) -> tuple[list[object], int | None]:
        """Return what is not to be pickled, in the order of `restore`, and the bulk's block."""
        containers = (place.live for place in held.known.values())
        constants = (value for _, _, value in self._constants)
        seeds = [*modules.seeds(self._program), *containers, *self._interned, *constants]
        roots = [*(value for _, value in self._direct), *self._pruner.heavy]

        def before_scan() -> set[int]:
            self._pruner.forget_reach()  # Its references would make every part look shared.
            return set(map(id, seeds))

        found = bulk.gather(roots, self._survey.is_shut, before_scan)
        if found is None:
            return seeds, None
        cargo.block(peek.buffer_address(found.contents), len(found.contents), found.contents)
        return [*seeds, *found.seeds], len(cargo.blocks) - 1

    def _dump_deferred(self, steps: list[Call], stream: Stream, reducer: Reducer) -> bool:
        """Add the second pickle; say whether a worker can go without it, and load it late."""
        cargo = reducer.cargo
        if self._deferral.is_undone_by(reducer.codes, reducer.kinds):
            return False
        before = (len(cargo.handles), len(cargo.pins))
        stream.dump(steps)
        return before == (len(cargo.handles), len(cargo.pins))

    def _preface(self, reducer: Reducer, needs: list[rerun.Need], bulk_at: int | None) -> Preface:
        program, frameworks = self._program, self._deferral.frameworks
        late = [name for name in program.libraries if name.partition(".")[0] in frameworks]
        return Preface(
            libraries=[name for name in program.libraries if name not in late],
            shells=modules.shells(program),
            containers=[place.path for place in held.known.values()],
            interned=self._interned,
            assigned=program.vocabulary.assigned,
            constants=self._constants,
            run_again=rerun.modules_to_run(program, needs),
            needs=needs,
            names=self._bindings.carried,
            class_tokens=list(map(classes.token_of, reducer.classes)),
            bulk=bulk_at,
            deferred_libraries=late,
            deferred_names=self._deferral.names,
        )

    def _finish(self, stream: Stream, reducer: Reducer, preface: Preface) -> Snapshot:
        program, cargo = self._program, reducer.cargo
        remade = {need.leaf for need in preface.needs}
        lost = [leaf for place, leaf in enumerate(cargo.leaves) if place not in remade]
        refusals.check_direct(self._direct, lost)
        roots = [*self._direct, ("process", self._process)]
        refusals.check_locks(roots, lost, program, self._pruner, self._survey)
        if cargo.read_only and not self._may_protect():
            cargo.read_only.clear()
        if preface.bulk is not None:
            cargo.read_only.add(preface.bulk)
        horizon.note_deferral(*self._deferral)
        one_each = cargo.one_each or cargo.private_files or preface.run_again
        is_heavy = preface.bulk is not None or sum(map(len, stream.chunks)) > _WORTH_LOADING_ONCE
        parcel = Parcel(cargo, stream, preface)
        if choices.listener is not None or parcel.size >= _VERY_HEAVY:
            self._account_for(parcel.size, lost)
        return Snapshot(
            parcel,
            preface,
            reducer.classes,
            cargo.shareable,
            descriptors.held_as_numbers(program, self._direct, reducer.cells),
            loads_once=self._pooled and cargo.shareable and is_heavy and not one_each,
            needs_new_pid=self._closed and program.seeds_from_pid(),
        )

    def _account_for(self, size: int, lost: list[Leaf]) -> None:
        from . import manifest

        if size >= _VERY_HEAVY:
            manifest.warn_of_heavy_global(size, self._program, self._pruner)
        if (listener := choices.listener) is not None:
            carried = self._bindings.carried
            listener(manifest.describe(size, self._direct, self._program, carried, lost))

    def _may_protect(self) -> bool:
        """Whether to map read-only buffers so. Fork would let a worker make them writable."""
        return sys.platform == "win32" and self._pruner.possible.wanted.isdisjoint(_UNPROTECTING)

    @functools.cached_property
    def _arguments(self) -> set[int]:
        """The ids of what stock pickle would have reached from the process."""
        parts = graph.nearby(self._process, index.is_definition, _MOST_ARGUMENTS)
        return {id(part) for _, part in parts}


def _endless() -> NotCarriedError:
    return NotCarriedError(
        "The program's state cannot be sent to a worker.\n"
        "  Pickling it never ends: some object's __reduce__ or __getstate__ calls itself.\n"
        "  Mend that method, or leave the global behind with spawnsafe.exclude()."
    )


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep other threads from running, as far as Python allows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
