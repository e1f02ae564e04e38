"""Takes a snapshot: all that a forked worker would have inherited, as one pickle."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from .. import _adapters, _ownership
from .._cpython import collector, forks, layout, other_threads, peek, recursion
from .._errors import NotCarriedError
from .._libraries import baseline, importing
from .._libraries.classification import is_definition
from .._libraries.packages import FRAMEWORKS, package_of
from .._pickling import bulk, classes, graph, horizon, object_ids
from .._pickling.cargo import Cargo, Leaf
from .._pickling.parcel import Parcel, Stream
from .._pickling.pickler import Reducer
from .._pickling.references import SharedContainer
from .._pickling.survey import Survey
from .._records import NamedTuple
from . import (
    choices,
    deferral,
    descriptors,
    import_values,
    losses,
    modules,
    observers,
    refusals,
    rerun,
)
from .import_plan import ImportPlan
from .library_state import Gathered
from .losses import Loss
from .preface import LatePart, Preface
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
    losses: list[Loss]


def capture(process: object, direct: Labelled, *, pooled: bool, closed: bool) -> Snapshot:
    """Take a snapshot for a process whose target and arguments are `direct`.

    `pooled` says that several workers will share it, and `closed` that they are sent no more code.
    """
    horizon.load_deferred(None)
    with _lock, collector.paused(), layout.remembering():
        _adapters.load()
        snapshot = _of_one_moment(lambda: _take(process, direct, pooled, closed))
    losses.warn(snapshot.losses)
    return snapshot


def _take(process: object, direct: Labelled, pooled: bool, closed: bool) -> Snapshot:
    settings = _adapters.capture(choices.adapters)  # The recursion limit is one of them.
    with recursion.bounded():
        return _Capture(process, direct, settings, pooled, closed).run()


def _of_one_moment(take: Callable[[], Snapshot]) -> Snapshot:
    """Pause the other threads. If one holds a lock that is needed, let it go on, and try again."""
    snapshot = None
    for _ in range(_ATTEMPTS):
        try:
            with baseline.lock, other_threads.paused() as pause:
                importing.catch_up()
                snapshot = take()
        except RuntimeError as error:
            if "during iteration" not in str(error):
                raise
        else:
            if not pause.was_cut_short:
                return snapshot
    if snapshot is None:
        raise NotCarriedError(
            "The program's state cannot be sent to a worker.\n"
            "  Another thread keeps changing a dict or set while it is being copied.\n"
            "  Start the workers first, or leave that global behind with spawnsafe.exclude()."
        )
    return snapshot._replace(losses=[*snapshot.losses, losses.OTHER_THREADS])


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
        self._began = perf_counter()
        self._process = process
        self._direct = direct
        self._pooled = pooled
        self._has_copied_container = False
        program = self._program = Program()
        survey = self._survey = Survey(lambda name: program.vocabulary.assigns(name))
        for namespace in program.globals.values():
            self._learn_containers(list(namespace.values()))
        self._settings = settings
        self._libraries = Gathered(program, survey)
        everything = self._libraries.state(lambda _: True)
        roots = [process, *(value for _, value in direct), choices.export()]
        self._pruner = Pruner(program, survey, [roots, everything, self._settings], closed)
        self._pruner.sent_anyway.update(id(value) for _, value in direct)
        self._bindings = modules.Bindings(program, self._pruner)
        # Names must be the worker's interned ones, or every attribute lookup would compare text.
        self._interned = list(program.named.union(filter(str.isidentifier, program.strings)))
        constants = import_values.constants()
        self._constants = [constants[k] for k in constants.keys() - map(id, self._interned)]
        self._deferral = deferral.Deferral()
        if not self._libraries.replaces_code:  # A late pickle would find the replacement by name.
            roots += self._libraries.state(lambda name: package_of(name) not in FRAMEWORKS).patches
            self._deferral = deferral.plan(program, survey, roots, closed=closed)
        self._imports = ImportPlan(program, self._deferral.frameworks, may_wait=True)

    def _learn_containers(self, objects: list[Any]) -> bool:
        """Note the libraries' plain containers among some objects; say whether any was new."""
        survey, plain = self._survey, collector.of_types(objects, [dict, list, set])
        recorded = itertools.compress(plain, map(baseline.holders.__contains__, map(id, plain)))
        new = [one for one in recorded if id(one) not in survey.shared_containers]
        return any(list(map(survey.note_if_shared, new)))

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
        containers = self._containers()
        seeds, bulk_at = self._seeds(cargo, [container for container, _ in containers])
        stream = Stream(seeds, cargo, reducer, deep=deep)
        now, later = self._bindings.steps(self._deferral.names)
        first = (now, self._process, choices.export(), import_values.marshalled())
        self._dump(stream, (*first, *self._state_of_libraries(late=False)), seeds)
        can_wait = not self._deferral.is_undone_by(reducer.codes, reducer.kinds)
        late = self._late_part()
        if late is not None:
            before = (len(cargo.handles), len(cargo.pins))
            self._dump(stream, (later, *self._state_of_libraries(late=True)), seeds)
            can_wait &= before == (len(cargo.handles), len(cargo.pins))
        has_copied_container = self._has_copied_container
        self._has_copied_container = False
        stream.forget()
        if has_copied_container:
            return None
        self._program.left_behind.update(id(leaf.obj) for leaf in cargo.leaves)
        plan = rerun.for_leaves(cargo.leaves, self._program, self._pruner, self._survey)
        if late is not None and (not can_wait or (plan.reruns and self._deferral.frameworks)):
            horizon.asked_for.update(self._deferral.frameworks)
            may_wait = bool(self._deferral.frameworks)  # First try without those alone.
            self._imports = ImportPlan(self._program, frozenset(), may_wait=may_wait)
            self._deferral = deferral.Deferral()
            return None
        preface = Preface(
            imports=self._imports.now,
            marks=_ownership.mark_packages(),
            by_value=_ownership.by_value,
            shells=modules.shells(self._program),
            containers=[description for _, description in containers],
            interned=self._interned,
            constants=self._constants,
            reruns=plan.reruns,
            names=self._bindings.carried,
            class_tokens=list(map(classes.token_of, reducer.classes)),
            bulk=bulk_at,
            late=late,
        )
        return self._finish(stream, reducer, preface, plan)

    def _dump(self, stream: Stream, root: object, seeds: list[object]) -> None:
        """Add a pickle, and after it the step that mends the ids in it."""
        stream.dump(root)
        self._has_copied_container |= self._learn_containers(stream.pickled)
        elsewhere = collections.ChainMap(baseline.holders, dict.fromkeys(map(id, seeds), 0))
        step = (
            None if self._has_copied_container else object_ids.step_for(stream.pickled, elsewhere)
        )
        stream.pickled.clear()
        stream.dump(step)
        stream.pickled.clear()

    def _state_of_libraries(self, *, late: bool) -> tuple[Any, ...]:
        """Return the changes, the adapters' settings, and the losses that a worker is to tell."""
        plan = self._imports
        state = self._libraries.state(lambda module: plan.is_late(module) == late)
        frameworks = self._deferral.frameworks
        settings = [one for one in self._settings if (package_of(one[0]) in frameworks) == late]
        told = (loss for module, loss in self._libraries.losses if self._worker_tells(module))
        return state, settings, list(told) if late else []

    def _worker_tells(self, module: str) -> bool:
        """A loss in a library that only a tool has imported matters if a worker imports that."""
        return self._imports.is_late(module) and not self._imports.is_programs(module)

    def _late_part(self) -> LatePart | None:
        state = self._libraries.state(self._imports.is_late)
        triggers = {one.module for part in state for one in part}
        triggers.update(m for m, _ in self._libraries.losses if self._worker_tells(m))
        triggers.update(self._deferral.frameworks)
        if not triggers and not self._imports.late:
            return None
        return LatePart(self._imports.late, self._deferral.names, triggers)

    def _containers(self) -> list[tuple[object, SharedContainer]]:
        found = []
        for container in list(self._survey.shared_containers.values()):
            if (path := self._survey.path_of(container)) is not None:
                is_copied = self._survey.may_be_stale(container) and graph.is_plain(container)
                contents = container.copy() if is_copied else None
                found.append((container, SharedContainer(path, type(container), contents)))
        return found

    def _seeds(self, cargo: Cargo, containers: list[object]) -> tuple[list[object], int | None]:
        """Return what is not to be pickled, in the order of `restore`, and the bulk's block."""
        strings = [*self._interned, *(value for _, _, value in self._constants)]
        seeds = [*modules.seeds(self._program), sys.modules, *containers, *strings]
        roots = [*(value for _, value in self._direct), *self._pruner.heavy]

        def before_scan() -> set[int]:
            self._pruner.forget_reach()  # Its references would make every part look shared.
            return set(map(id, seeds))

        found = bulk.gather(roots, self._survey.is_shut, before_scan)
        if found is None:
            return seeds, None
        cargo.block(peek.buffer_address(found.contents), len(found.contents), found.contents)
        return [*seeds, *found.seeds], len(cargo.blocks) - 1

    def _finish(
        self, stream: Stream, reducer: Reducer, preface: Preface, plan: rerun.Plan
    ) -> Snapshot:
        program, cargo = self._program, reducer.cargo
        lost = [leaf for leaf in cargo.leaves if id(leaf.obj) not in plan.remade]
        refusals.check_direct(self._direct, lost)
        roots = [*self._direct, ("process", self._process)]
        refusals.check_locks(roots, lost, program, self._pruner, self._survey)
        if cargo.read_only and not self._may_protect():
            cargo.read_only.clear()
        if preface.bulk is not None:
            cargo.read_only.add(preface.bulk)
        horizon.note_deferral(*self._deferral)
        one_each = cargo.one_each or cargo.private_files or preface.reruns
        is_heavy = preface.bulk is not None or sum(map(len, stream.chunks)) > _WORTH_LOADING_ONCE
        parcel = Parcel(cargo, stream, preface)
        if choices.listener is not None or parcel.size >= _VERY_HEAVY:
            self._account_for(parcel.size, lost)
        warned = [loss for module, loss in self._libraries.losses if not self._worker_tells(module)]
        warned += [*plan.losses, *rerun.doubts(cargo.doubts, roots, program, self._pruner)]
        if observers.of_snapshots:
            state = self._libraries.state(lambda _: True)
            adapted = [library for library, *_ in self._settings]
            figures = (parcel.size, perf_counter() - self._began)
            account = observers.Account(program, preface, state, adapted, warned, lost, *figures)
            for observe in observers.of_snapshots[:]:
                observe(account)
        return Snapshot(
            parcel,
            preface,
            reducer.classes,
            cargo.shareable,
            descriptors.held_as_numbers(program, self._direct, reducer.cells),
            loads_once=self._pooled and cargo.shareable and is_heavy and not one_each,
            losses=warned,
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
        parts = graph.nearby(self._process, is_definition, _MOST_ARGUMENTS)
        return {id(part) for _, part in parts}


def _endless() -> NotCarriedError:
    return NotCarriedError(
        "The program's state cannot be sent to a worker.\n"
        "  Pickling it never ends: some object's __reduce__ or __getstate__ calls itself.\n"
        "  Mend that method, or leave the global behind with spawnsafe.exclude()."
    )
