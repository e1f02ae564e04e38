"""Watches libraries being imported: notes each import for workers, and adds it to the baseline.

In the parent, and in a worker that may start workers or be used again, the import hook runs each
module inside `observe_import`. When an outermost import ends, the modules that it loaded are
recorded. `catch_up` records the modules whose imports the hook has not seen.

An import also has *effects* on earlier libraries, as when a plugin registers itself. A worker's
import will have the same effects, so they are taken into the baseline. Where looking for effects
would cost too much, they count as the program's changes and are carried, with the same result.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import gc
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from time import monotonic, sleep
from types import FrameType
from typing import Any

from .. import _state
from .._compat import imports, interpreter, layout
from .._compat.layout import namespace_of
from .._compat.yielding_lock import YieldingLock
from .._inspect import ownership, threads
from .._inspect.ownership import FRAMEWORKS, is_process_local, is_user_module, package_of
from . import baseline, codec_tables, framework_effects, recorded_calls, recorded_opens, storage
from .import_replay import Import
from .storage import Row

# The budget for finding effects: in all, this many checks for each entry in the baseline. That
# keeps the checks to about a tenth of the time that imports take.
_CHECKS_PER_ENTRY = 60
# numba's first compilation imports dozens of its modules, each of which fills its registries.
_ALWAYS_CHECKED = FRAMEWORKS | {"numba"}
_CONTAINERS = (dict, list, tuple, set, frozenset)
_MOST_NESTED = 1000  # Keeps a library's large cache from slowing every later import.

_STALLED_SECONDS = 1  # An import that has loaded no module for so long may be waiting for us.

# Held for the whole of a snapshot. Another snapshot waits for it, and so does a new import.
snapshot_lock = YieldingLock(patience=5)
# The imports that the program has asked for, in order.
requested: dict[str, Import] = _state.container({})
# What imports, as opposed to the program's assignments, have put in `sys.modules`.
imported: dict[str, object] = _state.container({}, _state.AT_EXIT)
# For a module and one of its globals, the later import that last assigned that global.
assigned_by: dict[tuple[str, object], str] = _state.container({})
# For a module, the outermost import that brought it. Any part of that may have set its globals.
brought_by: dict[str, str] = _state.container({})
# Lifts the budget, for a reusable DataLoader worker: it must undo its changes, but not effects.
always_finds_effects = _state.Value(False)
# The entries of `sys.modules` that have been considered for the baseline.
_examined: dict[str, object] = _state.container({}, _state.AT_EXIT)
_importing_threads: set[int] = _state.container(set())
_effects: dict[int, _Effects] = _state.container({})  # By the ident of the importing thread.
_stalled: set[str] = _state.container(set())
_checks_made = _state.Value(0)
_has_seen_imports = _state.Value(False)


class _Effects:
    """Where one import's effects are looked for, and what had changed there before it began."""

    def __init__(self, importer: str) -> None:
        self.importer = importer
        self.packages = packages = _packages_to_check(importer)  # None stands for all.
        self.global_counts: dict[str, int] = {}  # Of nested imports' modules, as those ended.
        self.before: dict[int, tuple[Row, Row]] = {}  # The changed entries' contents, by number.
        self.nested: list[object] = []  # What the new containers among those contents held.
        self._note_changes(packages)

    def watch(self, package: str) -> None:
        """Look in a framework too, as the import is about to load, say, `torch._dynamo`."""
        if self.packages is not None and package in FRAMEWORKS and package not in self.packages:
            self.packages.append(package)
            self._note_changes([package])

    def _note_changes(self, packages: list[str] | None) -> None:
        changed = {entry.number: entry.present() for entry in baseline.suspects(packages)}
        self.before.update(changed)
        self.nested += _in_new_containers(values for _, values in changed.values())


def _in_new_containers(rows: Iterable[Row]) -> list[object]:
    """Return what the unrecorded containers in some rows hold, at any depth, up to a limit.

    spaCy replaces its dict of factories with each new one, and a later import copies that dict.
    """
    found: list[object] = []
    entered = set()
    for value in itertools.chain(itertools.chain.from_iterable(rows), found):  # `found` grows.
        if issubclass(type(value), _CONTAINERS) and id(value) not in baseline.holders:
            if len(found) >= _MOST_NESTED:
                break
            if id(value) not in entered:
                entered.add(id(value))
                found += gc.get_referents(value)[:_MOST_NESTED]
    return found


def catch_up(*, is_exact: bool = False, until: str | None = None) -> None:
    """Record the library modules that are new in `sys.modules`, up to the one named `until`.

    `is_exact` says that no user code can have changed the modules since their imports.
    """
    with baseline.lock, interpreter.collector_paused(), layout.caching_per_class():
        baseline.leave_out([sys.modules])
        _leave_out_loggers()
        if _importing_threads - {_thread.get_ident()}:  # That import's end records all that is new.
            return
        new = _new_modules(until)
        imported.update((k, v) for k, v in new.items() if is_exact or _looks_imported(k, v))
        _record(new, is_exact=is_exact)


def wait_for_other_threads() -> None:
    """Let other threads finish the libraries that they are importing, unless those stall.

    Halfway through an import, its effects on other libraries would pass for the program's changes.
    """
    count, deadline = 0, 0.0
    while names := {n for n in imports.in_other_threads() - _stalled if _is_running_library(n)}:
        if count != len(sys.modules):
            count, deadline = len(sys.modules), monotonic() + _STALLED_SECONDS
        elif monotonic() > deadline:
            _stalled.update(names)
        sleep(0.002)


def _is_running_library(name: str) -> bool:
    spec = namespace_of(sys.modules.get(name)).get("__spec__")
    return getattr(spec, "_initializing", False) and not is_user_module(name)


def _looks_imported(name: str, module: object) -> bool:
    """Guess whether an import that was not observed made this entry of `sys.modules`."""
    if namespace_of(module).get("__name__") == name:
        return True
    # A package's alias, such as `os.path`, from before the hook was installed.
    return not _has_seen_imports.value and sys.modules.get(name.rpartition(".")[0]) is not None


def _modules_not_in(table: dict[str, object]) -> dict[str, Any]:
    """Return the entries of `sys.modules` that a table lacks, or for which it has other objects."""
    modules = sys.modules.copy()
    known = map(table.get, modules, itertools.repeat(table))  # An entry can be None.
    differing = itertools.compress(modules, map(operator.is_not, modules.values(), known))
    return {name: modules[name] for name in differing if type(name) is str}


def entries_not_imported() -> dict[str, object]:
    """Return what has been put in `sys.modules` by hand, other than the user's modules."""
    return {
        name: module
        for name, module in _modules_not_in(imported).items()
        if not (is_user_module(name) or is_process_local(name))
        and getattr(namespace_of(module).get("__spec__"), "name", None) != name
    }


def _new_modules(until: str | None = None) -> dict[str, Any]:
    """Return the modules whose imports have ended since the last call."""
    new = {}
    for name, module in _modules_not_in(_examined).items():
        if name == until:
            break
        spec = namespace_of(module).get("__spec__")
        # `spawnsafe run` begins inside the import of `site`, which has done its work by then.
        if name == "site" or not getattr(spec, "_initializing", False):
            new[name] = module
    _examined.update(new)
    return new


def _record(
    modules: dict[str, Any],
    *,
    is_exact: bool,
    foreign: frozenset[int] = frozenset(),
    loggers: dict[str, Any] | None = None,
) -> None:
    """Add to the baseline the libraries among some modules, and the loggers that those made."""
    if not is_exact:
        ownership.carry_django_modules(modules)
    by_package: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, module in modules.items():
        namespace = namespace_of(module)
        real = namespace.get("__name__")
        is_alias = real != name and type(real) is str and sys.modules.get(real) is module
        if not namespace or is_alias or id(namespace) in baseline.holders or is_user_module(name):
            continue
        if is_process_local(name) and module is not codec_tables:
            baseline.leave_out([namespace])
        else:
            by_package[package_of(name)][name] = namespace
    if by_package:
        foreign = foreign.union(map(id, map(namespace_of, ownership.user_modules().values())))
    recorders = {}
    # The standard library, "", goes first, so that its objects' paths start in its own modules.
    for package, namespaces in sorted(by_package.items(), key=lambda item: item[0] != ""):
        ownership.recorded_late.update(() if is_exact else namespaces)
        recorders[package] = baseline.Recorder(package, is_exact=is_exact, foreign=foreign)
        recorders[package].add_modules(namespaces)
    homes = {name: ns for namespaces in by_package.values() for name, ns in namespaces.items()}
    for name, logger in (loggers or {}).items() if homes else ():
        # A logger goes with the module of its name, or else its package, or else the last module.
        home = next(filter(homes.__contains__, (name, name.partition(".")[0], *reversed(homes))))
        recorders[package_of(home)].add_logger(homes[home], name, logger)
    baseline.run_together(list(recorders.values()))


def _loggers() -> dict[str, Any]:
    root = namespace_of(sys.modules.get("logging")).get("root")
    return {} if root is None else {"": root, **root.manager.loggerDict}


def _leave_out_loggers() -> None:
    """Leave unrecorded loggers to logging's adapter, since the program may have configured them."""
    baseline.leave_out(_loggers().values())


def observe_import(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    """Return the context in which to load a module, so that it is recorded if it is a library's."""
    if not is_of_library(spec):
        return contextlib.nullcontext()
    if ownership.is_django_app(spec.name, spec.origin or ""):
        ownership.carried_by_value.add(spec.name)
        return contextlib.nullcontext()
    return _nested_import(spec) if is_importing() else _outermost_import(spec)


def is_importing() -> bool:
    """Whether this thread is importing a library, whose effects a worker's import will repeat."""
    return _thread.get_ident() in _importing_threads


def is_of_library(spec: ModuleSpec) -> bool:
    if spec.origin is None or spec.name.startswith("spawnsafe."):
        return False
    return ownership.is_library_file(spec.name, spec.origin)


def join_import(spec: ModuleSpec) -> Callable[[], None]:
    """Begin to observe an import that is under way. Returns a function to call when it ends."""
    catch_up(until=spec.name)  # The modules that it has brought so far follow it in `sys.modules`.
    stack = contextlib.ExitStack()
    stack.enter_context(_outermost_import(spec, has_begun=True))
    return stack.close


@contextlib.contextmanager
def observe_setters(spec: ModuleSpec) -> Iterator[None]:
    """The `observe_import` of a fork server or reusable worker: only wrap compiled setters."""
    is_outermost = not is_importing()
    _importing_threads.add(_thread.get_ident())
    try:
        yield
        recorded_calls.wrap_setters(spec.name, is_importing)
    finally:
        if is_outermost:
            _importing_threads.discard(_thread.get_ident())


@contextlib.contextmanager
def _nested_import(spec: ModuleSpec) -> Iterator[None]:
    effects = _effects.get(_thread.get_ident())
    if effects is not None:
        effects.watch(package_of(spec.name))
    yield
    if effects is not None and framework_effects.is_watched(effects.importer, spec.name):
        effects.global_counts[spec.name] = len(namespace_of(sys.modules.get(spec.name)))
    recorded_calls.wrap_setters(spec.name, is_importing)
    recorded_opens.watch_module(spec.name)
    ownership.carry_django_modules({spec.name: sys.modules.get(spec.name)})


@contextlib.contextmanager
def _outermost_import(spec: ModuleSpec, *, has_begun: bool = False) -> Iterator[None]:
    thread = _thread.get_ident()
    snapshot_lock.wait_until_free()
    try:
        with baseline.lock:
            _importing_threads.add(thread)
            if not is_process_local(spec.name) and _is_for_the_program(sys._getframe()):
                _note_request(spec)
            if not has_begun and len(sys.modules) != len(_examined):
                catch_up()
            _leave_out_loggers()
            effects = _effects[thread] = _Effects(spec.name)
        try:
            with _nested_import(spec):
                yield
        finally:
            with baseline.lock, interpreter.collector_paused(), layout.caching_per_class():
                _record_import(spec.name, effects)
    finally:
        _importing_threads.discard(thread)
        _effects.pop(thread, None)


def _note_request(spec: ModuleSpec) -> None:
    context: tuple[Any, Any] = (dict(os.environ), [path for path in sys.path if type(path) is str])
    last = next(reversed(requested.values()), None)
    if last is not None and context == (last.environment, last.search_path):
        context = (last.environment, last.search_path)  # Shared objects are pickled only once.
    file = spec.origin if spec.has_location else None
    requested[spec.name] = Import(spec.name, [], file, *context)


def _is_for_the_program(frame: FrameType | None) -> bool:
    """Whether an import comes from the user's code, with no tool's code in between."""
    has_left_hook = False  # The innermost frames, up to importlib's, are our own hook's.
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        has_left_hook |= "importlib" in name
        if has_left_hook and name != imports.__name__:
            if is_process_local(name):
                return False
            if ownership.is_user_namespace(frame.f_globals):
                return True
        frame = frame.f_back
    return True


def _packages_to_check(module: str) -> list[str] | None:
    """Return the packages in which to look for an import's effects, or None for all."""
    package = package_of(module)
    if always_finds_effects.value:
        return None
    # Look nowhere if the import is the standard library's or a tool's (a shell, debugger or test
    # runner), or if another thread's change could pass for an effect.
    if not package or is_process_local(module) or threads.others_may_change_state():
        return []
    packages = None if module == package else ["", package]
    total = _checks_made.value + baseline.size(packages)
    if package not in _ALWAYS_CHECKED and total > _CHECKS_PER_ENTRY * baseline.size():
        return []
    _checks_made.value = total
    return packages


def _record_import(name: str, effects: _Effects) -> None:
    """Record the modules and the effects of an outermost import that has ended."""
    _has_seen_imports.value = True
    new = _new_modules()
    imported.update(new)
    brought_by.update(dict.fromkeys(new, name))
    if name in requested:
        requested[name].brought.extend(itertools.filterfalse(is_user_module, new))
    # A worker's import does not find the objects that the program had put in libraries.
    earlier = itertools.chain(*(values for _, values in effects.before.values()), effects.nested)
    ids = (id(value) for value in earlier if id(type(value)) not in baseline.NEVER_RECORDED)
    foreign = frozenset(itertools.filterfalse(baseline.holders.__contains__, ids))
    loggers = {k: v for k, v in _loggers().items() if id(v) not in baseline.holders}
    baseline.leave_out([loggers.pop("")] if "" in loggers else [])
    # A worker runs none of the user's modules, and so would not repeat their effects.
    ran_user_code = any(map(is_user_module, new.keys() - set(ownership.MAIN_NAMES)))
    affected = [] if ran_user_code else baseline.suspects(effects.packages)
    _record(new, is_exact=name not in ownership.carried_by_value, foreign=foreign, loggers=loggers)
    recorder = baseline.Recorder(package_of(name), is_exact=True, foreign=foreign)
    for entry in affected:
        recorded = entry.recorded
        if _accept_effect(entry, effects.before.get(entry.number)):
            recorder.add_rewritten(entry)
            _note_effect(entry, recorded, name)
    for module, count in effects.global_counts.items():
        framework_effects.note_added_globals(name, module, count)
    baseline.run_together([recorder])
    new = _new_modules()  # The modules that recording itself has imported, such as ctypes.
    imported.update(new)
    _record(new, is_exact=True)


def _note_effect(entry: baseline.Entry, earlier: tuple[Row, Row], importer: str) -> None:
    """Keep what a worker that makes this import late must know about one of its effects."""
    if (edit := entry.storage.edit_between(*earlier, *entry.recorded)) is None:
        return
    if entry.storage is storage.GLOBALS:
        module = baseline.module_names[id(entry.obj)]
        assigned_by.update(((module, key), importer) for key, _ in edit.assigned)
    if framework_effects.is_watched(importer, entry.group.package):
        framework_effects.note_change(importer, entry, edit)


def _accept_effect(entry: baseline.Entry, before: tuple[Row, Row] | None) -> bool:
    """Rewrite an entry to include an import's effect on it, and say whether that was done.

    `before` has the object's contents as the import began, if the program had changed the object by
    then. That change must stay out of the baseline, and only keys can tell it from the effect.
    """
    now = entry.present()
    if before is None:
        entry.rewrite(*now)
        return True
    if not isinstance(entry.storage, (storage.Table, storage.VirtualSubclasses)):
        return False
    edit = entry.storage.edit_between(*before, *now)
    if edit is not None:
        keys, values = entry.recorded
        pairs = dict(zip(map(storage.identity, keys), zip(keys, values, strict=True), strict=True))
        for key in edit.deleted:
            pairs.pop(storage.identity(key), None)
        pairs.update((storage.identity(pair[0]), pair) for pair in edit.assigned)
        entry.rewrite(tuple(k for k, _ in pairs.values()), tuple(v for _, v in pairs.values()))
    return edit is not None


@_state.on(_state.AFTER_FORK)
def _forget_other_threads() -> None:
    _importing_threads.intersection_update([_thread.get_ident()])


@_state.on(_state.AT_SNAPSHOT_END)
def _forget_unloaded_modules() -> None:
    for table in (_examined, imported):
        for name in [name for name, module in table.items() if sys.modules.get(name) is not module]:
            del table[name]
