"""Adapters: what is particular to one library. `registry` shows what an adapter can declare.

The parent calls `load` and `capture` for each snapshot, and the worker calls `restore`. A reusable
DataLoader worker also calls `undo_functions`. An adapter must not import a library that the program
has not imported, so `load` imports each file only once its library is in `sys.modules`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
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

# The libraries with a file beside this one, in the order in which their settings are restored.
_FIRST = ("ctypes", "logging", "numpy", "torch", "numba")

_failed_loads: dict[str, Exception] = _state.container({})  # By library. `capture` warns of them.


def load() -> None:
    """Load the adapters of the imported libraries. Settings are restored in this order."""
    # ruff: noqa: F401, I001
    from . import stdlib_settings, stdlib_objects, threading, multiprocessing

    for library in filter(sys.modules.__contains__, _files()):
        if library not in _failed_loads and is_imported(library):
            try:
                importlib.import_module(_files()[library])
            except Exception as error:
                _failed_loads[library] = error.with_traceback(None)


def _never_called() -> None:
    from . import for_bundlers


def packages() -> set[str]:
    """Return the packages that have an adapter."""
    return set(_files())


@functools.cache
def _files() -> dict[str, str]:
    """Return by library the module of its adapter."""
    from . import catalogue

    try:
        names = [name.partition(".")[0] for name in os.listdir(catalogue.__path__[0])]
    except OSError:  # We are in a bundle. `pkgutil` would take longer than the rest of this.
        import pkgutil

        names = [module.name for module in pkgutil.iter_modules(catalogue.__path__)]
    files = {name: f"{__name__}.{name}" for name in _FIRST}
    files.update((name, f"{catalogue.__name__}.{name}") for name in sorted(names) if name[0] != "_")
    return files | {"IPython": "spawnsafe._notebook.adapter", "sqlite3": f"{__name__}.sqlite"}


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
    adapted = (adapter.library for adapter in built_in if package_of(adapter.library))
    return set(filter(is_imported, adapted))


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
