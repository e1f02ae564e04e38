"""Lists the libraries' globals that differ from the baseline, and says which of them cannot travel.

In the parent, `library_state` carries every difference, unless `spawnsafe.exclude` or an adapter's
`paths.deny` leaves it out quietly. A global travels whole or not at all, since half of a cache is
worse than none. If any part is unsafe, the global is *withheld*, with a warning. A reusable
DataLoader worker gets the same list in order to undo it (`_launch.rollback`).
"""

from __future__ import annotations

import _socket
import contextlib
import functools
import io
import pickle
import re
import sys
from collections import OrderedDict
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader
from types import FunctionType, ModuleType
from typing import Any

from .. import _state
from .._compat import interpreter, layout, mp, wrappers
from .._compat.layout import namespace_of
from .._compat.records import NamedTuple
from .._inspect import bytecode, graph, ownership
from .._inspect.ownership import defining_module, functions_in, package_of
from .._libraries import baseline, paths, storage
from .._libraries.baseline import Entry, belongs_to_tool
from .._libraries.storage import Edit
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.recipes import Attachments, Call
from . import worker_options

_SOCKET = "It holds an open socket, which a worker must not share with its parent."
_NO_PATH = "No path leads to the part that has changed: it is in a set, or under a key like `id()`."
_UNREADABLE = "It is compiled, and will not give up its state."
_FLAG = "It says that compiled code has been set up, which in a new process would be untrue."
_FEW_ITEMS = 3
_SET_UP = re.compile("initiali[sz]ed|inited|registered|loaded|started", re.IGNORECASE)

# The numbers of the entries that an adapter was found to deny, so that it need not be asked again.
_denied_entries: set[int] = _state.container(set(), baseline.CLEARED)
# The same for single attributes, by the number of their instance's entry. numba's types have 1,000.
_denied_attributes: dict[int, set[object]] = _state.container({}, baseline.CLEARED)


class Difference(NamedTuple):
    entry: Entry
    edit: Edit


class ChangedGlobal(NamedTuple):
    """All that differs in one global, or in one attribute of a global class."""

    name: str  # As `keep` and `exclude` take it.
    module: str
    differences: list[Difference]
    is_kept: bool  # Whether the program has asked for it with `keep`, whatever it holds.


def changed_globals() -> list[ChangedGlobal]:
    """Return the globals that have changed, unless excluded or denied."""
    by_name: dict[str, ChangedGlobal] = {}
    overrides = _overrides()
    has_keeps = any(overrides.values())
    for entry in [e for e in baseline.suspects() if has_keeps or not _is_known_as_denied(e)]:
        links = paths.links_to(entry.obj)
        module = paths.module_of(entry.obj, links)
        if module is None:
            continue
        into_object = [*links, (entry, None)]  # So that a denial of `Class.*` applies too.
        is_namespace = entry.storage in storage.NAMESPACES
        # Skip a denied object before its edit is worked out, unless `keep` or a patch may apply.
        if not (is_namespace or has_keeps) and _travels(module, into_object, overrides) is False:
            _denied_entries.update([] if overrides else [entry.number])
            continue
        edit = entry.edit()
        for last_link, part in _split_by_attribute(entry, edit) if edit else ():
            to_part = [*links, *last_link]
            is_patch = is_namespace and _is_monkeypatch(entry, part)
            travels = _travels(module, to_part if last_link else into_object, overrides, is_patch)
            if travels is not False:
                name = _name_of_global(module, to_part)
                first = ChangedGlobal(name, module, [], bool(travels))
                by_name.setdefault(name, first).differences.append(Difference(entry, part))
            elif last_link and not (is_namespace or overrides):
                _denied_attributes.setdefault(entry.number, set()).add(last_link[0][1])
    return list(by_name.values())


def _is_known_as_denied(entry: Entry) -> bool:
    """Whether an earlier snapshot has found that all which differs in an entry is denied."""
    if entry.number not in _denied_attributes:
        return entry.number in _denied_entries
    edit = entry.edit()
    changed = [*(key for key, _ in edit.assigned), *edit.deleted] if edit else []
    return _denied_attributes[entry.number].issuperset(changed)


def _is_monkeypatch(entry: Entry, edit: Edit) -> bool:
    """Whether an edit puts the user's callable in the place of a library's."""
    for key, value in edit.assigned:
        if callable(value) and ownership.user_objects_among([value]):
            return callable(dict(zip(*entry.recorded, strict=False)).get(key))
    return False


def _overrides() -> dict[str, bool]:
    """Return the paths given to `keep` and `exclude`, and the baseline's paths to those objects."""
    overrides = dict(worker_options.library_overrides)
    for written, travels in worker_options.library_overrides.items():
        module, _, name = written.rpartition(".")
        if path := paths.path_of(namespace_of(sys.modules.get(module)).get(name)):
            overrides[paths.format_path(path)] = travels
    return overrides


def _travels(
    module: str, links: paths.Links, overrides: dict[str, bool], is_patch: bool = False
) -> bool | None:
    """Return True after `keep`, False after `exclude` or `deny`, and None if nothing has been said.

    A denial is about a library's state, and does not cover a monkeypatch.
    """
    names = list(paths.covering_names(module, links))
    override = next((overrides[name] for name in reversed(names) if name in overrides), None)
    is_denied = not is_patch and paths.is_denied(names)
    return False if override is None and is_denied else override


def _split_by_attribute(entry: Entry, edit: Edit) -> Iterator[tuple[paths.Links, Edit]]:
    """Yield an edit for each attribute, with its link. An edit of items is whole, with no link."""
    if edit.items is not None:
        items = [item for item in edit.items if not belongs_to_tool(item)]
        if (is_denied := paths.denied_items.get(entry.group.package)) is not None:
            old = set(map(id, entry.recorded[1]))
            items = [item for item in items if id(item) in old or not is_denied(item)]
        recorded = tuple(filter(_is_librarys, entry.recorded[1]))
        if entry.storage.edit_between((), recorded, (), tuple(items)):
            yield [], Edit([], [], items)
        return
    assigned = [pair for pair in edit.assigned if not _needs_no_carrying(entry, *pair)]
    if entry.storage.is_attribute:
        yield from (([(entry, key)], Edit([(key, value)], [])) for key, value in assigned)
        yield from (([(entry, key)], Edit([], [key])) for key in edit.deleted)
    elif assigned or edit.deleted:
        yield [], Edit(assigned, edit.deleted)


def _is_librarys(item: object) -> bool:
    """Whether a recorded item is no tool's. A marker stands for one that has been removed."""
    return item is baseline.Unknown or type(item) is baseline.Replaced or not belongs_to_tool(item)


def _needs_no_carrying(entry: Entry, key: object, value: object) -> bool:
    """Whether a value is a tool's hook, a denied wrapper, or a submodule that its import binds."""
    if type(value) is FunctionType and value.__globals__.get("__name__") in paths.denied_wrappers:
        original = dict(zip(*entry.recorded, strict=False)).get(key, value)
        return any(part is original for _, part in graph.edges(value))
    if entry.storage is storage.GLOBALS and issubclass(type(value), ModuleType):
        name = f"{baseline.module_names[id(entry.obj)]}.{key}"
        return sys.modules.get(name) is value and not ownership.is_user_module(name)
    return entry.storage.values_are_recorded and belongs_to_tool(value)


def _name_of_global(module: str, links: paths.Links) -> str:
    depth = 2 if links[1:] and links[1][0].storage is storage.CLASS else 1
    return paths.format_path(paths.path_along(module, links[:depth]))


def withheld_globals(all_changed: list[ChangedGlobal], classifier: Classifier) -> dict[str, str]:
    """Return by name the globals that must stay behind, each with the cause."""
    causes = {}
    for changed in all_changed:
        why_not = _why_unreadable if changed.is_kept else why_unsafe
        if any(paths.path_of(entry.obj) is None for entry, _ in changed.differences):
            causes[changed.name] = _NO_PATH
        elif cause := next(filter(None, map(why_not, changed.differences)), None):
            causes[changed.name] = cause
    rest = [changed for changed in all_changed if not (changed.is_kept or changed.name in causes)]
    edits = {changed.name: [edit for _, edit in changed.differences] for changed in rest}
    if obstacle_in(list(edits.values()), classifier):  # Usually one dry run shows all to be fine.
        for name in edits:
            if cause := obstacle_in(edits[name], classifier):
                causes[name] = cause
    for changed in rest:
        if changed.name not in causes and (other := _set_up_along_with(changed, causes)):
            causes[changed.name] = f"It says that {other} has been set up, and that stays behind."
    return causes


def is_harmless(changed: ChangedGlobal) -> bool:
    """Whether a withheld global needs no warning, since a worker is as well off as after a fork."""
    return _is_reset_after_fork(changed) or _is_only_c_libraries(changed)


def _is_reset_after_fork(changed: ChangedGlobal) -> bool:
    """Whether a global's module has given `os.register_at_fork` a function that names it."""
    name = changed.name.removeprefix(f"{changed.module}.")
    in_child = (hooks["after_in_child"] for _, hooks in worker_options.library_fork_hooks)
    hooks = (hook for hook in in_child if type(hook) is FunctionType)
    codes = (hook.__code__ for hook in hooks if defining_module(hook) == changed.module)
    return any(name in bytecode.names(code) for code in codes)


def _is_only_c_libraries(changed: ChangedGlobal) -> bool:
    """Whether all that is new is libraries, functions or C types, which are loaded on demand."""
    holders = (paths.links_to(difference.entry.obj) for difference in changed.differences)
    if all(any(_is_cffi(link.obj) for link, _ in links) for links in holders):
        return True
    ctypes: Any = sys.modules.get("ctypes")
    edits = [difference.edit for difference in changed.differences]
    if ctypes is None or any(edit.deleted or edit.items is not None for edit in edits):
        return False
    kinds = (type(value) for edit in edits for _, value in edit.assigned)
    return all(issubclass(kind, (ctypes.CDLL, ctypes._CFuncPtr)) for kind in kinds)


def _is_cffi(obj: object) -> bool:
    return layout.module_name_of(type(obj)) in ("_cffi_backend", "cffi.api")


def _why_unreadable(difference: Difference) -> str | None:
    values = (value for _, value in difference.edit.assigned)
    return next((value.cause for value in values if type(value) is baseline.Unreadable), None)


def why_unsafe(difference: Difference) -> str | None:
    """Return why a difference must not simply be made, or undone, in another process."""
    entry, edit = difference
    is_compiled = entry.storage is storage.COMPILED_PARTS or not entry.storage.values_are_recorded
    if is_compiled and any(value is storage.Empty for _, value in edit.assigned):
        return _UNREADABLE
    if cause := _why_unreadable(difference):
        return cause
    # After `_C.init(); _initialized = True`, a copy of the flag would make a worker skip the call.
    if any(map(calls_compiled_code, _flag_writers(difference))):
        return _FLAG
    # A Cython module's functions cannot be read, so there only the flag's name can tell.
    loader = entry.obj.get("__loader__") if entry.storage is storage.GLOBALS else None
    flags = _raised_flags(difference) if isinstance(loader, ExtensionFileLoader) else ()
    return _FLAG if any(map(_SET_UP.search, flags)) else None


def _raised_flags(difference: Difference) -> list[str]:
    """Return the names of the attributes that went from False or None to True."""
    entry, edit = difference
    if not (isinstance(entry.storage, storage.Table) and entry.storage.is_attribute):
        return []
    raised = [key for key, value in edit.assigned if value is True]
    before = dict(zip(*entry.recorded, strict=False)) if raised else {}
    return [flag for flag in raised if before.get(flag) is None or before.get(flag) is False]


def _flag_writers(difference: Difference) -> Iterator[FunctionType]:
    """Yield the library's functions that assign one of the `_raised_flags`."""
    for flag in _raised_flags(difference):
        yield from _writers(difference.entry, flag)


def _writers(entry: Entry, name: str) -> list[FunctionType]:
    """Return the functions of a module that assign a global, or the methods for an attribute."""
    if entry.storage is storage.GLOBALS:
        naming = (f for f in functions_in(entry.obj) if name in bytecode.names(f.__code__))
        return [function for function in naming if name in bytecode.rebound(function.__code__)]
    cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
    methods = (f for base in cls.__mro__ for f in functions_in(layout.class_dict(base)))
    naming = (f for f in methods if name in bytecode.names(f.__code__) and f.__name__ != "__init__")
    return [f for f in naming if name in bytecode.assigned_attributes(f.__code__)]


@functools.cache
def calls_compiled_code(function: FunctionType) -> bool:
    """Whether a function names compiled code, directly or through its package's other functions."""
    package = package_of(defining_module(function))
    pending, seen = [function], {function}
    # The standard library (package "") is not searched. `pending` grows during the loop.
    for current in pending if package else ():
        named, namespace = bytecode.names(current.__code__), current.__globals__
        values = [namespace[name] for name in named if name in namespace]
        # The function may import a module in its body, by a relative name or an absolute one.
        values += (sys.modules.get(f"{namespace.get('__package__')}.{name}") for name in named)
        values += map(sys.modules.get, named)
        for module in [value for value in values if issubclass(type(value), ModuleType)]:
            values += (namespace_of(module)[name] for name in named & namespace_of(module).keys())
        # By cffi's convention, which others follow, a library's C functions are in `ffi.lib`.
        if {"ffi", "lib"} <= named or any(_is_compiled(value, package) for value in values):
            return True
        functions = {value for value in values if type(value) is FunctionType} - seen
        seen |= functions
        pending += (new for new in functions if package_of(defining_module(new)) == package)
    return False


def _is_compiled(value: Any, package: str) -> bool:
    """Whether a value is ctypes' or cffi's, or is a function in one of a package's extensions."""
    if type(value) is wrappers.Wrapper or value is None:  # A worker repeats a setter's calls.
        return False
    is_foreign = defining_module(value).partition(".")[0] in ("ctypes", "_cffi_backend")
    if is_foreign and not ownership.is_definition(value):
        return True
    if not callable(value) or type(value) is FunctionType or not layout.is_native(type(value)):
        return False
    module = str(getattr(value, "__module__", None) or "")
    loader = namespace_of(sys.modules.get(module)).get("__loader__")
    is_in_package = package_of(module).lstrip("_").startswith(package)  # `_lib_core` is `lib`'s.
    return is_in_package and isinstance(loader, ExtensionFileLoader)


def _set_up_along_with(changed: ChangedGlobal, withheld: dict[str, str]) -> str | None:
    """If `changed` is a flag set to True, return a withheld global that its writer also uses."""
    for difference in changed.differences if withheld else ():
        for function in _flag_writers(difference):
            named = (f"{changed.module}.{name}" for name in bytecode.names(function.__code__))
            if other := next(filter(withheld.__contains__, named), None):
                return other
    return None


def obstacle_in(value: object, classifier: Classifier) -> str | None:
    """Pickle a value in a dry run, and return why a part of it would stay behind, if one would.

    The user's objects are not entered. An uncarried part of those becomes a placeholder, as usual.
    """
    attachments = Attachments(concurrent=True)
    uncarried, sockets = attachments.uncarried, []

    def skip(obj: Any) -> int | None:
        """As pickle's `persistent_id`, return 0 for an object to skip, and None to enter it."""
        kind = type(obj)
        if id(kind) in layout.SCALARS or kind is tuple or kind is Call:
            return None
        if issubclass(kind, _socket.socket) and obj.fileno() >= 0:
            sockets.append(obj)
        if obj is attachments or classifier.goes_by_reference(obj):
            return 0
        if (
            kind is list or kind is dict or kind is OrderedDict
        ):  # botocore caches megabytes of JSON.
            return 0 if len(obj) > _FEW_ITEMS and graph.is_all_plain(obj) else None
        return 0 if ownership.is_user_object(obj) else None

    reducer = SnapshotReducer(attachments, classifier)
    hooks = {"reducer_override": staticmethod(reducer), "persistent_id": staticmethod(skip)}
    pickler_class = type("Pickler", (pickle.Pickler,), hooks)
    # The callback of protocol 5 takes buffers out of band, so that they are not copied.
    pickler = pickler_class(io.BytesIO(), 5, buffer_callback=lambda _: None)
    with contextlib.closing(reducer), mp.spawning(attachments):
        try:
            with interpreter.no_warnings():
                pickler.dump(value)
        except RecursionError:  # No obstacle: the snapshot has a pickler for deep graphs.
            pass
        except (Exception, SystemExit) as error:
            return f"Pickling it raised {type(error).__name__}: {error}"
    causes = (item.obstacle.cause.replace("It is ", "It holds ", 1) for item in uncarried)
    return _SOCKET if sockets else next(causes, None)


def is_excluded(name: str) -> bool:
    """Whether `exclude` or an adapter leaves out a dotted name. The longest prefix decides."""
    parts = name.split(".")
    for prefix in (".".join(parts[:end]) for end in range(len(parts), 0, -1)):
        if prefix in worker_options.library_overrides:
            return not worker_options.library_overrides[prefix]
        if prefix in paths.denied:
            return paths.is_denied([prefix])
    return False
