"""Lists what differs between libraries and their baseline, by global, less what is denied."""

from __future__ import annotations

import _socket
import contextlib
import functools
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ExtensionFileLoader
from types import FunctionType, ModuleType
from typing import Any

from .._compat import layout, mp
from .._compat.interpreter import no_warnings
from .._compat.layout import SCALARS, namespace_of
from .._compat.records import NamedTuple
from .._inspect import bytecode
from .._inspect.ownership import (
    defining_module,
    functions_in,
    is_definition,
    is_user_module,
    is_user_object,
    package_of,
    user_objects_among,
)
from .._libraries import baseline, paths, storage
from .._libraries.baseline import Entry, belongs_to_tool
from .._libraries.recorded_calls import Setter
from .._libraries.storage import Edit
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.recipes import Attachments, Call
from . import worker_options

Links = list[tuple[Entry, Any]]


class Difference(NamedTuple):
    """One edit to one object."""

    entry: Entry
    edit: Edit


class ChangedGlobal(NamedTuple):
    """All that differs in one global, or in one attribute of a class. It travels whole or not."""

    name: str  # As `keep` and `exclude` take it.
    module: str
    differences: list[Difference]
    is_kept: bool  # Whether the program has asked for it, whatever it holds.
    is_guess: bool = False  # Whether it has only differences that were given, and none found.


def changed_globals(extra: Iterable[Difference] = ()) -> list[ChangedGlobal]:
    """Return the libraries' globals that have changed, with some further differences among them."""
    found: dict[str, ChangedGlobal] = {}
    wishes = _wishes()
    given = [(difference.entry, difference.edit) for difference in extra]
    for entry, known_edit in [*((entry, None) for entry in baseline.suspects()), *given]:
        links = paths.links_to(entry.obj)
        module = paths.module_of(entry.obj, links)
        if module is None:
            continue
        is_namespace = entry.storage in (storage.GLOBALS, storage.CLASS)
        may_travel = is_namespace or _may_be_kept(wishes)
        if not may_travel and _verdict(module, [*links, (entry, None)], wishes) is False:
            continue
        edit = known_edit or entry.edit()
        for end, part in _parts(entry, links, edit) if edit else ():
            named = [*links, (entry, None)] if end is links else end
            is_patch = is_namespace and _replaces_code_with_users(entry, part)
            verdict = _verdict(module, named, wishes, is_patch=is_patch)
            if verdict is not False:
                name = _name_of_global(module, end)
                changed = found.setdefault(
                    name, ChangedGlobal(name, module, [], bool(verdict), known_edit is not None)
                )
                changed.differences.append(Difference(entry, part))
    return list(found.values())


def _replaces_code_with_users(entry: Entry, edit: Edit) -> bool:
    """A denial is about a library's state, and does not cover the program's monkeypatches."""
    for key, value in edit.assigned:
        if callable(value) and user_objects_among([value]):
            old = dict(zip(*entry.recorded, strict=False)).get(key)
            return callable(old)
    return False


def _may_be_kept(wishes: dict[str, bool]) -> bool:
    return any(wishes.values())


def _wishes() -> dict[str, bool]:
    """Return the paths given to `keep` and `exclude`, and the baseline's names for the same."""
    wishes = dict(worker_options.library_overrides)
    for path, travels in worker_options.library_overrides.items():
        module, _, name = path.rpartition(".")
        own = paths.path_of(namespace_of(sys.modules.get(module)).get(name))
        wishes.update({paths.format_path(own): travels} if own else {})
    return wishes


def _verdict(
    module: str, links: Links, wishes: dict[str, bool], *, is_patch: bool = False
) -> bool | None:
    """Return True for what the program keeps, False for what is left out quietly, or else None."""
    names = list(paths.covering_names(module, links))
    wish = next((wishes[name] for name in reversed(names) if name in wishes), None)
    is_denied = not is_patch and not paths.denied.keys().isdisjoint(names)
    return False if wish is None and is_denied else wish


def _parts(entry: Entry, links: Links, edit: Edit) -> Iterator[tuple[Links, Edit]]:
    """Split an edit by attribute, since each has a path of its own. Yield each with its links."""
    if edit.items is not None:
        items = [item for item in edit.items if not belongs_to_tool(item)]
        recorded = tuple(item for item in entry.recorded[1] if not belongs_to_tool(item))
        if entry.storage.edit_between((), recorded, (), tuple(items)):
            yield links, Edit([], [], items)
        return
    assigned = [pair for pair in edit.assigned if not _comes_anyway(entry, *pair)]
    if entry.storage.form != ".{}":
        if assigned or edit.deleted:
            yield links, Edit(assigned, edit.deleted)
        return
    yield from (([*links, (entry, pair[0])], Edit([pair], [])) for pair in assigned)
    yield from (([*links, (entry, key)], Edit([], [key])) for key in edit.deleted)


def _comes_anyway(entry: Entry, key: Any, value: Any) -> bool:
    if entry.storage is storage.GLOBALS and issubclass(type(value), ModuleType):
        name = f"{baseline.module_names[id(entry.obj)]}.{key}"
        return sys.modules.get(name) is value and not is_user_module(name)  # Its import binds it.
    return entry.storage.leads_on and belongs_to_tool(value)


def _name_of_global(module: str, links: Links) -> str:
    depth = 2 if links[1:] and links[1][0].storage is storage.CLASS else 1
    return paths.format_path((module, *((entry.storage.name, key) for entry, key in links[:depth])))


# SECTION: Decides which of the libraries' changed globals cannot travel, and says why.


_SOCKET = "It holds an open socket, which a worker must not share with its parent."
_NO_PATH = "No path leads to the part that has changed: it is in a set, or under a key like `id()`."
_UNREADABLE = "It is compiled, and will not give up its state."
_FLAG = "It says that compiled code has been set up, which in a new process would be untrue."


def withheld_globals(changed: list[ChangedGlobal], classifier: Classifier) -> dict[str, str]:
    """Return by name the globals that stay behind, each with the cause."""
    found = {}
    for one in changed:
        if any(paths.path_of(difference.entry.obj) is None for difference in one.differences):
            found[one.name] = _NO_PATH
        elif not one.is_kept and (
            cause := next(filter(None, map(why_unsafe, one.differences)), None)
        ):
            found[one.name] = cause
    doubtful = [one for one in changed if not one.is_kept and one.name not in found]
    if obstacle_in([[d.edit for d in one.differences] for one in doubtful], classifier):
        for one in doubtful:
            if cause := obstacle_in(
                [difference.edit for difference in one.differences], classifier
            ):
                found[one.name] = cause
    for one in doubtful:
        if one.name not in found and (other := _vouches_for(one, found)):
            found[one.name] = f"It says that {other} has been set up, and that stays behind."
    return found


def is_harmless(changed: ChangedGlobal) -> bool:
    """Whether a global that stays behind is as good as it would be after a fork."""
    return _is_reset_after_fork(changed) or _is_only_handles(changed)


def _is_reset_after_fork(changed: ChangedGlobal) -> bool:
    """Whether its module has given `os.register_at_fork` a function that names it."""
    name = changed.name.removeprefix(f"{changed.module}.")
    own = (hook for _, hook in worker_options.library_fork_hooks if type(hook) is FunctionType)
    return any(
        defining_module(h) == changed.module and name in bytecode.names(h.__code__) for h in own
    )


def _is_only_handles(changed: ChangedGlobal) -> bool:
    """Whether all that is new is C libraries and their functions, which a worker loads in turn."""
    ctypes: Any = sys.modules.get("ctypes")
    edits = [difference.edit for difference in changed.differences]
    if ctypes is None or any(edit.deleted or edit.items is not None for edit in edits):
        return False
    kinds = (type(value) for edit in edits for _, value in edit.assigned)
    return all(issubclass(kind, (ctypes.CDLL, ctypes._CFuncPtr)) for kind in kinds)


def why_unsafe(difference: Difference) -> str | None:
    """Return why a difference must not simply be made, or undone, in another process."""
    entry, edit = difference
    is_compiled = entry.storage is storage.COMPILED_PARTS or not entry.storage.leads_on
    if is_compiled and any(value is storage.Empty for _, value in edit.assigned):
        return _UNREADABLE
    for flag in _raised_flags(difference):
        if any(map(_calls_compiled_code, _writers(entry, flag))):
            return _FLAG
    return None


def _raised_flags(difference: Difference) -> list[str]:
    """Return the attributes that have gone from False or None to True."""
    entry, edit = difference
    if not isinstance(entry.storage, storage.Entries) or entry.storage.form != ".{}":
        return []
    raised = [key for key, value in edit.assigned if value is True]
    before = dict(zip(*entry.recorded, strict=False)) if raised else {}
    return [key for key in raised if before.get(key) is None or before.get(key) is False]


def _writers(entry: baseline.Entry, name: str) -> list[FunctionType]:
    """Return the library's functions that assign a global or an attribute."""
    if entry.storage is storage.GLOBALS:
        naming = (f for f in functions_in(entry.obj) if name in bytecode.names(f.__code__))
        return [function for function in naming if name in bytecode.rebound(function.__code__)]
    cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
    methods = (f for base in cls.__mro__ for f in functions_in(layout.class_dict(base)))
    naming = (f for f in methods if name in bytecode.names(f.__code__) and f.__name__ != "__init__")
    return [f for f in naming if name in bytecode.assigned_attributes(f.__code__)]


@functools.cache
def _calls_compiled_code(function: FunctionType) -> bool:
    """Whether a function, or one that it names, names its package's compiled code or ctypes'."""
    package = package_of(defining_module(function))
    pending, seen = [function], {function}
    for one in pending if package else ():
        named, namespace = bytecode.names(one.__code__), one.__globals__
        values = [namespace[name] for name in named if name in namespace]
        values += (sys.modules.get(f"{namespace.get('__package__')}.{name}") for name in named)
        values += map(sys.modules.get, named)
        for module in [value for value in values if issubclass(type(value), ModuleType)]:
            values += (namespace_of(module)[name] for name in named & namespace_of(module).keys())
        if any(_is_compiled(value, package) for value in values):
            return True
        functions = {value for value in values if type(value) is FunctionType} - seen
        seen |= functions
        pending += (new for new in functions if package_of(defining_module(new)) == package)
    return False


def _is_compiled(value: Any, package: str) -> bool:
    """A recorded setter does not count, since the worker repeats its calls."""
    if type(value) is Setter or value is None:
        return False
    if defining_module(value).startswith(("ctypes", "_cffi_backend")) and not is_definition(value):
        return True
    if not callable(value) or type(value) is FunctionType or not layout.is_native(type(value)):
        return False
    home = str(getattr(value, "__module__", None) or "")
    loader = namespace_of(sys.modules.get(home)).get("__loader__")
    is_own = package_of(home).lstrip("_").startswith(package)
    return is_own and isinstance(loader, ExtensionFileLoader)


def _vouches_for(changed: ChangedGlobal, withheld: dict[str, str]) -> str | None:
    """Return a withheld global that is named by a function which raises this one, a flag."""
    for difference in changed.differences if withheld else ():
        for flag in _raised_flags(difference):
            for function in _writers(difference.entry, flag):
                named = (f"{changed.module}.{name}" for name in bytecode.names(function.__code__))
                if other := next(filter(withheld.__contains__, named), None):
                    return other
    return None


def obstacle_in(value: object, classifier: Classifier) -> str | None:
    """Pickle a value on trial, and return why a part of it would stay behind, if one would.

    The user's objects are not entered. As anywhere else, a part of one raises when it is used.
    """
    attachments = Attachments(concurrent=True)
    uncarried, sockets = attachments.uncarried, []

    def reference(obj: Any) -> int | None:
        kind = type(obj)
        if id(kind) in SCALARS or kind is tuple or kind is Call:
            return None
        if issubclass(kind, _socket.socket) and obj.fileno() >= 0:
            sockets.append(obj)
        is_elsewhere = (
            obj is attachments or classifier.note_if_shared(obj) or classifier.is_libraries(obj)
        )
        return 0 if is_elsewhere or (kind not in (list, dict) and is_user_object(obj)) else None

    with (
        contextlib.closing(SnapshotReducer(attachments, classifier)) as reducer,
        mp.spawning(attachments),
    ):
        body = {"reducer_override": staticmethod(reducer), "persistent_id": staticmethod(reference)}
        pickler = type("Pickler", (pickle.Pickler,), body)(io.BytesIO(), 5, buffer_callback=_drop)
        try:
            with no_warnings():
                pickler.dump(value)
        except RecursionError:  # The snapshot has a pickler for deep graphs.
            pass
        except Exception as error:
            return f"Pickling it raised {type(error).__name__}: {error}"
    lost = (leaf.obstacle.cause.replace("It is ", "It holds ", 1) for leaf in uncarried)
    return _SOCKET if sockets else next(lost, None)


def _drop(_buffer: object) -> None:
    """Take a buffer out of band, so that it is not copied."""
