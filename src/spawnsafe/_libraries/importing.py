"""Notes the program's imports of libraries, so that workers can repeat them.

The import hook runs each module inside `observe_import`. Until a worker starts, that is all that
spawnsafe does about libraries, apart from putting in the recorders of calls. It reads none of their
state, keeps none of their objects alive, and takes no lock.
"""

from __future__ import annotations

import _thread
import contextlib
import itertools
import operator
import os
import struct
import sys
import weakref
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import FrameType
from typing import Any

from .. import _state
from .._compat import imports
from .._compat.layout import namespace_of
from .._inspect import ownership
from .._inspect.ownership import is_process_local, is_user_module
from . import recorded_calls, recorded_opens
from .import_replay import Import

Context = contextlib.AbstractContextManager[object]

# The imports that the program has asked for, in order.
requested: dict[str, Import] = _state.container({})
# For a module, the outermost import that brought it. Any part of that may have set its globals.
brought_by: dict[str, str] = _state.container({})
# For a module, the `id()`s of its globals' values as that import ended, packed as pointers. A value
# with another id is certainly a replacement, however alike the two objects look.
ids_at_import: dict[str, bytes] = _state.container({})
# For a module whose import could not be followed, the error of ours.
faults: dict[str, str] = _state.container({})
importing_threads: set[int] = _state.container(set())
# Gives what imports, as opposed to the program's assignments, have put in `sys.modules`.
_imported: dict[str, Callable[[], object]] = _state.container({}, _state.AT_EXIT)
# Set by `recording.begin`. It takes a library's spec and its context from here, and adds to that.
recorder: _state.Value[Callable[[ModuleSpec, Context], Context] | None] = _state.Value(None)


def observe_import(spec: ModuleSpec) -> Context:
    """Return the context in which to load a module, so that it is noted if it is a library's."""
    if is_importing() and recorder.value is None and not _needs_a_look(spec):
        return contextlib.nullcontext()
    with containing_faults(spec.name):
        if is_of_library(spec):
            if not ownership.is_django_app(spec.name, spec.origin or ""):
                noting = nested_import(spec) if is_importing() else outermost_import(spec)
                return noting if recorder.value is None else recorder.value(spec, noting)
            ownership.carried_by_value.add(spec.name)
    return contextlib.nullcontext()


def _needs_a_look(spec: ModuleSpec) -> bool:
    """Whether `nested_import` may have anything to do. For most modules it has not."""
    is_compiled = isinstance(spec.loader, ExtensionFileLoader)
    return is_compiled or recorded_opens.is_watched(spec.name) or "django.conf" in sys.modules


@contextlib.contextmanager
def containing_faults(module: str) -> Iterator[None]:
    """Keep an error of ours from the program's import. The next start warns of it."""
    try:
        yield
    except Exception as error:
        entry = error.__traceback__
        while entry is not None:
            if ownership.is_user_namespace(entry.tb_frame.f_globals):
                raise  # It comes from the program's signal handler.
            entry = entry.tb_next
        faults[module] = type(error).__name__


def is_importing() -> bool:
    """Whether this thread is importing a library, whose effects a worker's import will repeat."""
    return _thread.get_ident() in importing_threads


def is_of_library(spec: ModuleSpec) -> bool:
    if spec.origin is None or spec.name.startswith("spawnsafe."):
        return False
    return ownership.is_library_file(spec.name, spec.origin)


@contextlib.contextmanager
def nested_import(spec: ModuleSpec) -> Iterator[None]:
    """Put in the recorders of calls that a module needs, once it has run."""
    yield
    with containing_faults(spec.name):
        recorded_calls.wrap_setters(spec.name, is_importing)
        recorded_opens.watch_module(spec.name)
        ownership.carry_django_modules({spec.name: sys.modules.get(spec.name)})


@contextlib.contextmanager
def outermost_import(spec: ModuleSpec) -> Iterator[None]:
    """Surround an import that is part of no other library's. It may have begun already."""
    # The modules that an import under way has brought so far follow it in `sys.modules`.
    before = sys.modules.copy()
    if spec.name in before:
        before = dict(itertools.takewhile(lambda item: item[0] != spec.name, before.items()))
    with containing_faults(spec.name):
        if not is_process_local(spec.name) and _is_for_the_program(sys._getframe()):
            _note_request(spec)
    importing_threads.add(thread := _thread.get_ident())
    try:
        with nested_import(spec):
            yield
        with containing_faults(spec.name):
            _note_modules(spec.name, modules_not_in(before))
    finally:
        importing_threads.discard(thread)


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


def _note_modules(importer: str, new: dict[str, Any]) -> None:
    note_as_imported(new)
    brought_by.update(dict.fromkeys(new, importer))
    if importer in requested:
        requested[importer].brought.extend(itertools.filterfalse(is_user_module, new))
    for name, module in new.items():
        spec = namespace_of(module).get("__spec__")
        if name != importer and getattr(spec, "_initializing", False):
            continue  # Another thread is running it, and its further globals are no replacements.
        ids = list(map(id, namespace_of(module).copy().values()))
        ids_at_import[name] = struct.pack(f"{len(ids)}P", *ids)


def note_as_imported(modules: dict[str, Any]) -> None:
    """Note entries of `sys.modules` that a worker's imports will make too."""
    for name, module in modules.items():
        try:
            _imported[name] = weakref.ref(module)
        except TypeError:  # An entry can be any object, such as None.
            _imported[name] = itertools.repeat(module).__next__


def is_noted(name: str) -> bool:
    return name in _imported


def is_as_imported(name: str, module: object) -> bool:
    """Whether an import is known to have put this object in `sys.modules` under this name."""
    noted = _imported.get(name)
    if noted is None or (module is None and type(noted) is weakref.ref):  # Its module may be freed.
        return False
    return noted() is module


def modules_not_in(table: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `sys.modules` that a table lacks, or for which it has other objects."""
    modules = sys.modules.copy()
    known = map(table.get, modules, itertools.repeat(table))  # An entry can be None.
    differing = itertools.compress(modules, map(operator.is_not, modules.values(), known))
    return {name: modules[name] for name in differing if type(name) is str}


def has_own_spec(name: str, module: object) -> bool:
    """Whether an entry of `sys.modules` is a module that was found and loaded under this name."""
    return bool(getattr(namespace_of(module).get("__spec__"), "name", None) == name)


def entries_not_imported() -> dict[str, object]:
    """Return what has been put in `sys.modules` by hand, other than the user's modules."""
    entries = sys.modules.copy().items()
    return {name: module for name, module in entries if is_made_by_hand(name, module)}


def is_made_by_hand(name: str, module: object) -> bool:
    return (
        type(name) is str
        and not is_as_imported(name, module)
        and not (is_user_module(name) or is_process_local(name) or has_own_spec(name, module))
        and namespace_of(module).get("__name__") != name
    )


@_state.on(_state.AFTER_FORK)
def _forget_other_threads() -> None:
    importing_threads.intersection_update([_thread.get_ident()])
