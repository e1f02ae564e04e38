"""Repeats the parent's imports in a worker, each in the environment that it had there."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec

from .. import _state
from .._compat.records import NamedTuple


class Import(NamedTuple):
    """One import of a library. The fields that were not seen are None."""

    name: str
    brought: list[str]  # The modules that were new when it ended.
    file: str | None = None
    environment: dict[str, str] | None = None
    search_path: list[str] | None = None

    @classmethod
    def now(cls, spec: ModuleSpec, previous: Import | None) -> Import:
        """Describe an import that is beginning. It shares what it can with the previous one."""
        seen = (dict(os.environ), [entry for entry in sys.path if type(entry) is str])
        if previous is not None and seen == (previous.environment, previous.search_path):
            seen = previous[3:]  # type: ignore[assignment]
        return cls(spec.name, [], spec.origin if spec.has_location else None, *seen)


inherited: list[Import] = _state.own(
    []
)  # Those that this worker was told to repeat, for its own workers.
postponed: list[Callable[[], object]] = _state.own(
    []
)  # It makes the imports that have been left for later.


def import_postponed() -> bool:
    """Make those now, and say whether there were any."""
    if not postponed:
        return False
    postponed.pop()()
    return True


def replay_imports(imports: Iterable[Import]) -> Iterator[Exception]:
    """Import the modules that are missing here, and yield the errors."""
    environment, search_path = dict(os.environ), sys.path[:]
    # People set these just before they start workers, to keep each one to one core.
    thread_limits = {k: v for k, v in environment.items() if k.endswith("_NUM_THREADS")}
    try:
        for one in imports:
            names = [name for name in (one.name, *one.brought) if name not in sys.modules]
            if names:
                set_environment({**(one.environment or environment), **thread_limits})
                sys.path[:] = one.search_path or search_path
            for name in names:
                try:
                    if name not in sys.modules:
                        _import(name, one.file if name == one.name else None)
                except Exception as error:
                    yield error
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
        with contextlib.ExitStack() as stack:
            sys.modules[name] = util.module_from_spec(spec)
            stack.callback(sys.modules.pop, name)
            spec.loader.exec_module(sys.modules[name])
            stack.pop_all()
