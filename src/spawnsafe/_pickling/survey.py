"""Tells, by looking and without pickling, what a library owns and what would stay behind."""

from __future__ import annotations

import _thread
import atexit
import io
import os
import re
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .._cpython import bytecode, layout
from .._cpython.layout import SCALARS
from .._libraries import baseline, paths, storage
from .._libraries.classification import functions_in, is_definition, is_users, is_value_type
from .._ownership import is_user_module, namespace_of
from . import graph, hooks, instances, names
from .recipes import REDUCERS, SCREENS, find
from .streams import standard_streams
from .tombstone import Tombstone

_LOCAL_NUMBER = re.compile(r"hash|handle|ptr|pointer|addr|fileno|(^|_)(fd|pid)$", re.IGNORECASE)
_LOOK_AHEAD = 256
_ALWAYS_CARRIED = SCALARS | set(
    map(id, (dict, list, tuple, set, frozenset, bytearray, FunctionType, BuiltinFunctionType))
)

# Libraries' plain dicts, lists and sets that the program's data holds, such as `sys.path`, by id.
# Pickle asks no reducer about those, so they are seeded in its memo. Each snapshot adds to this.
_shared_containers: dict[int, Any] = {}
atexit.register(_shared_containers.clear)


class Survey:
    """Answers for one snapshot."""

    def __init__(self, user_assigns: Callable[[str], bool]) -> None:
        # The ids of what is found under a library's name only because it was put there.
        self.patched: set[int] = set()
        self.stale: set[int] = set()  # The ids of libraries' objects whose changes stay behind.
        self.first_classes: dict[int, type] = {}  # For those whose class has changed, by id.
        self.shared_containers = _shared_containers
        self.streams = standard_streams()
        self.registered = hooks.registered_reducers()
        self._user_assigns = user_assigns
        self._screens: dict[int, Any] = {}  # By class: its screen, or the answer for all of it.
        self._paths: dict[int, paths.Path | None] = {}

    def path_of(self, obj: object) -> paths.Path | None:
        """Return where a fresh import keeps its counterpart of an object, or None."""
        if id(obj) in self.patched or id(obj) not in baseline.holders:
            return None
        if id(obj) not in self._paths:
            self._paths[id(obj)] = paths.path_of(obj) if self._has_counterpart(obj) else None
        return self._paths[id(obj)]

    def _has_counterpart(self, obj: object) -> bool:
        links, kind = paths.links_to(obj), type(obj)
        if links[1:] and layout.is_native(kind) and is_value_type(kind) and not callable(obj):
            return self._is_unpicklable(obj)  # A copy of a dtype or a pattern is as good.
        if all(entry.group.is_exact for entry, _ in links):
            return True
        # The record is late, and may hold what the program had stored in the library.
        entry, key = links[-1]
        if issubclass(kind, type):
            return True
        if links[2:] or (type(key) is str and self._user_assigns(key)):
            return False
        if is_definition(obj) or kind is object:
            return True
        return entry.storage is storage.GLOBALS and not _may_rebind(entry.obj, key)

    def may_be_stale(self, obj: object) -> bool:
        """Whether a worker's counterpart of a library's object may lack a change made to it."""
        holder = baseline.holder_of(obj)
        return id(obj) in self.stale or (holder is not None and not holder.group.is_exact)

    def note_if_shared(self, obj: object) -> bool:
        """Add an object to `shared_containers` if it belongs there, and say whether it does."""
        kind = type(obj)
        if (kind is dict or kind is list or kind is set) and self.path_of(obj) is not None:
            self.shared_containers[id(obj)] = obj
            return True
        return False

    def is_libraries(self, obj: object) -> bool:
        """Whether an object goes by reference, so that what it holds stays behind."""
        return id(obj) in self.streams or obj is sys.modules or self.path_of(obj) is not None

    def has_library_name(self, obj: Any) -> bool:
        """Whether a function or class is a library's, and its own name leads to it."""
        module, qualified = names.name_of(obj)
        if id(obj) in self.patched or is_user_module(module) or is_users(obj):
            return False
        if not issubclass(type(obj), type) and is_newer_than_module(obj):
            return False
        return names.look_up(module, qualified) is obj

    def needs_hooks(self, obj: object, private_files: set[int], *, shallow: bool) -> bool:
        """Whether a plain copy of an instance with pickling hooks would be missing something.

        Its hooks would also have given each worker its own position in the files that it reads,
        so those are added to `private_files`.
        """
        if any(map(_is_pointer, (value for _, value in graph.attributes(obj)))):
            return True
        for (_, name), part in graph.nearby(obj, lambda p: shallow or self.is_shut(p), _LOOK_AHEAD):
            if type(part) is int:
                if _is_process_local(name, part):
                    return True
            elif id(type(part)) not in SCALARS:
                if self.stays_behind(part) or names.name_of(type(part))[0] in ("socket", "ssl"):
                    return True
                if type(part) is io.FileIO and not part.closed and not part.writable():
                    private_files.add(id(part))
        return False

    def holds_leaf(self, obj: object) -> bool:
        """Guess whether an object, or something close within it, would become a tombstone."""
        parts = graph.nearby([obj], self.is_shut, _LOOK_AHEAD)
        return any(self.stays_behind(part) for _, part in parts)

    def loses_leaf(self, obj: object) -> bool:
        """Guess the same, trusting an instance with pickling hooks to deal with what it holds."""

        def stop(part: object) -> bool:
            return self.is_shut(part) or hooks.has_hooks(type(part))

        return any(self.stays_behind(part) for _, part in graph.nearby([obj], stop, _LOOK_AHEAD))

    def is_shut(self, obj: object) -> bool:
        """Whether a look at what an object holds should stop at this part of it."""
        kind = type(obj)
        if issubclass(kind, (type, ModuleType)) or kind is Tombstone or self.is_libraries(obj):
            return True
        if kind is FunctionType:
            return self.has_library_name(obj)
        return self.stays_behind(obj)

    def stays_behind(self, obj: Any) -> bool:
        """Guess, without pickling it, whether an object would itself become a tombstone."""
        cls = type(obj)
        if cls is Tombstone:
            return True
        if id(cls) in _ALWAYS_CARRIED or issubclass(cls, (type, ModuleType)):
            return False
        if self.is_libraries(obj):
            return False
        if id(cls) not in self._screens:
            self._screens[id(cls)] = find(SCREENS, cls) or self._is_unpicklable(obj)
        screen = self._screens[id(cls)]
        return screen if type(screen) is bool else bool(screen(obj))

    def _is_unpicklable(self, obj: object) -> bool:
        cls = type(obj)
        if find(REDUCERS, cls) or id(cls) in self.registered:
            return False
        if id(layout.native_base(cls)) in instances.STATELESS:
            return False
        try:
            hooks.reduce_by_hooks(obj, None)
        except Exception:
            return True
        return False


def is_newer_than_module(obj: Any) -> bool:
    """Whether a library made a function or class after the import of the module that it names."""
    module, qualified = names.name_of(obj)
    if id(obj) in baseline.holders or (issubclass(type(obj), type) and "." in qualified):
        return False
    return id(namespace_of(sys.modules.get(module))) in baseline.module_names


def _may_rebind(namespace: dict[str, Any], name: str) -> bool:
    """Whether a module's own functions assign one of its globals."""
    naming = (f.__code__ for f in functions_in(namespace) if name in f.__code__.co_names)
    return any(name in bytecode.rebound(code) for code in naming)


def _is_pointer(value: Any) -> bool:
    """Addresses lie above any time in milliseconds. A thread's ident is mended in the worker."""
    return layout.is_address(value) and value >= 1 << 42 and value != _thread.get_ident()


def _is_process_local(name: object, number: int) -> bool:
    """Whether an int is a pointer, a cached hash, a pid or a descriptor."""
    if type(name) is not str or not _LOCAL_NUMBER.search(name):
        return False
    if abs(number) >= 1 << 24 or number == os.getpid():
        return True
    try:
        return "hash" not in name.lower() and bool(os.fstat(number))
    except OSError:
        return sys.platform == "win32" and "handle" in name.lower()
