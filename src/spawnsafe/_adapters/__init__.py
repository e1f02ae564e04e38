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
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .. import _state
from .._compat import imports
from .._errors import NotCarriedWarning
from .._inspect.names import load_global
from .._inspect.ownership import package_of
from .registry import WARM_UPS, Adapter, CapturedSettings, built_in, is_imported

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

_failed_loads: dict[str, Exception] = _state.container({})  # By library. `capture` warns of them.


def load() -> None:
    """Load the adapters of the imported libraries. Settings are restored in this order."""
    # ruff: noqa: F401, I001
    from . import stdlib_settings, stdlib_objects, threading, multiprocessing

    if attempt := _attempt_for("ctypes"):
        with attempt:
            from . import ctypes
    if attempt := _attempt_for("logging"):
        with attempt:
            from . import logging
    if attempt := _attempt_for("numpy"):
        with attempt:
            from . import numpy
    if attempt := _attempt_for("torch"):
        with attempt:
            from . import torch
    if attempt := _attempt_for("numba"):
        with attempt:
            from . import numba
    if attempt := _attempt_for(*_DATA_STORES):
        with attempt:
            from . import data_stores

            data_stores.register_types()
    if attempt := _attempt_for(*_WITH_READERS):
        with attempt:
            from . import readers

            readers.register_types()
    if attempt := _attempt_for("IPython"):
        with attempt:
            from .._notebook import adapter
    from . import other_libraries

    if attempt := _attempt_for("wrapt"):
        with attempt:
            other_libraries.register_wrapt()
    if attempt := _attempt_for("sqlite3"):
        with attempt:
            from . import sqlite


def _attempt_for(*libraries: str) -> contextlib.AbstractContextManager[None] | None:
    """Return the context in which to load these libraries' adapter, or None if it is not due."""
    library = next(filter(is_imported, libraries), None)
    return None if library is None or library in _failed_loads else _noting_failure(library)


@contextlib.contextmanager
def _noting_failure(library: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _failed_loads[library] = error.with_traceback(None)


def add_user_readers(readers: Mapping[type, tuple[Any, Any]]) -> None:
    """Register what `register_reader` has been told, here or in this worker's parent."""
    if readers:
        from .._pickling import reopening

        for cls, functions in readers.items():
            reopening.register_for_user(cls, *functions)


def warmed_up() -> list[str]:
    """Return the libraries whose slow set-up this process has done."""
    load()
    done = []
    for library, (is_done, _) in WARM_UPS.items():
        with contextlib.suppress(Exception):  # A worker then does the set-up when it needs to.
            done += [library] if is_done() else []
    return done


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
    for library, error in _failed_loads.items():
        _warn(library, "Loading their adapter", error)
    ours = [
        (
            adapter.library,
            adapter.capture,
            (adapter.restore.__module__, adapter.restore.__qualname__),
        )
        for adapter in built_in
        if is_imported(adapter.library)
    ]
    users = [(library, *pair) for library, pair in user_adapters.items() if library in sys.modules]
    captured = []
    for library, read, write in (*ours, *users):
        try:
            state = read()
        except (Exception, SystemExit) as error:
            _warn(library, "Reading them", error)
            continue
        if callable(write) or type(state) is not list or state:  # For ours, [] is "nothing to do".
            captured.append(CapturedSettings(library, write, state))
    return captured


def restore(captured: list[CapturedSettings]) -> None:
    """Restore each library's settings now, or as soon as this worker imports the library."""
    for settings in captured:
        imports.when_imported(settings.library, functools.partial(_restore, settings))


def _restore(settings: CapturedSettings) -> None:
    try:
        restore = settings.restore
        (restore if callable(restore) else load_global(*restore))(settings.state)
    except (Exception, SystemExit) as error:
        _warn(settings.library, "Restoring them", error)


def _warn(library: str, action: str, error: BaseException) -> None:
    from .._pickling.placeholder import error_summary

    if isinstance(error, NotCarriedWarning):  # The adapter's own, under the filter "error".
        raise error
    cause = f"{action} raised {error_summary(error)}"
    message = (
        f"The settings of {library} did not reach a worker.\n  {cause}\n"
        "  If workers need them, make them in a function given to spawnsafe.register_setup."
    )
    warnings.warn(message, NotCarriedWarning, stacklevel=1)


def undo_functions() -> list[Callable[[], object]]:
    """Return functions by which a reusable worker later returns to the present settings."""
    return [_undo_function(adapter) for adapter in built_in if is_imported(adapter.library)]


def _undo_function(adapter: Adapter) -> Callable[[], object]:
    try:
        if adapter.make_undo is not None:
            return adapter.make_undo()
        return functools.partial(adapter.restore, adapter.capture())
    except Exception:  # The function raises too, so that the worker exits instead of being reset.
        return functools.partial(sys.exit, 0)
