"""Turns modules, functions and classes into names as they are pickled, and back as they load."""

from __future__ import annotations

import importlib
import sys
from operator import attrgetter
from types import ModuleType
from typing import Any

from .._compat import layout
from .._compat.layout import module_name_of, namespace_of
from .ownership import MAIN_NAMES


def name_of(obj: Any) -> tuple[str, str]:
    """Return the module and qualified name that a function or class claims."""
    if issubclass(type(obj), type):
        return module_name_of(obj), layout.class_field(obj, "__qualname__")
    module = getattr(obj, "__module__", None)
    return module if type(module) is str else "", obj.__qualname__


def full_name(cls: type) -> str:
    """Return a class's module and qualified name, joined by a dot."""
    return ".".join(name_of(cls))


def describe(cls: type) -> str:
    """Return a class's name for an error message, such as "a sqlite3.Connection"."""
    module, name = name_of(cls)
    full = name if module in ("", "builtins", *MAIN_NAMES) else f"{module}.{name}"
    return f"an {full}" if full.lstrip("_")[:1].lower() in "aeio" else f"a {full}"


def look_up(module: str, qualified: str) -> Any:
    """Return what a name leads to in a module that is already imported, or None."""
    found = sys.modules.get(module)
    if found is None or "<" in qualified:
        return None
    try:
        return attrgetter(qualified)(found)
    except Exception:  # A module's __getattr__ may raise anything.
        return None


def module_holding(obj: object, name: str) -> str:
    """Name the first imported module that has `obj` as its global `name`, if any."""
    modules = sys.modules.copy().items()
    return next((key for key, module in modules if namespace_of(module).get(name) is obj), "")


def load_global(module: str, qualified: str) -> Any:
    """Return what a name leads to, importing its module."""
    return attrgetter(qualified)(importlib.import_module(module))


def load_submodule(package: str, name: str) -> Any:
    """Return a module that the parent has in a package, though not in `sys.modules`."""
    return getattr(__import__(package, fromlist=[name]), name)


def load_module(name: str) -> ModuleType:
    """Import a module, or find one that its package puts in `sys.modules` by hand."""
    try:
        return importlib.import_module(name)
    except ImportError:
        if sys.modules.get(name) is None:
            raise
        return sys.modules[name]


def load_namespace(name: str) -> dict[str, Any]:
    """Return a module's globals, importing it."""
    return namespace_of(load_module(name))


def registered_name(namespace: dict[str, Any]) -> str | None:
    """Return the name in `sys.modules` of the module that has these globals, or None."""
    for name in (namespace.get("__name__"), getattr(namespace.get("__spec__"), "name", None)):
        if type(name) is str and namespace_of(sys.modules.get(name)) is namespace:
            return name
    return None
