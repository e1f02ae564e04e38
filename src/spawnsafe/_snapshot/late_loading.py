"""Loads a snapshot's deferred part in a worker, the moment that something asks for it."""

from __future__ import annotations

import _thread
import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from .. import _lifetime
from .._cpython import bytecode, imports
from .._libraries.packages import package_of
from .._libraries.repeating import Import
from .._ownership import namespace_of
from .._pickling import horizon
from .._pickling.functions import is_dynamic
from .preface import Preface

_SEES_ALL = frozenset({"vars", "__dict__", "modules", "get_type_hints"})


@_lifetime.at_end
def _withdraw() -> None:
    imports.remove_placeholders()
    imports.around = contextlib.nullcontext


class _Placeholder:
    """Stands in `sys.modules` for a module that the parent has. Any use of it imports that."""

    __slots__ = ("_module",)

    def __init__(self, module: Callable[[], object]) -> None:
        object.__setattr__(self, "_module", module)

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_module")(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "_module")(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "_module")(), name)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "_module")())


class LateLoader:
    """Code that is loaded names no deferred global, so only a module or a message can ask."""

    def __init__(
        self, preface: Preface, import_all: Callable[[list[Import]], None], load: Callable[[], None]
    ) -> None:
        assert preface.late is not None
        self._imports, self._names, self._triggers = preface.late
        self._import_all = import_all
        self._load = load
        self._lock = _thread.RLock()
        self._has_begun = False
        self._depth = 0  # Of the imports that are under way.
        self._namespaces = [
            namespace_of(sys.modules[module])
            for module, names in preface.names.items()
            if not self._names.isdisjoint(names)
        ]
        modules = (name for one in self._imports for name in (one.name, *one.brought))
        self._placeholders = {
            name: _Placeholder(functools.partial(self._module, name))
            for name in modules
            if package_of(name)
        }

    def stand_by(self) -> None:
        """Put the hooks in place."""
        for namespace in self._namespaces:
            namespace["__getattr__"] = functools.partial(self._attribute, namespace)
            namespace["__dir__"] = functools.partial(self._listing, namespace)
        horizon.load_deferred = self._load_for
        imports.around = self._real_import
        self._after_imports()

    @contextlib.contextmanager
    def _real_import(self, _spec: object = None) -> Iterator[None]:
        """A library's import must meet no placeholder, which would import in a circle."""
        self._depth += 1
        imports.remove_placeholders()
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth and not self._has_begun:
                self._after_imports()

    def _after_imports(self) -> None:
        if not any(map(sys.modules.__contains__, self._triggers)):
            imports.add_placeholders(self._placeholders)
        else:
            self._load_for(None)

    def _module(self, name: str) -> object:
        if name in self._triggers:  # The parent's imports must be repeated in their order.
            self._load_for(None)
        if imports.is_loaded(name):
            return sys.modules[name]
        with self._real_import():
            return importlib.import_module(name)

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
            _withdraw()
            self._import_all(self._imports)
            self._load()
            horizon.load_deferred = horizon.nothing_deferred
            for namespace in self._namespaces:
                del namespace["__getattr__"], namespace["__dir__"]
