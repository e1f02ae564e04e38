"""Repeats the parent's imports in a worker or fork server, each in its original environment.

The parent's `importing` notes the imports, and `_snapshot.restore` calls `replay_imports`.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator

from .. import _state
from .._compat.records import NamedTuple


class Import(NamedTuple):
    """One import of a library. The last three fields are None if the import was not observed."""

    name: str
    brought: list[str]  # The modules that this import added to `sys.modules`.
    file: str | None = None
    environment: dict[str, str] | None = None
    search_path: list[str] | None = None


# The imports that this worker was told to repeat. Its own workers must repeat them too.
inherited: list[Import] = _state.container([])
# While this worker loads its snapshot, a function that makes the deferred imports right away.
import_late: _state.Value[Callable[[], object] | None] = _state.Value(None)


def replay_imports(imports: Iterable[Import]) -> Iterator[tuple[str, BaseException]]:
    """Import the modules that are missing here, and yield the name and error of each failure."""
    environment, search_path = dict(os.environ), sys.path[:]
    # Thread limits keep their latest values: programs set these variables after their imports, just
    # before they start workers, to keep each worker to one core.
    thread_limits = {k: v for k, v in environment.items() if k.endswith("_NUM_THREADS")}
    try:
        for record in imports:
            names = [name for name in (record.name, *record.brought) if name not in sys.modules]
            if names:
                set_environment({**(record.environment or environment), **thread_limits})
                sys.path[:] = record.search_path or search_path
            for name in names:
                try:
                    if name not in sys.modules:
                        _import(name, record.file if name == record.name else None)
                except (Exception, SystemExit) as error:
                    yield name, error
    finally:
        set_environment(environment)
        sys.path[:] = search_path


def set_environment(wanted: dict[str, str]) -> None:
    """Make `os.environ` equal to a dict."""
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({k: v for k, v in wanted.items() if os.environ.get(k) != v})


def _import(name: str, file: str | None) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if file is None or error.name != name:
            raise
        _import_file(name, file)  # An import hook found it for the parent, as pyximport's does.


def _import_file(name: str, file: str) -> None:
    from importlib import util

    spec = util.spec_from_file_location(name, file)
    if spec is not None and spec.loader is not None:
        sys.modules[name] = util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
