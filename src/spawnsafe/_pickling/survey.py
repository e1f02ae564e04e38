"""Tells, by looking and without pickling, what a library owns and what would stay behind."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .._cpython import layout
from .._libraries import index, places
from .._ownership import is_user_module
from . import graph, hooks, instances, names
from .recipes import REDUCERS, SCREENS, find
from .streams import standard_streams
from .tombstone import Tombstone

# An int under such a name means something only in the process that made it.
_LOCAL_NUMBER = re.compile(r"hash|handle|ptr|pointer|addr|fileno|(^|_)(fd|pid)$", re.IGNORECASE)
_LOOK_AHEAD = 256
_ALWAYS_CARRIED = places.SCALARS | set(
    map(id, (dict, list, tuple, set, frozenset, bytearray, FunctionType, BuiltinFunctionType))
)


class Survey:
    """Answers for one snapshot."""

    def __init__(self, user_assigns: Callable[[str], bool]) -> None:
        # The ids of what is found under a library's name only because it was put there.
        self.patched: set[int] = set()
        self.streams = standard_streams()
        self.registered = hooks.registered_reducers()
        self._user_assigns = user_assigns
        self._screens: dict[int, Any] = {}  # By class: its screen, or the answer for all of it.

    def path_of(self, obj: object) -> places.Path | None:
        """Return where a fresh import keeps its counterpart of an object, or None."""
        return None if id(obj) in self.patched else index.path_of(obj, self._user_assigns)

    def is_libraries(self, obj: object) -> bool:
        """Whether an object goes by reference, so that what it holds stays behind."""
        if id(obj) in self.streams:
            return True
        return id(obj) in index.entries and self.path_of(obj) is not None

    def has_library_name(self, obj: Any) -> bool:
        """Whether a function or class is a library's, and its own name leads to it."""
        module, qualified = names.name_of(obj)
        if id(obj) in self.patched or is_user_module(module) or index.is_users(obj):
            return False
        return names.look_up(module, qualified) is obj

    def needs_hooks(self, obj: object, private_files: set[int], *, shallow: bool) -> bool:
        """Whether a plain copy of an instance with pickling hooks would be missing something.

        Its hooks would also have given each worker its own position in the files that it reads,
        so those are added to `private_files`.
        """
        for (_, name), part in graph.nearby(obj, lambda p: shallow or self.is_shut(p), _LOOK_AHEAD):
            if type(part) is int:
                if type(name) is str and _LOCAL_NUMBER.search(name):
                    return True
            elif id(type(part)) not in places.SCALARS:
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
