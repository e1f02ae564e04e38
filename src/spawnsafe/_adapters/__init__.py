"""Adapters: what is particular to one library. `registry` shows what an adapter can declare.

The parent calls `load` and `capture` for each snapshot, and the worker calls `restore`. A reusable
DataLoader worker also calls `undo_functions`. An adapter must not import a library that the program
has not imported, so `load` imports each file only once its library is in `sys.modules`.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .._compat import imports
from .._errors import NotCarriedWarning
from .._inspect.names import load_global
from .._inspect.ownership import package_of
from .registry import WARM_UPS, CapturedSettings, built_in, is_imported

# The packages that adapters depend on. Our PyInstaller hook keeps an adapter's `import` statements
# from adding them to a bundle.
LIBRARIES = frozenset(
    {"sys", "ctypes", "logging", "sqlite3", "numpy", "pandas", "torch", "h5py", "lmdb", "wrapt"}
    | {"IPython", "absl", "coverage", "lxml", "PIL", "cv2", "pyarrow", "rasterio", "safetensors"}
    | {"soundfile", "zmq", "duckdb", "numba"}
)
_WITH_READERS = (
    *("soundfile", "rasterio", "pyarrow", "safetensors", "cv2", "PIL.ImageFont", "zmq"),
)
_DATA_STORES = ("h5py", "lmdb", "duckdb", "sqlalchemy")


def load() -> None:
    """Load the adapters of the imported libraries. Settings are restored in this order."""
    # ruff: noqa: F401, I001
    from . import stdlib_settings, stdlib_objects, threading, multiprocessing

    if is_imported("ctypes"):
        from . import ctypes
    if is_imported("logging"):
        from . import logging
    if is_imported("numpy"):
        from . import numpy
    if is_imported("torch"):
        from . import torch
    if is_imported("numba"):
        from . import numba
    if any(map(is_imported, _DATA_STORES)):
        from . import data_stores

        data_stores.register_types()
    if any(map(is_imported, _WITH_READERS)):
        from . import readers

        readers.register_types()
    if is_imported("IPython"):
        from .._notebook import adapter
    from . import other_libraries

    other_libraries.register_wrapt()
    if is_imported("sqlite3"):
        from . import sqlite


def add_user_readers(readers: Mapping[type, tuple[Any, Any]]) -> None:
    """Register what `register_reader` has been told, here or in this worker's parent."""
    if readers:
        from .._pickling import reopening

        for cls, functions in readers.items():
            reopening.register_for_user(cls, *functions)


def warmed_up() -> list[str]:
    """Return the libraries whose slow set-up this process has done."""
    load()
    return [library for library, (is_done, _) in WARM_UPS.items() if is_done()]


def warm_up(libraries: list[str]) -> None:
    """Do the set-up of those of the parent's `warmed_up` libraries that are imported here."""
    for library in filter(is_imported, libraries):
        load()
        with contextlib.suppress(Exception):  # The program meets that error if it uses the library.
            WARM_UPS[library][1]()


def imported_libraries() -> set[str]:
    """Return the imported third-party libraries whose settings an adapter carries."""
    load()
    libraries = (adapter.library for adapter in built_in if package_of(adapter.library))
    return set(filter(is_imported, libraries))


def capture(user_adapters: Mapping[str, tuple[Any, Any]]) -> list[CapturedSettings]:
    """Read the imported libraries' settings. `user_adapters` come from `register_adapter`."""
    captured = []
    for adapter in built_in:
        if not is_imported(adapter.library):
            continue
        try:
            state = adapter.capture()
        except Exception as error:
            _warn(adapter.library, "Reading", error)
            continue
        if type(state) is not list or state:  # An empty list means that there is nothing to do.
            name = (adapter.restore.__module__, adapter.restore.__qualname__)
            captured.append(CapturedSettings(adapter.library, name, state))
    for library, (read, write) in user_adapters.items():
        if library in sys.modules:
            captured.append(CapturedSettings(library, write, read()))
    return captured


def restore(captured: list[CapturedSettings]) -> None:
    """Restore each library's settings now, or as soon as this worker imports the library."""
    for settings in captured:
        imports.when_imported(settings.library, functools.partial(_restore, settings))


def _restore(settings: CapturedSettings) -> None:
    if callable(settings.restore):  # An error in the user's own adapter is not caught.
        settings.restore(settings.state)
        return
    try:
        load_global(*settings.restore)(settings.state)
    except Exception as error:
        _warn(settings.library, "Restoring", error)


def _warn(library: str, action: str, error: Exception) -> None:
    from .._pickling.placeholder import error_summary

    cause = f"{action} them raised {error_summary(error)}"
    message = (
        f"The settings of {library} did not reach a worker.\n  {cause}\n"
        "  If workers need them, make them in a function given to spawnsafe.register_setup."
    )
    warnings.warn(message, NotCarriedWarning, stacklevel=1)


def undo_functions() -> list[Callable[[], object]]:
    """Return functions by which a reusable worker later returns to the present settings."""
    present = (adapter for adapter in built_in if is_imported(adapter.library))
    return [
        a.make_undo() if a.make_undo else functools.partial(a.restore, a.capture()) for a in present
    ]
