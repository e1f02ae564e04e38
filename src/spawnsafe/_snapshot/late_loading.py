"""Loads a snapshot's deferred part in a worker, the moment that something asks for it."""

from __future__ import annotations

import _thread
import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from .._cpython import bytecode, imports
from .._ownership import namespace_of
from .._pickling import horizon
from .._pickling.functions import is_dynamic
from .preface import Preface

_SEES_ALL = frozenset({"vars", "__dict__", "modules", "get_type_hints"})


class LateLoader:
    """Code that is loaded names no deferred global, so only a module or a message can ask."""

    def __init__(
        self, preface: Preface, import_all: Callable[[list[str]], None], load: Callable[[], None]
    ) -> None:
        self._libraries, self._names = preface.deferred_libraries, preface.deferred_names
        self._import_all = import_all
        self._load = load
        self._lock = _thread.RLock()
        self._has_begun = False
        self._namespaces = [
            namespace_of(sys.modules[module])
            for module, names in preface.names.items()
            if not self._names.isdisjoint(names)
        ]

    def stand_by(self) -> None:
        """Put the hooks in place."""
        for namespace in self._namespaces:
            namespace["__getattr__"] = functools.partial(self._attribute, namespace)
            namespace["__dir__"] = functools.partial(self._listing, namespace)
        horizon.load_deferred = self._load_for
        for top in {name.partition(".")[0] for name in self._libraries}:
            # However it comes to be imported, it has the submodules that the program expects.
            own = [name for name in self._libraries if name.partition(".")[0] == top]
            imports.when_imported(top, functools.partial(self._import_all, own))

    def _attribute(self, namespace: dict[str, Any], name: str) -> object:
        if name in self._names or name == "__all__":  # `import *` asks for that first.
            self._load_for(None)
        try:
            return namespace[name]
        except KeyError:
            raise AttributeError(
                f"module {namespace.get('__name__')!r} has no attribute {name!r}"
            ) from None

    def _listing(self, namespace: dict[str, Any]) -> list[str]:
        self._load_for(None)
        return list(namespace)

    def _load_for(self, code: CodeType | None) -> None:
        if code is not None and not is_dynamic(code):
            mentioned = bytecode.mentions(code)
            if mentioned.isdisjoint(self._names) and mentioned.isdisjoint(_SEES_ALL):
                return
        with self._lock:
            if self._has_begun:
                return
            self._has_begun = True
            self._import_all(self._libraries)
            self._load()
            horizon.load_deferred = horizon.nothing_deferred
            for namespace in self._namespaces:
                del namespace["__getattr__"], namespace["__dir__"]
