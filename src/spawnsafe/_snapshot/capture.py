"""Takes a snapshot: all that a forked worker would have inherited, as one pickle."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from time import perf_counter
from types import FunctionType, ModuleType
from typing import Any

from .. import _adapters, _state
from .._compat import interpreter, layout, struct_access
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .._inspect import graph, ownership
from .._inspect.ownership import FRAMEWORKS, is_definition, is_user_object, package_of
from .._libraries import baseline, importing
from .._messages import peers
from .._pickling import definitions, references
from .._pickling.definitions import put_in_order
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.placeholder import Obstacle, Placeholder, obstacle_of
from .._pickling.recipes import Attachments, Call, Uncarried
from .._pickling.references import SharedContainer
from .._transport import bulk
from .._transport.payloads import Payload, PickleStream
from . import (
    descriptors,
    late_imports,
    library_state,
    reporting,
    rerun_plan,
    restore,
    worker_options,
)
from .headers import LatePart, ModuleHeader, SnapshotHeader, path_of_global
from .late_imports import ImportPlan
from .library_patches import LibraryState
from .library_state import GatheredLibraryState, entries_made_by_hand
from .program import Program
from .pruning import Pruner
from .reporting import Loss


class SnapshotSummary(NamedTuple):
    """What one snapshot holds, and what it leaves behind."""

    program: Program
    header: SnapshotHeader
    libraries: LibraryState
    adapted: list[str]  # The libraries whose adapters have read settings.
    losses: list[Loss]
    uncarried: list[Uncarried]
    size: int
    seconds: float


snapshot_observers: list[Callable[[SnapshotSummary], None]] = _state.own([])

# SECTION: Describes the user's modules: empty shells, then globals that are bound one by one.


_FIELDS = ("__name__", "__file__", "__package__", "__cached__")
_REMADE = ("__builtins__", "__loader__", "__spec__", "__path__", *_FIELDS)


def module_headers(program: Program) -> list[ModuleHeader]:
    """Describe the user's modules."""
    aliases: dict[int, list[str]] = {}
    for name, module in program.names.items():
        aliases.setdefault(id(module), []).append(name)
    modules = program.modules.items()
    return [(aliases[id(module)], _fields(program.globals[name])) for name, module in modules]


def _fields(namespace: dict[str, Any]) -> dict[str, Any]:
    fields = {
        k: namespace[k] for k in _FIELDS if k in namespace and id(type(namespace[k])) in SCALARS
    }
    loader, spec = namespace.get("__loader__"), namespace.get("__spec__")
    stock = module_name_of(type(loader)) in ("zipimport", "builtins")
    stock |= type(loader) in (SourceFileLoader, SourcelessFileLoader)
    if not stock:  # pytest's holds the whole session.
        loader = (
            SourceFileLoader(fields.get("__name__", ""), fields["__file__"])
            if fields.get("__file__")
            else None
        )
    fields.update(__loader__=loader, __spec__=None)
    if "__path__" in namespace:
        fields["__path__"] = [entry for entry in namespace["__path__"] if type(entry) is str]
    if isinstance(spec, ModuleSpec):
        copy = fields["__spec__"] = ModuleSpec(spec.name, loader, origin=spec.origin)
        copy.submodule_search_locations = fields.get("__path__")
        copy.has_location = spec.has_location
    return fields


def module_seeds(program: Program) -> list[object]:
    """Return each module and its globals, in the order of `namespaces.make`."""
    return [seed for module in program.modules.values() for seed in (module, namespace_of(module))]


class Bindings:
    """The steps that fill the modules.

    What is sure to need nothing else goes first, since loading the rest may call the user's
    `__hash__` and `__setstate__`, which use globals.
    """

    def __init__(self, program: Program, pruner: Pruner) -> None:
        self.carried: dict[str, set[str]] = {}  # By module, the names that are no tombstones.
        self._first: list[Call] = []
        self._rest: list[Call] = []
        self._last: list[Call] = []
        own = set(map(id, program.modules.values()))
        for name, module in program.modules.items():
            namespace = namespace_of(module)
            self.carried[name] = set(program.globals[name])
            for key, value in program.globals[name].items():
                if key in _REMADE:
                    continue
                obstacle = pruner.obstacle(name, key, value)
                if obstacle is not None:
                    self.carried[name].discard(key)
                    program.left_behind.add(id(value))
                    value = Call(Placeholder, obstacle)
                simple = id(type(value)) in SCALARS or id(value) in own or _is_bare_function(value)
                step = Call(operator.setitem, namespace, key, value)
                (self._first if simple else self._rest).append(step)
            self._last.append(Call(put_in_order, namespace, tuple(program.globals[name])))
            if type(module) is not ModuleType:
                self._last.append(Call(setattr, module, "__class__", type(module)))
        self._entries = Call(restore.add_to_sys_modules, entries_made_by_hand())

    def steps(self, deferred: frozenset[str]) -> tuple[list[Call], list[Call]]:
        """Return the steps for all names but some, and the steps for those."""
        steps = [*self._first, self._entries, *self._rest]
        is_late = [step is not self._entries and step.args[1] in deferred for step in steps]
        now = [step for step, late in zip(steps, is_late, strict=True) if not late]
        # A step runs once, however often it is pickled, so the last ones are copied.
        last_again = (Call(step.function, *step.args) for step in self._last)
        return [*now, *self._last], [*itertools.compress(steps, is_late), *last_again]


def _is_bare_function(value: Any) -> bool:
    if type(value) is not FunctionType or not is_user_object(value):
        return False
    return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or value.__dict__)


# SECTION: Raises in the parent, where the program can act on it, if a worker is sure to fail.


_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


def _refusal(obstacle: Obstacle, path: str) -> NotCarriedError:
    return NotCarriedError(obstacle.message(path, "cannot be sent to a worker"))


def check_direct(direct: Iterable[tuple[str, Any]], uncarried: Sequence[Uncarried]) -> None:
    """Refuse a target or argument that is itself something which stays behind."""
    obstacles = {id(leaf.obj): leaf.obstacle for leaf in uncarried}
    for label, value in direct:
        if type(value) is Placeholder:
            raise _refusal(obstacle_of(value), label)
        owner = value.__self__ if any(type(value) is kind for kind in _METHODS) else value
        if id(owner) in obstacles:
            raise _refusal(obstacles[id(owner)], label)


def check_locks(
    roots: Iterable[tuple[str, Any]],
    uncarried: Sequence[Uncarried],
    program: Program,
    pruner: Pruner,
    classifier: Classifier,
) -> None:
    """Refuse if worker code can reach a lock that stays behind: without it, others would wait."""
    fatal = {id(leaf.obj): leaf.obstacle for leaf in uncarried if leaf.stops_start}
    if not fatal:
        return
    named = list(roots)
    for module, namespace in program.globals.items():
        wanted = (name for name in namespace if pruner.likely.wants(module, name))
        named += ((path_of_global(module, name), namespace[name]) for name in wanted)
    steps = (((graph.ROOT, label), value) for label, value in named)
    for key, route in graph.routes(steps, fatal, classifier.is_boundary).items():
        while route[-1][0] == graph.ATTRIBUTE and route[-1][1].startswith("_"):
            route = route[:-1]  # The user knows the queue, not the semaphore inside it.
        raise _refusal(fatal[key], graph.format_route(route))


_ATTEMPTS = 8
_MOST_ARGUMENTS = 1_000_000
_WORTH_LOADING_ONCE = 256 * 1024  # Bytes of pickle. Less loads in the time of one more fork.
_UNPROTECTING = frozenset(
    {"setflags", "writeable", "WRITEABLE", "ctypes", "from_numpy", "as_tensor"}
    | {"frombuffer", "from_dlpack", "__array_interface__"}
)
_VERY_HEAVY = 500_000_000
_lock = _state.Lock()

Labelled = Sequence[tuple[str, object]]


class Snapshot(NamedTuple):
    """A parcel, and what the launcher must know about it."""

    payload: Payload
    header: SnapshotHeader
    classes: list[type]
    shareable: bool
    numbered: list[int]  # Descriptors that the program knows by their numbers.
    loads_once: bool  # Whether it is worth loading once, and safe to fork workers after that.
    losses: list[Loss]


def capture(process: object, direct: Labelled, *, pooled: bool, closed: bool) -> Snapshot:
    """Take a snapshot for a process whose target and arguments are `direct`.

    `pooled` says that several workers will share it, and `closed` that they are sent no more code.
    """
    peers.load_deferred.value(None)
    with _lock, interpreter.collector_paused(), layout.caching_per_class():
        _adapters.load()
        snapshot = _of_one_moment(lambda: _take(process, direct, pooled, closed))
    reporting.warn_of_losses(snapshot.losses)
    return snapshot


def _take(process: object, direct: Labelled, pooled: bool, closed: bool) -> Snapshot:
    settings = _adapters.capture(worker_options.adapters)  # The recursion limit is one of them.
    with interpreter.bounded_recursion():
        return _Capture(process, direct, settings, pooled, closed).run()


def _of_one_moment(take: Callable[[], Snapshot]) -> Snapshot:
    """Pause the other threads. If one holds a lock that is needed, let it go on, and try again."""
    snapshot = None
    for _ in range(_ATTEMPTS):
        try:
            with baseline.lock, interpreter.other_threads_paused() as pause:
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
    return snapshot._replace(losses=[*snapshot.losses, reporting.OTHER_THREADS])


def snapshot_lock() -> contextlib.AbstractContextManager[object]:
    """Return what keeps other threads from taking a snapshot."""
    return _lock


def pack(obj: object) -> Payload:
    """Pickle a few plain values and queues, as a worker's own addition to a shared snapshot."""
    with _lock, layout.caching_per_class():
        attachments = Attachments(concurrent=True)
        with contextlib.closing(
            SnapshotReducer(attachments, Classifier(lambda _: False))
        ) as reducer:
            stream = PickleStream([], attachments, reducer, deep=False)
            stream.dump(obj)
            stream.forget()
            return Payload(attachments, stream, None)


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
        classifier = self._classifier = Classifier(lambda name: program.code_names.assigns(name))
        for namespace in program.globals.values():
            self._learn_containers(list(namespace.values()))
        self._settings = settings
        self._libraries = GatheredLibraryState(program, classifier)
        everything = self._libraries.state(lambda _: True)
        roots = [process, *(value for _, value in direct), worker_options.export()]
        self._pruner = Pruner(program, classifier, [roots, everything, self._settings], closed)
        self._pruner.sent_anyway.update(id(value) for _, value in direct)
        self._bindings = Bindings(program, self._pruner)
        # Names must be the worker's interned ones, or every attribute lookup would compare text.
        self._interned = list(program.named.union(filter(str.isidentifier, program.strings)))
        constants = library_state.string_constants()
        self._constants = [constants[k] for k in constants.keys() - map(id, self._interned)]
        self._deferral = late_imports.Deferral()
        if not self._libraries.replaces_code:  # A late pickle would find the replacement by name.
            roots += self._libraries.state(lambda name: package_of(name) not in FRAMEWORKS).patches
            self._deferral = late_imports.plan_deferral(program, classifier, roots, closed=closed)
        self._imports = ImportPlan(program, self._deferral.frameworks, may_wait=True)

    def _learn_containers(self, objects: list[Any]) -> bool:
        """Note the libraries' plain containers among some objects; say whether any was new."""
        classifier, plain = self._classifier, interpreter.of_types(objects, [dict, list, set])
        recorded = itertools.compress(plain, map(baseline.holders.__contains__, map(id, plain)))
        new = [one for one in recorded if id(one) not in classifier.shared_containers]
        return any(list(map(classifier.note_if_shared, new)))

    def run(self) -> Snapshot:
        deep = False
        while True:
            reducer = SnapshotReducer(Attachments(concurrent=self._pooled), self._classifier)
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

    def _pickle(self, reducer: SnapshotReducer, *, deep: bool) -> Snapshot | None:
        """Return the snapshot, or None if something was learned that calls for another try."""
        attachments = reducer.attachments
        attachments.is_argument = lambda obj: id(obj) in self._arguments
        reducer.with_subclasses = "__subclasses__" in self._program.named
        containers = self._containers()
        seeds, bulk_at = self._seeds(attachments, [container for container, _ in containers])
        stream = PickleStream(seeds, attachments, reducer, deep=deep)
        now, later = self._bindings.steps(self._deferral.names)
        first = (
            now,
            self._process,
            worker_options.export(),
            library_state.marshalled_import_values(),
        )
        self._dump(stream, (*first, *self._state_of_libraries(late=False)), seeds)
        can_wait = not self._deferral.is_undone_by(reducer.codes, reducer.kinds)
        late = self._late_part()
        if late is not None:
            before = (len(attachments.handles), len(attachments.keep_alive))
            self._dump(stream, (later, *self._state_of_libraries(late=True)), seeds)
            can_wait &= before == (len(attachments.handles), len(attachments.keep_alive))
        has_copied_container = self._has_copied_container
        self._has_copied_container = False
        stream.forget()
        if has_copied_container:
            return None
        self._program.left_behind.update(id(leaf.obj) for leaf in attachments.uncarried)
        plan = rerun_plan.plan_for_uncarried(
            attachments.uncarried, self._program, self._pruner, self._classifier
        )
        if late is not None and (not can_wait or (plan.reruns and self._deferral.frameworks)):
            peers.asked_for.update(self._deferral.frameworks)
            may_wait = bool(self._deferral.frameworks)  # First try without those alone.
            self._imports = ImportPlan(self._program, frozenset(), may_wait=may_wait)
            self._deferral = late_imports.Deferral()
            return None
        header = SnapshotHeader(
            imports=self._imports.now,
            marks=ownership.mark_packages(),
            by_value=ownership.carried_by_value,
            module_headers=module_headers(self._program),
            containers=[description for _, description in containers],
            interned=self._interned,
            constants=self._constants,
            reruns=plan.reruns,
            names=self._bindings.carried,
            class_tokens=list(map(definitions.token_of, reducer.classes)),
            bulk=bulk_at,
            late=late,
        )
        return self._finish(stream, reducer, header, plan)

    def _dump(self, stream: PickleStream, root: object, seeds: list[object]) -> None:
        """Add a pickle, and after it the step that mends the ids in it."""
        stream.dump(root)
        self._has_copied_container |= self._learn_containers(stream.pickled)
        elsewhere = collections.ChainMap(baseline.holders, dict.fromkeys(map(id, seeds), 0))
        step = (
            None
            if self._has_copied_container
            else references.id_translation_step(stream.pickled, elsewhere)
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
        for container in list(self._classifier.shared_containers.values()):
            if (path := self._classifier.path_of(container)) is not None:
                is_copied = self._classifier.may_be_stale(container) and graph.is_plain(container)
                contents = container.copy() if is_copied else None
                found.append((container, SharedContainer(path, type(container), contents)))
        return found

    def _seeds(
        self, attachments: Attachments, containers: list[object]
    ) -> tuple[list[object], int | None]:
        """Return what is not to be pickled, in the order of `restore`, and the bulk's block."""
        strings = [*self._interned, *(value for _, _, value in self._constants)]
        seeds = [*module_seeds(self._program), sys.modules, *containers, *strings]
        roots = [*(value for _, value in self._direct), *self._pruner.heavy]

        def before_scan() -> set[int]:
            self._pruner.forget_reach()  # Its references would make every part look shared.
            return set(map(id, seeds))

        found = bulk.gather(roots, self._classifier.is_boundary, before_scan)
        if found is None:
            return seeds, None
        attachments.block(
            struct_access.buffer_address(found.contents), len(found.contents), found.contents
        )
        return [*seeds, *found.seeds], len(attachments.blocks) - 1

    def _finish(
        self,
        stream: PickleStream,
        reducer: SnapshotReducer,
        header: SnapshotHeader,
        plan: rerun_plan.RerunPlan,
    ) -> Snapshot:
        program, attachments = self._program, reducer.attachments
        lost = [leaf for leaf in attachments.uncarried if id(leaf.obj) not in plan.remade]
        check_direct(self._direct, lost)
        roots = [*self._direct, ("process", self._process)]
        check_locks(roots, lost, program, self._pruner, self._classifier)
        if attachments.read_only and not self._may_protect():
            attachments.read_only.clear()
        if header.bulk is not None:
            attachments.read_only.add(header.bulk)
        peers.note_deferral(*self._deferral)
        one_each = attachments.one_each or attachments.private_files or header.reruns
        is_heavy = header.bulk is not None or sum(map(len, stream.chunks)) > _WORTH_LOADING_ONCE
        payload = Payload(attachments, stream, header)
        if worker_options.listener.value is not None or payload.size >= _VERY_HEAVY:
            self._account_for(payload.size, lost)
        warned = [loss for module, loss in self._libraries.losses if not self._worker_tells(module)]
        warned += [
            *plan.losses,
            *rerun_plan.doubts(attachments.doubts, roots, program, self._pruner),
        ]
        if snapshot_observers:
            state = self._libraries.state(lambda _: True)
            adapted = [library for library, *_ in self._settings]
            figures = (payload.size, perf_counter() - self._began)
            account = SnapshotSummary(program, header, state, adapted, warned, lost, *figures)
            for observe in snapshot_observers[:]:
                observe(account)
        return Snapshot(
            payload,
            header,
            reducer.classes,
            attachments.shareable,
            descriptors.held_as_numbers(program, self._direct, reducer.cells),
            loads_once=self._pooled and attachments.shareable and is_heavy and not one_each,
            losses=warned,
        )

    def _account_for(self, size: int, lost: list[Uncarried]) -> None:
        from . import manifest

        if size >= _VERY_HEAVY:
            manifest.warn_of_heavy_global(size, self._program, self._pruner)
        if (listener := worker_options.listener.value) is not None:
            carried = self._bindings.carried
            listener(manifest.describe(size, self._direct, self._program, carried, lost))

    def _may_protect(self) -> bool:
        """Whether to map read-only buffers so. Fork would let a worker make them writable."""
        return sys.platform == "win32" and self._pruner.possible.wanted.isdisjoint(_UNPROTECTING)

    @functools.cached_property
    def _arguments(self) -> set[int]:
        """The ids of what stock pickle would have reached from the process."""
        parts = graph.breadth_first(self._process, is_definition, _MOST_ARGUMENTS)
        return {id(part) for _, part in parts}


def _endless() -> NotCarriedError:
    return NotCarriedError(
        "The program's state cannot be sent to a worker.\n"
        "  Pickling it never ends: some object's __reduce__ or __getstate__ calls itself.\n"
        "  Mend that method, or leave the global behind with spawnsafe.exclude()."
    )
