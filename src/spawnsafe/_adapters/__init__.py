"""What single libraries need: reducers for their objects, and their settings.

An adapter's module is loaded only once its library has been imported.
"""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .._compat import imports
from .._compat.layout import namespace_of
from .._errors import NotCarriedWarning
from .._inspect.names import load_global
from .._inspect.ownership import is_user_module, package_of
from .._pickling.placeholder import error_summary
from .registry import built_in

# The library that must be imported, and the module here that serves it.
_MODULES = (
    ("sys", "stdlib_settings"),
    ("sys", "stdlib_objects"),
    ("sys", "threading"),
    ("sys", "multiprocessing"),
    ("ctypes", "ctypes"),
    ("logging", "logging"),
    ("numpy", "numpy"),
    ("pandas", "pandas"),
    ("torch", "torch"),
    ("h5py", "h5py"),
    ("lmdb", "lmdb"),
    ("wrapt", "wrapt"),
    ("IPython", "_notebook"),
    ("absl.flags", "absl"),
    ("coverage", "coverage"),
    ("sys", "other_libraries"),
    ("sqlite3", "sqlite"),
    ("lxml.etree", "lxml"),
    ("PIL.ImageFont", "pillow"),
)

LIBRARIES = frozenset(library.partition(".")[0] for library, _ in _MODULES)


def load() -> None:
    """Load the adapters of the libraries that are imported."""
    for library, module in _MODULES:
        if _is_imported(library):
            if library == "IPython":
                from .._notebook import adapter  # noqa: F401
            else:
                importlib.import_module(f"{__name__}.{module}")


def imported_libraries() -> set[str]:
    """Return the imported libraries whose settings an adapter carries, but for the standard one."""
    load()
    libraries = (adapter.library for adapter in built_in if package_of(adapter.library))
    return set(filter(_is_imported, libraries))


def _is_imported(library: str) -> bool:
    """The name may also stand for a mock, or for a module of the user's."""
    return bool(namespace_of(sys.modules.get(library))) and not is_user_module(library)


def capture(users: Mapping[str, tuple[Any, Any]]) -> list[tuple[str, Any, Any]]:
    """Return, for each library: its name, how to restore its state, and that state."""
    captured: list[tuple[str, Any, Any]] = []
    for library, read, write, _ in built_in:
        if not _is_imported(library):
            continue
        try:
            state = read()
        except Exception as error:
            _warn(library, f"Reading them raised {error_summary(error)}")
            continue
        if type(state) is not list or state:  # An empty list says that there is nothing to do.
            # By name, so that a worker which never imports the library never loads its adapter.
            captured.append((library, (write.__module__, write.__qualname__), state))
    for library, (read, write) in users.items():
        if library in sys.modules:
            captured.append((library, write, read()))
    return captured


def restore(captured: list[tuple[str, Any, Any]]) -> None:
    """Restore each library's state now, or as soon as this worker imports the library."""
    for library, write, state in captured:
        imports.when_imported(library, functools.partial(_restore, library, write, state))


def _restore(library: str, write: Any, state: object) -> None:
    if type(write) is not tuple:  # It is the user's, whose error is theirs to see.
        write(state)
        return
    try:
        load_global(*write)(state)
    except Exception as error:
        _warn(library, f"Restoring them raised {error_summary(error)}")


def _warn(library: str, cause: str) -> None:
    message = (
        f"The settings of {library} did not reach a worker.\n  {cause}\n"
        "  If workers need them, make them in a function given to spawnsafe.register_setup."
    )
    warnings.warn(message, NotCarriedWarning, stacklevel=1)


def marks() -> list[Callable[[], object]]:
    """Return the functions that take the imported libraries' settings back to what they are now."""
    present = (adapter for adapter in built_in if _is_imported(adapter.library))
    return [a.mark() if a.mark else functools.partial(a.restore, a.capture()) for a in present]
