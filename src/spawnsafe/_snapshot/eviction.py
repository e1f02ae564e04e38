"""Removes the user's code and data from a worker, and checks that they have really gone."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .. import _lifetime
from .._cpython import collector, layout
from .._cpython.warning_filters import no_warnings
from .._ownership import MAIN_NAMES, module_name_of, namespace_of, user_modules
from .._pickling.arrival import private_maps
from .muting import muted


class _Witness:
    """Put among a module's globals, it lives for as long as any of the module's functions does."""


def new_main() -> None:
    """Replace `__main__` with an empty module, which no running frame holds."""
    sys.modules.update(dict.fromkeys(MAIN_NAMES, ModuleType("__main__")))


class Eviction:
    """Everything that is younger than the last `gc.freeze()` is expected to go."""

    def __init__(self) -> None:
        self._witnesses: list[weakref.ref[Any]] = []

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        """The caller drops its own references in this block, while the user's modules are there."""
        with muted(), no_warnings(), collector.paused(), contextlib.ExitStack() as stack:
            # In a cycle, all dies in one collection, and so no weak reference calls back.
            everything = gc.get_objects()
            self._look_over(everything, stack)
            everything.append(everything)
            del everything
            yield
            for name in user_modules():
                del sys.modules[name]
            new_main()
            _lifetime.end()
            gc.collect()
            if not self.is_complete():  # A native object may have held on until it was freed.
                gc.collect()

    def is_complete(self) -> bool:
        """Whether nothing holds the user's state. What does may act on it in the next epoch."""
        return all(witness() is None for witness in self._witnesses)

    def _look_over(self, everything: list[Any], stack: contextlib.ExitStack) -> None:
        modules = user_modules()
        kinds = list(map(type, everything))
        inherited = {id(type(obj)) for obj in _lifetime.kept}
        watched: list[object] = [*private_maps]
        for kind in dict(zip(map(id, kinds), kinds, strict=True)).values():
            if issubclass(kind, BaseException):  # A library may keep why an import has failed.
                for error in collector.of_types(everything, [kind]):
                    BaseException.with_traceback(error, None)
            is_users = module_name_of(kind) in modules
            if is_users:
                watched.append(kind)
            # A forked worker's end runs no destructor, and one might remove the parent's files.
            finalised = layout.defining_class(kind, "__del__") and not layout.is_native(kind)
            if finalised and (is_users or id(kind) in inherited):
                if not is_users:
                    stack.callback(_put_back, kind, layout.class_dict(kind).get("__del__"))
                layout.set_class_attribute(kind, "__del__", _do_nothing)
        for module in modules.values():
            watched.append(namespace_of(module).setdefault("__witness__", _Witness()))
        self._witnesses += map(weakref.ref, watched)


def _do_nothing(_self: object) -> None:
    pass


def _put_back(cls: type, finaliser: object) -> None:
    if finaliser is None:
        layout.delete_class_attribute(cls, "__del__")
    else:
        layout.set_class_attribute(cls, "__del__", finaliser)
