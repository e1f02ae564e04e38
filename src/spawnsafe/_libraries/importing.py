"""Follows the imports of libraries: which they were, in what environment, and what they left.

An import also changes the libraries that came before it, as when a plugin registers itself. A
worker's import will do the same, so such a change is taken into the baseline. Where looking for
those would cost too much they stay differences, and are carried, which gives the same result.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from .. import _state
from .._compat import imports, interpreter, layout
from .._compat.layout import namespace_of
from .._inspect import ownership
from .._inspect.ownership import (
    FRAMEWORKS,
    is_library_file,
    is_process_local,
    is_user_module,
    package_of,
    recorded_late,
)
from . import baseline, codec_tables, recorded_calls, storage
from .baseline import NEVER_RECORDED, Entry
from .import_replay import Import
from .storage import Row

# Each entry that is recorded pays for checking this many, which keeps checks to a tenth or so of
# the time that imports take.
_CHECKS_PER_ENTRY = 60

requested: dict[str, Import] = _state.own(
    {}
)  # The imports that the program has asked for, in order.
# What `sys.modules` had under each name when an import, or the first record, ended.
imported: dict[str, object] = _state.own({}, _state.AT_EXIT)
always_checks = _state.Value(
    False
)  # A worker that undoes its changes must know which of them imports made.
_known: dict[str, object] = _state.own({}, _state.AT_EXIT)
_importing: set[int] = _state.own(set())
_checked = _state.Value(0)
_has_seen_imports = _state.Value(False)


class _Effects:
    """The packages in which an import's effects are looked for, and how they were before it."""

    def __init__(self, scope: list[str] | None) -> None:
        self.scope = scope
        self.before = {entry.number: entry.present() for entry in baseline.suspects(scope)}

    def watch(self, package: str) -> None:
        """Add a framework of which the import is about to load more, as `torch._dynamo` is."""
        if self.scope is not None and package in FRAMEWORKS and package not in self.scope:
            self.scope.append(package)
            self.before.update((e.number, e.present()) for e in baseline.suspects([package]))


_effects: dict[int, _Effects] = _state.own({})  # By the thread that is importing.


def catch_up(*, is_exact: bool = False, until: str | None = None) -> None:
    """Record the library modules that are new. `is_exact` says that no user code has seen them."""
    with baseline.lock, interpreter.collector_paused(), layout.caching_per_class():
        baseline.leave_out([sys.modules])
        _set_aside_loggers()
        new = _new_modules(until)
        imported.update((k, v) for k, v in new.items() if is_exact or _looks_imported(k, v))
        _record(new, is_exact=is_exact)


def _looks_imported(name: str, module: object) -> bool:
    """Whether an entry that no import was seen to make is other than the program's own doing."""
    own_name = namespace_of(module).get("__name__")
    parent = sys.modules.get(name.rpartition(".")[0])
    return own_name == name or (not _has_seen_imports.value and parent is not None)


def entries_not_imported() -> dict[str, object]:
    """Return what has been put in `sys.modules` by hand, other than the user's modules."""
    modules = sys.modules.copy()
    known = map(imported.get, modules, itertools.repeat(imported))
    return {
        name: modules[name]
        for name in itertools.compress(modules, map(operator.is_not, modules.values(), known))
        if type(name) is str
        and not (is_user_module(name) or is_process_local(name))
        and getattr(namespace_of(modules[name]).get("__spec__"), "name", None) != name
    }


def _new_modules(until: str | None = None) -> dict[str, Any]:
    modules, new = sys.modules.copy(), {}
    known = map(_known.get, modules, itertools.repeat(_known))
    for name in itertools.compress(modules, map(operator.is_not, modules.values(), known)):
        if name == until:
            break
        spec = namespace_of(modules[name]).get("__spec__")
        # `spawnsafe run` begins inside the import of `site`, which has done its work by then.
        if type(name) is str and (name == "site" or not getattr(spec, "_initializing", False)):
            new[name] = modules[name]
    _known.update(new)
    return new


def _record(
    modules: dict[str, Any],
    *,
    is_exact: bool,
    foreign: frozenset[int] = frozenset(),
    loggers: dict[str, Any] | None = None,
) -> None:
    if not is_exact:
        ownership.carry_if_configured(modules)
    by_package: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, module in modules.items():
        namespace = namespace_of(module)
        own_name = namespace.get("__name__")
        is_alias = (
            own_name != name and type(own_name) is str and sys.modules.get(own_name) is module
        )
        if not namespace or is_alias or id(namespace) in baseline.holders or is_user_module(name):
            continue
        if is_process_local(name) and module is not codec_tables:
            baseline.leave_out([namespace])
        else:
            by_package[package_of(name)][name] = namespace
    if by_package:
        foreign = foreign.union(map(id, map(namespace_of, ownership.user_modules().values())))
    recorders = {}
    for package, namespaces in sorted(by_package.items(), key=lambda item: item[0] != ""):
        recorded_late.update(() if is_exact else namespaces)
        recorders[package] = baseline.Recorder(package, is_exact=is_exact, foreign=foreign)
        recorders[package].add_modules(namespaces)
    homes = {name: ns for namespaces in by_package.values() for name, ns in namespaces.items()}
    for name, logger in (loggers or {}).items() if homes else ():
        home = next(filter(homes.__contains__, (name, name.partition(".")[0], *reversed(homes))))
        recorders[package_of(home)].add_loggers(homes[home], {name: logger})
    baseline.run_together(list(recorders.values()))


def _loggers() -> dict[str, Any]:
    root = namespace_of(sys.modules.get("logging")).get("root")
    return {} if root is None else {"": root, **root.manager.loggerDict}


def _set_aside_loggers() -> None:
    """Those that the program may have configured are left to logging's adapter."""
    baseline.leave_out(_loggers().values())


def observe_import(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    """Return the context in which to load a module."""
    if not is_of_library(spec):
        return contextlib.nullcontext()
    if ownership.is_django_app(spec.name, spec.origin or ""):
        ownership.carried_by_value.add(spec.name)
        return contextlib.nullcontext()
    return _nested_import(spec) if is_importing() else _outermost_import(spec)


def is_importing() -> bool:
    """Whether this thread is importing a library, whose effects a worker's import will repeat."""
    return _thread.get_ident() in _importing


def is_of_library(spec: ModuleSpec) -> bool:
    """Whether an import is one to record."""
    if spec.origin is None or spec.name.startswith("spawnsafe."):
        return False
    return is_library_file(spec.name, spec.origin)


def join_import(spec: ModuleSpec) -> Callable[[], None]:
    """Begin the record while a library is being imported. Returns what to call when that ends."""
    catch_up(until=spec.name)  # What it has brought so far comes after it in `sys.modules`.
    stack = contextlib.ExitStack()
    stack.enter_context(_outermost_import(spec, has_begun=True))
    return stack.close


@contextlib.contextmanager
def observe_setters(spec: ModuleSpec) -> Iterator[None]:
    """Load a module, and only wrap its setters. The baseline can be recorded afterwards."""
    is_outermost = not is_importing()
    _importing.add(_thread.get_ident())
    try:
        yield
        recorded_calls.wrap_setters(spec, is_importing)
    finally:
        if is_outermost:
            _importing.discard(_thread.get_ident())


@contextlib.contextmanager
def _nested_import(spec: ModuleSpec) -> Iterator[None]:
    effects = _effects.get(_thread.get_ident())
    if effects is not None:
        effects.watch(package_of(spec.name))
    yield
    recorded_calls.wrap_setters(spec, is_importing)
    ownership.carry_if_configured({spec.name: sys.modules.get(spec.name)})


@contextlib.contextmanager
def _outermost_import(spec: ModuleSpec, *, has_begun: bool = False) -> Iterator[None]:
    thread = _thread.get_ident()
    _importing.add(thread)
    try:
        if not is_process_local(spec.name) and _is_for_the_program(sys._getframe()):
            requested[spec.name] = Import.now(spec, next(reversed(requested.values()), None))
        if not has_begun and len(sys.modules) != len(_known):
            catch_up()
        with baseline.lock:
            _set_aside_loggers()
            effects = _effects[thread] = _Effects(_scope_to_check(spec.name))
        try:
            with _nested_import(spec):
                yield
        finally:
            with baseline.lock, interpreter.collector_paused(), layout.caching_per_class():
                _record_import(spec.name, effects.scope, effects.before)
    finally:
        _importing.discard(thread)
        _effects.pop(thread, None)


def _is_for_the_program(frame: FrameType | None) -> bool:
    """Whether an import comes from the user's code, with no tool's in between."""
    has_left_hook = False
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


def _scope_to_check(name: str) -> list[str] | None:
    """Return the packages in which to look for an import's effects, or None for all."""
    package = package_of(name)
    if always_checks.value:
        return None
    if not package or is_process_local(name) or interpreter.other_threads_may_change_state():
        return []
    scope = None if name == package else ["", package]
    cost = baseline.size(scope)
    if package not in FRAMEWORKS and _checked.value + cost > _CHECKS_PER_ENTRY * baseline.size():
        return []
    _checked.value += cost
    return scope


def _record_import(name: str, scope: list[str] | None, before: dict[int, tuple[Row, Row]]) -> None:
    _has_seen_imports.value = True
    new = _new_modules()
    imported.update(new)
    if name in requested:
        requested[name].brought.extend(one for one in new if not is_user_module(one))
    # What the program had put in libraries is not what a worker's import finds there.
    held = (value for _, values in before.values() for value in values)
    made_since = (value for value in held if id(type(value)) not in NEVER_RECORDED)
    foreign = frozenset(itertools.filterfalse(baseline.holders.__contains__, map(id, made_since)))
    loggers = {k: v for k, v in _loggers().items() if id(v) not in baseline.holders}
    baseline.leave_out([loggers.pop("")] if "" in loggers else [])
    # A worker runs none of the user's modules, and so would not repeat their effects.
    ran_users = any(map(is_user_module, new.keys() - set(ownership.MAIN_NAMES)))
    affected = [] if ran_users else baseline.suspects(scope)
    _record(new, is_exact=name not in ownership.carried_by_value, foreign=foreign, loggers=loggers)
    recorder = baseline.Recorder(package_of(name), is_exact=True, foreign=foreign)
    for entry in affected:
        if _accept(entry, before.get(entry.number)):
            recorder.enter_again(entry)
    baseline.run_together([recorder])
    imported.update(own := _new_modules())  # Those that recording has needed, such as ctypes.
    _record(own, is_exact=True)


def _accept(entry: Entry, before: tuple[Row, Row] | None) -> bool:
    """Put an import's effect on one entry in the record, apart from what the program had done."""
    now = entry.present()
    if before is None:
        entry.rewrite(*now)
        return True
    if not isinstance(entry.storage, (storage.Entries, storage.VirtualSubclasses)):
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
def _forget_users_modules() -> None:
    for table in (_known, imported):
        for name in [name for name, module in table.items() if sys.modules.get(name) is not module]:
            del table[name]
