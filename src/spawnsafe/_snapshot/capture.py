"""Takes a snapshot in the parent: all that a forked worker would have inherited.

`_launch.starting` calls `capture`. The *root* is the main pickle, the *late root* is what a worker
loads only on demand, and *memo entries* are objects that a worker has already (see `headers`).
`capture` reads the adapters' settings, and goes through these stages with other threads paused:

1. Decide (`_Capture.__init__`): the state of libraries, the globals to prune, the late imports.
2. Pickle (`_Capture._pickle`): the memo entries, the root, and the late root if there is one. Then
   plan reruns for the objects that pickling has left behind.
3. Finish (`_Capture._finish`): refuse a start that is sure to fail, pack the payload, list losses.

Some facts show only in pickling, so stage 2 is repeated if:

- the graph is too deep for the C pickler. The next attempt uses one that does not recurse;
- an object that has gone in a column was met again, or its `id()` was. The next attempt has only
  unshared objects in columns, and the one after that no columns (see `_transport.columns`);
- the late root cannot wait: the root needs it, it holds a handle, or a rerun may need its
  frameworks. The next attempt has no late frameworks, and the one after that no late part.

All three stages are repeated if another thread has run meanwhile (`_undisturbed`).
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Container, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader, SourcelessFileLoader
from time import perf_counter
from typing import Any

from .. import _adapters, _state
from .._adapters.registry import CapturedSettings
from .._compat import interpreter, layout, signals, struct_access, thread_pause
from .._compat.layout import SCALARS
from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .._inspect import graph, ownership, threads
from .._inspect.ownership import package_of
from .._known_libraries import FRAMEWORKS
from .._libraries import baseline, makings, recording
from .._libraries.import_replay import Import
from .._messages import peers
from .._pickling import builtin_types, definitions, references, set_tables, stand_ins
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.placeholder import Obstacle, Placeholder, error_summary, obstacle_of
from .._pickling.recipes import Attachments, Call, Uncarried
from .._transport import columns
from .._transport.payloads import Payload, PickleStream
from . import (
    compiled_libraries,
    definition_cache,
    descriptors,
    headers,
    late_imports,
    library_settings,
    library_state,
    own_hooks,
    rerun_plan,
    set_order,
    shipped_adapters,
    worker_options,
)
from .library_patches import LibraryState
from .program import Program
from .pruning import Pruner
from .reporting import OTHER_THREADS, Loss, warn_of_losses

Labelled = Sequence[tuple[str, object]]  # Values, each with its name for an error message.

_ATTEMPTS = 8  # Tries at taking a snapshot that no other thread disturbs.
_MOST_ARGUMENT_PARTS = 1_000_000  # Bounds the walk that tells arguments from globals.
_WORTH_LOADING_ONCE = 256 * 1024  # Bytes. A smaller pickle loads as fast as one more fork takes.
_MANY_IN_COLUMNS = 4000  # Objects and scalars. Workers then share their memory too.
_VERY_HEAVY = 500_000_000  # Bytes of payload, from which a heavy global gets a notice.
# Names by which code can write to a read-only numpy array.
_WAYS_TO_WRITE = frozenset(
    {"setflags", "writeable", "WRITEABLE", "ctypes", "from_numpy", "as_tensor"}
    | {"frombuffer", "from_dlpack", "__array_interface__"}
)
_SCALAR_IMPORT_GLOBALS = ("__name__", "__file__", "__package__", "__cached__")
_IMPORT_GLOBALS = ("__builtins__", "__loader__", "__spec__", "__path__", *_SCALAR_IMPORT_GLOBALS)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)

snapshot_observers: list[Callable[[SnapshotSummary], None]] = _state.container([])


class Snapshot(NamedTuple):
    """A payload, and what the launcher must know about it."""

    payload: Payload
    header: headers.SnapshotHeader
    classes: list[type]  # The classes that travel by value.
    shareable: bool  # Whether more than one worker may load it.
    numbered: set[int]  # The descriptors of objects in the snapshot, which keep their numbers.
    bare: set[int]  # Further descriptors, whose numbers alone are in the snapshot.
    may_preload: bool  # Whether a fork server should load it once, and then fork the workers.
    losses: list[Loss]
    definitions: headers.Definitions | None  # The payload has them too. A fork server keeps them.
    withheld_handlers: dict[int, str]  # By signal: the end of the message if it kills a worker.


class SnapshotSummary(NamedTuple):
    """What a snapshot holds and leaves behind, for `run --verbose` and `run --verify`."""

    program: Program
    header: headers.SnapshotHeader
    libraries: LibraryState
    adapted: list[str]  # The libraries whose adapters have read settings.
    losses: list[Loss]
    uncarried: list[Uncarried]
    size: int
    seconds: float


def capture(process: object, direct: Labelled, *, pooled: bool, fixed_code: bool) -> Snapshot:
    """Take a snapshot for a process whose target and arguments are `direct`.

    `pooled` says that several workers will share the snapshot. `fixed_code` says that they are a
    DataLoader's, and so will be sent no functions as tasks.
    """

    def take() -> Snapshot:
        makings.drop_unused()
        _adapters.add_user_readers(worker_options.readers)
        settings = _adapters.capture(worker_options.adapters)  # They include the recursion limit.
        with interpreter.bounded_recursion():
            return _Capture(process, direct, settings, pooled, fixed_code).run()

    peers.sent.update(value.__name__ for _, value in direct if type(value) is types.FunctionType)
    peers.load_deferred.value(None)  # A worker that starts workers first loads its own late root.
    with signals.deferred():
        shipped_adapters.load()
    with reading_program(), _others_paused() as count_disturbances:
        snapshot = _undisturbed(take, count_disturbances)
    warn_of_losses(snapshot.losses)
    return snapshot


@contextlib.contextmanager
def reading_program() -> Iterator[None]:
    """Surround a look at the program's objects, during which no other thread takes a snapshot."""
    with signals.deferred(), recording.snapshot_lock:
        recording.wait_for_other_threads()
        with interpreter.collector_paused(), layout.caching_per_class():
            yield


@contextlib.contextmanager
def _others_paused() -> Iterator[Callable[[], int]]:
    """Yield a function whose result goes up whenever another thread has been let run."""
    _adapters.load()
    with baseline.lock, contextlib.ExitStack() as stack:
        pause = thread_pause.ThreadPause(set())
        if threads.others_may_change_state():
            pause = stack.enter_context(thread_pause.other_threads_paused())
        yield lambda: pause.disturbances + baseline.lock.waiting.times_given_up


def _undisturbed(take: Callable[[], Snapshot], count_disturbances: Callable[[], int]) -> Snapshot:
    """Call `take` until no other thread has run meanwhile, so that the snapshot is of one moment.

    A thread that was let run, to free a lock, then waits without that lock for the next attempt.
    """
    snapshot, failure = None, ""
    for _ in range(_ATTEMPTS):
        before = count_disturbances()
        try:
            recording.catch_up()
            snapshot = take()
        except RuntimeError as error:
            if type(error) is not RuntimeError:  # A dict that changes as it is read raises that.
                raise
            failure = error_summary(error)
        else:
            if count_disturbances() == before:
                return snapshot
    if snapshot is None:
        raise NotCarriedError(
            "The program's state cannot be sent to a worker.\n"
            f"  Each attempt to copy it raised {failure}\n"
            "  If a thread or a pickling hook keeps changing a global, start the workers first, or"
            " leave that global behind with spawnsafe.exclude()."
        )
    return snapshot._replace(losses=[*snapshot.losses, OTHER_THREADS])


def likely_imports(roots: list[object], *, fixed_code: bool) -> list[Import]:
    """Guess the imports of workers that are to start with some objects. It needs no baseline."""
    with reading_program():
        program = Program()
        deferral = late_imports.plan_deferral(program, Classifier(), roots, fixed_code=fixed_code)
        return late_imports.ImportPlan(program, deferral.frameworks, may_wait=True).now


def prepare_for_loader(parts: list[object]) -> None:
    """Do the work that only the first snapshot for a DataLoader with these parts would have to."""
    with reading_program(), _others_paused(), interpreter.bounded_recursion():
        program, classifier = Program(), Classifier()
        recording.catch_up()
        baseline.suspects()
        library_state.sentinels()
        definition_cache.expect_snapshots()
        deferral = late_imports.plan_deferral(program, classifier, parts, fixed_code=True)
        definition_cache.cache_for(program, classifier, deferral)


def pack(obj: object) -> Payload:
    """Pickle what one worker gets besides a shared snapshot: a few plain values and queues."""
    with recording.snapshot_lock, layout.caching_per_class():
        attachments = Attachments(concurrent=True)
        reducer = SnapshotReducer(attachments, Classifier())
        with contextlib.closing(reducer):
            stream = PickleStream([], reducer, deep=False)
            stream.dump(obj)
            stream.forget()
            return Payload(attachments, stream, None)


class _Capture:
    """The three stages of one snapshot."""

    def __init__(
        self,
        process: object,
        direct: Labelled,
        settings: list[CapturedSettings],
        pooled: bool,
        fixed_code: bool,
    ) -> None:
        self._began = perf_counter()
        self._process = process
        self._direct = direct
        self._settings = settings
        self._pooled = pooled
        self._must_repeat = False
        program = self._program = Program()
        compiled_libraries.ready_types(program)
        classifier = self._classifier = Classifier()
        unvouched = classifier.unvouched = compiled_libraries.unvouched(program, foreign_too=True)
        libraries = self._libraries = library_state.GatheredLibraryState(classifier)
        roots = [
            process,
            *(value for _, value in direct),
            worker_options.export(program.top_level_at),
        ]
        self._pruner = Pruner(
            program, classifier, [roots, libraries.state(), settings], fixed_code, pooled
        )
        self._pruner.sent_anyway.update(map(id, (process, *(value for _, value in direct))))
        # Names must be the worker's interned ones, or every attribute lookup would compare text.
        self._words = program.named.union(filter(str.isidentifier, program.strings))
        self._interned = list(self._words)
        constants = library_state.sentinels()
        self._constants = [constants[k] for k in constants.keys() - map(id, self._interned)]
        self._deferral = late_imports.Deferral()
        # The late root names libraries' functions, and would find a patch in an original's place.
        if not libraries.replaces_code:
            roots += libraries.state(lambda name: package_of(name) not in FRAMEWORKS).patches
            self._deferral = late_imports.plan_deferral(
                program, classifier, roots, fixed_code=fixed_code
            )
        self._imports = late_imports.ImportPlan(program, self._deferral.frameworks, may_wait=True)
        self._repeated = library_settings.Settings(
            program, libraries, unvouched, self._may_use
        ).repeated
        self._cache = definition_cache.cache_for(program, classifier, self._deferral)
        self._bindings = _Bindings(
            program, self._pruner, self._cache.indexes if self._cache else ()
        )
        self._second_copies = 0  # How many attempts have failed for one (see `columns`).

    def _may_use(self, package: str) -> bool:
        """Whether a worker may use a library. A pool's tasks can bring it any."""
        if not self._pruner.fixed_code:
            return True
        return package in compiled_libraries.used_by_workers(self._program, self._pruner)

    def run(self) -> Snapshot:
        snapshot, deep = None, False
        while snapshot is None:
            attachments = Attachments(concurrent=self._pooled, keeps_numbers=True)
            reducer = SnapshotReducer(attachments, self._classifier)
            try:
                with contextlib.closing(reducer):
                    snapshot = self._pickle(reducer, deep=deep)
            except RecursionError:
                if deep:
                    raise NotCarriedError(
                        "The program's state cannot be sent to a worker.\n"
                        "  Pickling it never ends: some object's __reduce__ or __getstate__ calls"
                        " itself.\n"
                        "  Mend that method, or leave the global behind with spawnsafe.exclude()."
                    ) from None
                deep, self._cache = True, None
        return snapshot

    def _pickle(self, reducer: SnapshotReducer, *, deep: bool) -> Snapshot | None:
        """Return the snapshot, or None if something was learned that calls for another attempt."""
        program, attachments = self._program, reducer.attachments
        attachments.is_argument = lambda obj: id(obj) in self._argument_ids
        attachments.is_used_argument = lambda obj: id(obj) in self._used_argument_ids
        attachments.is_reached = lambda obj: id(obj) in self._pruner.likely.objects
        attachments.named = self._words
        self._numbers = descriptors.NumberSearch(program, self._classifier)
        reducer.with_subclasses = "__subclasses__" in program.named
        self._must_repeat = False
        if (cache := self._cache) is not None:
            address = struct_access.buffer_address(cache.pickled)
            attachments.protect(attachments.block(address, len(cache.pickled), cache.pickled))
            reducer.classes += cache.classes
            reducer.codes += cache.codes
            reducer.kinds += cache.kinds
        self._encoder, self._in_columns = None, 0
        if not deep and self._second_copies < 2:
            self._encoder = columns.Encoder(
                attachments,
                self._classifier,
                self._pruner.forget_reach,  # The reach's references would make objects look shared.
                is_cautious=bool(self._second_copies),
            )
        memo = headers.memo_entries(
            program.modules.values(), [*self._interned, *(each.value for each in self._constants)]
        )
        stream = PickleStream(memo, reducer, deep=deep, cached=self._cached, encoder=self._encoder)
        steps, late_steps = self._bindings.steps(self._deferral.names)
        options, values = (
            worker_options.export(program.top_level_at),
            library_state.marshalled_import_values(),
        )
        root = (steps, self._process, options, values, self._library_part(late=False))
        self._dump(stream, reducer, headers.SnapshotRoot(*root), memo)
        can_wait = not self._deferral.is_undone_by(reducer.codes, reducer.kinds)
        late = self._late_part()
        if late is not None:
            before = attachments.count_resources()
            late_root = headers.LateRoot(late_steps, self._library_part(late=True))
            self._dump(stream, reducer, late_root, memo)
            can_wait &= before == attachments.count_resources()
        stream.forget()
        self._encoder = None
        if self._must_repeat:
            return None
        uncarried, frameworks = attachments.uncarried, self._deferral.frameworks
        program.left_behind.update(id(item.obj) for item in uncarried)
        plan = rerun_plan.plan_for_uncarried(uncarried, program, self._pruner, self._classifier)
        hooked = own_hooks.ByOwnHooks(reducer, program, self._pruner)
        plan.reruns[:0] = hooked.reruns
        attachments.inexact_copies += hooked.inexact_copies()
        if late is not None and (not can_wait or (plan.reruns and frameworks)):
            peers.frameworks_needed.update(frameworks)  # Later snapshots will not defer these.
            self._imports = late_imports.ImportPlan(program, frozenset(), may_wait=bool(frameworks))
            self._deferral = late_imports.Deferral()
            return None
        header = headers.SnapshotHeader(
            imports=self._imports.now,
            warmed_up=_adapters.warmed_up(),
            marks=ownership.mark_packages(),
            by_value=ownership.carried_by_value,
            modules=_module_headers(program),
            interned=self._interned,
            constants=self._constants,
            reruns=plan.reruns,
            settings=self._settings_to_repeat(late=False),
            names=self._bindings.carried,
            class_tokens=list(map(definitions.token_of, reducer.classes)),
            late=late and late._replace(settings=self._settings_to_repeat(late=True)),
            unvouched=compiled_libraries.first_unvouched(program, self._pruner),
            definitions=None if cache is None else cache.header,
        )
        return self._finish(stream, reducer, header, plan)

    def _dump(
        self, stream: PickleStream, reducer: SnapshotReducer, root: object, memo: list[object]
    ) -> None:
        """Pickle a root, then the steps that mend the `id()`s, sets and iterators in it."""
        stream.dump(root)
        pickled = interpreter.ObjectsByType(stream.pickled)
        elsewhere: list[dict[int, Any]] = [
            baseline.holders,
            self._cached,
            dict.fromkeys(map(id, memo)),
        ]
        if (encoder := self._encoder) is not None:
            elsewhere += (encoder.places, encoder.made_whole)
            reducer.kinds += encoder.kinds()
            self._numbers.add_pickled(encoder.instances_of, encoder.kinds())
            self._in_columns = encoder.size
            if not self._must_repeat and not encoder.finish(pickled):
                self._must_repeat = True
                self._second_copies += 1
        self._numbers.add_pickled(pickled.of, reducer.kinds)
        steps = []
        if not self._must_repeat:
            given = collections.ChainMap(*elsewhere)
            sets = pickled.of(kind for kind in pickled.kinds if issubclass(kind, set_tables.SETS))
            steps.append(references.id_translation_step(pickled, given))
            steps.append(set_tables.step_for(each for each in sets if id(each) not in given))
            steps += builtin_types.position_steps(pickled.of(builtin_types.LIST_ITERATORS))
        del pickled
        stream.pickled.clear()
        stream.dump(steps)
        stream.pickled.clear()

    @property
    def _cached(self) -> dict[int, int]:
        return {} if self._cache is None else self._cache.indexes

    def _library_part(self, *, late: bool) -> headers.LibraryPart:
        state = self._libraries.state(lambda module: self._imports.is_late(module) == late)
        frameworks = self._deferral.frameworks
        settings = [item for item in self._settings if (package_of(item[0]) in frameworks) == late]
        losses = [loss for module, loss in self._libraries.losses if self._worker_warns(module)]
        return headers.LibraryPart(state, settings, losses if late else [])

    def _settings_to_repeat(self, *, late: bool) -> list[headers.Rerun]:
        chosen = (each for each in self._repeated if self._imports.is_late(each.package) == late)
        return [rerun_plan.plan_for_settings(self._program, each) for each in chosen]

    def _worker_warns(self, module: str) -> bool:
        """Whether only a tool imported a module, so its losses matter only if a worker does too."""
        return self._imports.is_late(module) and not self._imports.is_imported_by_program(module)

    def _late_part(self) -> headers.LatePart | None:
        state = self._libraries.state(self._imports.is_late)
        triggers = {item.module for items in state for item in items}
        triggers.update(m for m, _ in self._libraries.losses if self._worker_warns(m))
        triggers.update(self._deferral.frameworks)
        if not triggers and not self._imports.late:
            return None
        return headers.LatePart(self._imports.late, self._deferral.names, triggers, [])

    def _finish(
        self,
        stream: PickleStream,
        reducer: SnapshotReducer,
        header: headers.SnapshotHeader,
        plan: rerun_plan.RerunPlan,
    ) -> Snapshot:
        program, attachments = self._program, reducer.attachments
        lost = [item for item in attachments.uncarried if id(item.obj) not in plan.remade]
        roots = [*self._direct, ("process", self._process)]
        self._refuse_lost_arguments(lost, attachments.notes.get(stand_ins.NOTE, ()))
        self._refuse_lost_locks(roots, lost)
        if attachments.read_only and not self._may_map_read_only():
            attachments.read_only.clear()
        peers.note_deferral(self._deferral.frameworks, self._deferral.names)
        loads_in_each = attachments.loads_per_worker or attachments.private_files or header.reruns
        loads_in_each = loads_in_each or header.settings
        is_heavy = sum(map(len, stream.chunks)) > _WORTH_LOADING_ONCE
        is_heavy |= self._in_columns > _MANY_IN_COLUMNS
        payload = Payload(attachments, stream, header)
        self._report_size(payload.size, lost)
        losses = [loss for module, loss in self._libraries.losses if not self._worker_warns(module)]
        losses += plan.losses
        losses += set_order.losses(program, self._pruner)
        losses += rerun_plan.losses_in_rebuilt(
            attachments.inexact_copies, roots, program, self._pruner
        )
        if snapshot_observers:
            adapted = [library for library, *_ in self._settings]
            state = self._libraries.state()
            size, seconds = payload.size, perf_counter() - self._began
            summary = SnapshotSummary(program, header, state, adapted, losses, lost, size, seconds)
            for observe in snapshot_observers[:]:
                observe(summary)
        direct, numbered = [value for _, value in roots], attachments.numbered - {0, 1, 2}
        bare = self._numbers.find(direct, self._libraries.state().patches, numbered)
        shareable = attachments.shareable
        may_preload = self._pooled and shareable and is_heavy and not loads_in_each
        cached = None
        if (cache := self._cache) is not None:
            modules = [module for module in header.modules if module.names[0] in cache.modules]
            cached = headers.Definitions(cache.header, modules, cache.pickled)
        return Snapshot(
            payload,
            header,
            reducer.classes,
            shareable,
            numbered,
            bare,
            may_preload,
            losses,
            cached,
            self._libraries.withheld_handlers,
        )

    def _refuse_lost_arguments(self, lost: list[Uncarried], in_part: Container[int]) -> None:
        """Raise here, where the program can act on it, if the target or an argument is lost."""
        obstacles = {id(item.obj): item.obstacle for item in lost if id(item.obj) not in in_part}
        value: Any
        for label, value in self._direct:
            if type(value) is Placeholder:
                raise _refusal(obstacle_of(value), label)
            owner = value.__self__ if any(type(value) is kind for kind in _METHODS) else value
            if id(owner) in obstacles:
                raise _refusal(obstacles[id(owner)], label)

    def _refuse_lost_locks(self, roots: Labelled, lost: list[Uncarried]) -> None:
        """Raise if worker code can reach a lock that stays behind, such as the fork context's."""
        fatal = {id(item.obj): item.obstacle for item in lost if item.stops_start}
        if not fatal:
            return
        named = list(roots)
        for module, namespace in self._program.globals.items():
            wanted = (name for name in namespace if self._pruner.likely.wants(module, name))
            named += ((headers.path_of_global(module, name), namespace[name]) for name in wanted)
        steps = (((graph.ROOT, label), value) for label, value in named)
        for key, route in graph.routes(steps, fatal, self._classifier.is_boundary).items():
            while route[-1][0] == graph.ATTRIBUTE and route[-1][1].startswith("_"):
                route = route[:-1]  # The user knows the queue, not the semaphore inside it.
            raise _refusal(fatal[key], graph.format_route(route))

    def _report_size(self, size: int, lost: list[Uncarried]) -> None:
        listener = worker_options.manifest_listener.value
        if listener is None and size < _VERY_HEAVY:
            return
        from . import manifest

        if size >= _VERY_HEAVY:
            manifest.warn_of_heavy_global(size, self._program, self._pruner)
        if listener is not None:
            carried = self._bindings.carried
            listener(manifest.describe(size, self._direct, self._program, carried, lost))

    def _may_map_read_only(self) -> bool:
        """Whether read-only arrays may get read-only pages, which spares Windows' page file.

        Under fork a worker could make such an array writable, so its code must mention none of the
        `_WAYS_TO_WRITE`.
        """
        return sys.platform == "win32" and self._pruner.possible.wanted.isdisjoint(_WAYS_TO_WRITE)

    @functools.cached_property
    def _argument_ids(self) -> set[int]:
        """The ids of what stock pickle would have reached from the process."""
        parts = graph.breadth_first(self._process, ownership.is_definition, _MOST_ARGUMENT_PARTS)
        return {id(part) for _, part in parts}

    @functools.cached_property
    def _used_argument_ids(self) -> set[int]:
        return self._pruner.possible.readable_parts(self._process, _MOST_ARGUMENT_PARTS)


def _refusal(obstacle: Obstacle, path: str) -> NotCarriedError:
    return NotCarriedError(obstacle.message(path, "cannot be sent to a worker"))


def _module_headers(program: Program) -> list[headers.ModuleHeader]:
    names: dict[int, list[str]] = {}
    for name, module in program.names.items():
        names.setdefault(id(module), []).append(name)
    return [
        headers.ModuleHeader(names[id(module)], _import_globals(program.globals[name]))
        for name, module in program.modules.items()
    ]


def _import_globals(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the globals that an import gave a module, in a form that plain pickle can send."""
    present = filter(namespace.__contains__, _SCALAR_IMPORT_GLOBALS)
    fields = {name: namespace[name] for name in present if id(type(namespace[name])) in SCALARS}
    loader, spec = namespace.get("__loader__"), namespace.get("__spec__")
    is_stock = layout.module_name_of(type(loader)) in ("zipimport", "builtins")
    is_stock |= type(loader) in (SourceFileLoader, SourcelessFileLoader) or _is_namespace(loader)
    if not is_stock:  # pytest's loader holds the whole session.
        file = fields.get("__file__")
        loader = SourceFileLoader(fields.get("__name__", ""), file) if file else None
    fields.update(__loader__=loader, __spec__=None)
    if "__path__" in namespace:
        fields["__path__"] = [entry for entry in namespace["__path__"] if type(entry) is str]
    if isinstance(spec, ModuleSpec):
        copy = fields["__spec__"] = ModuleSpec(spec.name, loader, origin=spec.origin)
        copy.submodule_search_locations = fields.get("__path__")
        copy.has_location = spec.has_location
    return fields


def _is_namespace(loader: object) -> bool:
    """Whether a loader is a plain namespace package's, which `importlib.resources` needs."""
    if type(loader).__name__ not in ("NamespaceLoader", "_NamespaceLoader"):  # The latter in 3.10.
        return False
    find = getattr(getattr(loader, "_path", None), "_path_finder", None)
    return getattr(find, "__self__", None) is PathFinder


class _Bindings:
    """The steps that fill the user's modules in a worker, one global at a time.

    Numbers, strings, modules and bare functions go first, since loading the rest may call the
    user's `__hash__` and `__setstate__`, which use globals. The last steps restore each module's
    order.
    """

    def __init__(self, program: Program, pruner: Pruner, cached: Container[int]) -> None:
        self.carried: dict[str, set[str]] = {}  # By module, the globals that were not pruned.
        self._cached: list[Call] = []
        self._first: list[Call] = []
        self._rest: list[Call] = []
        self._last: list[Call] = []
        modules = set(map(id, program.modules.values()))
        for name, module in program.modules.items():
            namespace = layout.namespace_of(module)
            self.carried[name] = set(program.globals[name])
            ready = {}  # What is loaded before the root, and so needs only one step for all.
            for key, value in program.globals[name].items():
                if key in _IMPORT_GLOBALS:
                    continue
                is_cached = id(value) in cached and ownership.is_definition(value)
                if is_cached and (name, key) not in worker_options.overrides:
                    ready[key] = value
                    continue
                obstacle = pruner.obstacle(name, key, value)
                if obstacle is not None:
                    self.carried[name].discard(key)
                    program.left_behind.add(id(value))
                    value = Call(Placeholder, obstacle)
                is_simple = id(value) in modules or _needs_no_other_object(value)
                step = Call(operator.setitem, namespace, key, value)
                (self._first if is_simple else self._rest).append(step)
            if ready:
                self._cached.append(Call(dict.update, namespace, ready))
            self._last.append(Call(definitions.put_in_order, namespace, (*program.globals[name],)))
            if type(module) is not types.ModuleType:
                self._last.append(Call(setattr, module, "__class__", type(module)))
        self._sys_modules = Call(dict.update, sys.modules, library_state.entries_made_by_hand())

    def steps(self, late_names: frozenset[str]) -> tuple[list[Call], list[Call]]:
        """Return the steps for the root, and those for the late root."""
        now, late = self._cached[:], []
        for step in (*self._first, self._sys_modules, *self._rest):
            if step is not self._sys_modules and step.args[1] in late_names:
                late.append(step)
            else:
                now.append(step)
        # Pickle's memo would have a step run only once, so the late root gets copies.
        last_again = (Call(step.function, *step.args) for step in self._last)
        return [*now, *self._last], [*late, *last_again]


def _needs_no_other_object(value: object) -> bool:
    if type(value) is not types.FunctionType or not ownership.is_user_object(value):
        return id(type(value)) in SCALARS
    return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or value.__dict__)
