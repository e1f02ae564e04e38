"""Adds libraries to the baseline as their imports end.

That is done by the process that makes a fresh import for its parent to compare with, by a parent
for what it imports after that comparison, by a reusable DataLoader worker, and under `check`. Each
calls `begin`. `catch_up` records, as they are, the modules whose imports the hook has not seen.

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
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from time import monotonic, sleep
from typing import Any

from .. import _state
from .._compat import imports, interpreter, layout
from .._compat.layout import namespace_of
from .._compat.yielding_lock import YieldingLock
from .._inspect import ownership, threads
from .._inspect.ownership import is_process_local, is_user_module, package_of
from .._known_libraries import ALWAYS_CHECKED, FRAMEWORKS
from . import baseline, codec_tables, framework_effects, importing, storage
from .storage import Row

# The budget for finding effects: in all, this many checks for each entry in the baseline. That
# keeps the checks to about a tenth of the time that imports take.
_CHECKS_PER_ENTRY = 60
_CONTAINERS = (dict, list, tuple, set, frozenset)
_MOST_NESTED = 1000  # Keeps a library's large cache from slowing every later import.

_STALLED_SECONDS = 1  # An import that has loaded no module for so long may be waiting for us.

# Held for the whole of a snapshot. Another snapshot waits for it, and so does a new import.
snapshot_lock = YieldingLock(patience=5)
# For a module and one of its globals, the later import that last assigned that global.
assigned_by: dict[tuple[str, object], str] = _state.container({})
# True lifts the budget, for a reusable DataLoader worker: it must undo its changes, but not
# effects. With False, no effect is looked for.
finds_effects: _state.Value[bool | None] = _state.Value(None)
as_is: set[str] = _state.container(set())  # The modules that `catch_up` has recorded.
# The entries of `sys.modules` that have been considered for the baseline.
examined: dict[str, object] = _state.container({}, baseline.CLEARED)
_effects: dict[int, _Effects] = _state.container({})  # By the ident of the importing thread.
_stalled: set[str] = _state.container(set())
_checks_made = _state.Value(0)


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


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    with baseline.lock, interpreter.collector_paused(), layout.caching_per_class():
        yield


def catch_up() -> None:
    """Record the library modules that are new in `sys.modules`, as they are."""
    with _reading():
        baseline.leave_out([sys.modules])
        _leave_out_loggers()
        if not importing.importing_threads - {_thread.get_ident()}:  # Or that import's end does it.
            as_is.update(new := _new_modules())
            _record(new)


def recorded_as_is() -> dict[str, object]:
    return {name: examined[name] for name in as_is & examined.keys()}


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


def loaded_modules(other_than: dict[str, object] | None = None) -> dict[str, Any]:
    """Return the entries of `sys.modules` whose imports have ended, less those in a table."""
    modules = importing.modules_not_in(other_than or {}).items()
    return {name: module for name, module in modules if not _is_loading(name, module)}


def _is_loading(name: str, module: object) -> bool:
    # `spawnsafe run` begins inside the import of `site`, which has done its work by then.
    return name != "site" and getattr(namespace_of(module).get("__spec__"), "_initializing", False)


def _new_modules() -> dict[str, Any]:
    examined.update(new := loaded_modules(examined))
    return new


def library_namespaces(modules: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the globals of the libraries among some modules, and leave out those of tools."""
    namespaces = {}
    for name, module in modules.items():
        namespace = namespace_of(module)
        real = namespace.get("__name__")
        is_alias = real != name and type(real) is str and sys.modules.get(real) is module
        if not namespace or is_alias or id(namespace) in baseline.holders or is_user_module(name):
            continue
        if is_process_local(name) and module is not codec_tables:
            baseline.leave_out([namespace])
        else:
            namespaces[name] = namespace
    return namespaces


def _record(
    modules: dict[str, Any],
    foreign: frozenset[int] = frozenset(),
    loggers: dict[str, Any] | None = None,
) -> None:
    """Add to the baseline the libraries among some modules, and the loggers that those made."""
    by_package: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, namespace in library_namespaces(modules).items():
        by_package[package_of(name)][name] = namespace
    if by_package:
        foreign = foreign.union(map(id, map(namespace_of, ownership.user_modules().values())))
    recorders = {}
    # The standard library, "", goes first, so that its objects' paths start in its own modules.
    for package, namespaces in sorted(by_package.items(), key=lambda item: item[0] != ""):
        recorders[package] = baseline.Recorder(package, foreign)
        recorders[package].add_modules(namespaces)
    homes = {name: ns for namespaces in by_package.values() for name, ns in namespaces.items()}
    for name, logger in (loggers or {}).items() if homes else ():
        # A logger goes with the module of its name, or else its package, or else the last module.
        home = next(filter(homes.__contains__, (name, name.partition(".")[0], *reversed(homes))))
        recorders[package_of(home)].add_logger(homes[home], name, logger)
    baseline.run_together(list(recorders.values()))


def all_loggers() -> dict[str, Any]:
    root = namespace_of(sys.modules.get("logging")).get("root")
    return {} if root is None else {"": root, **root.manager.loggerDict}


def _leave_out_loggers() -> None:
    """Leave unrecorded loggers to logging's adapter, since the program may have configured them."""
    baseline.leave_out(all_loggers().values())


def begin() -> None:
    """From now on, record each library as its import ends, if `importing` follows imports."""
    importing.recorder.value = _around_import


def _around_import(spec: ModuleSpec, noting: importing.Context) -> importing.Context:
    return (_nested_import if importing.is_importing() else _outermost_import)(spec, noting)


@contextlib.contextmanager
def _nested_import(spec: ModuleSpec, noting: Any) -> Iterator[None]:
    effects = _effects.get(_thread.get_ident())
    if effects is not None:
        with importing.containing_faults(spec.name):
            effects.watch(package_of(spec.name))
    with noting:
        yield
    if effects is not None and framework_effects.is_watched(effects.importer, spec.name):
        effects.global_counts[spec.name] = len(namespace_of(sys.modules.get(spec.name)))


@contextlib.contextmanager
def _outermost_import(spec: ModuleSpec, noting: Any) -> Iterator[None]:
    thread = _thread.get_ident()
    snapshot_lock.wait_until_free()
    with noting:
        try:
            with importing.containing_faults(spec.name), baseline.lock:
                if len(sys.modules) != len(examined):
                    catch_up()
                _leave_out_loggers()
                _effects[thread] = _Effects(spec.name)
            with _nested_import(spec, importing.nested_import(spec)):  # Record the wrappers too.
                yield
            with importing.containing_faults(spec.name), _reading():
                _record_import(spec.name, _effects[thread])
        finally:
            _effects.pop(thread, None)


def _packages_to_check(module: str) -> list[str] | None:
    """Return the packages in which to look for an import's effects, or None for all."""
    package = package_of(module)
    if finds_effects.value is not None:
        return None if finds_effects.value else []
    # Look nowhere if the import is the standard library's or a tool's (a shell, debugger or test
    # runner), or if another thread's change could pass for an effect.
    if not package or is_process_local(module) or threads.others_may_change_state():
        return []
    packages = None if module == package else ["", package]
    total = _checks_made.value + baseline.size(packages)
    if package not in ALWAYS_CHECKED and total > _CHECKS_PER_ENTRY * baseline.size():
        return []
    _checks_made.value = total
    return packages


def _record_import(name: str, effects: _Effects) -> None:
    """Record the modules and the effects of an outermost import that has ended."""
    new = _new_modules()
    # A worker's import does not find the objects that the program had put in libraries.
    earlier = itertools.chain(*(values for _, values in effects.before.values()), effects.nested)
    ids = (id(value) for value in earlier if id(type(value)) not in baseline.NEVER_RECORDED)
    foreign = frozenset(itertools.filterfalse(baseline.holders.__contains__, ids))
    loggers = {k: v for k, v in all_loggers().items() if id(v) not in baseline.holders}
    baseline.leave_out([loggers.pop("")] if "" in loggers else [])
    # A worker runs none of the user's modules, and so would not repeat their effects.
    ran_user_code = any(map(is_user_module, new.keys() - set(ownership.MAIN_NAMES)))
    affected = [] if ran_user_code else baseline.suspects(effects.packages)
    _record(new, foreign, loggers)
    recorder = baseline.Recorder(package_of(name), foreign)
    for entry in affected:
        recorded = entry.recorded
        if _accept_effect(entry, effects.before.get(entry.number)):
            recorder.add_rewritten(entry)
            _note_effect(entry, recorded, name)
    for module, count in effects.global_counts.items():
        framework_effects.note_added_globals(name, module, count)
    baseline.run_together([recorder])
    _record(_new_modules())  # The modules that recording itself has imported, such as ctypes.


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


@_state.on(_state.AT_SNAPSHOT_END)
def _forget_unloaded_modules() -> None:
    for name in [name for name, module in examined.items() if sys.modules.get(name) is not module]:
        del examined[name]
