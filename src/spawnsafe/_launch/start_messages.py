"""The start message: all that the parent tells a worker, apart from the snapshot itself.

Descriptors and Windows handles travel beside the message, in one list. Their numbers may change on
the way, so the message refers to each by its index in that list. `starting.Start` builds the
message, and `worker.Worker` acts on it. A *payload* is a pickle with its buffers and handles.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import _adapters
from .._compat import c_environment
from .._compat.records import NamedTuple
from .._libraries.import_replay import Import, set_environment
from .._snapshot import worker_options
from .._transport.payload_reader import PayloadHeader
from . import bootstrap


class ProcessEnvironment(NamedTuple):
    """The state of the parent that a worker needs before it can import anything."""

    environment: dict[str, str]
    folder: str | None  # None if the current folder has been deleted.
    path: list[str]
    argv: list[str]
    dll_folders: list[str]
    hidden_variables: c_environment.Changes  # What `os.putenv` and C code have done.

    @classmethod
    def current(cls) -> ProcessEnvironment:
        try:
            folder = sys.modules[os.name].getcwd()  # The program may have mocked `os.getcwd`.
        except FileNotFoundError:
            folder = None
        path = [entry for entry in sys.path if isinstance(entry, str)]
        argv = list(map(str, sys.argv))
        hidden = _without_ours(c_environment.hidden_changes())
        return cls(dict(os.environ), folder, path, argv, worker_options.dll_folders[:], hidden)

    def apply(self) -> None:
        set_environment(self.environment)
        # A fork server or reusable worker may have hidden changes that the parent has not.
        outdated = _without_ours(c_environment.known_changes())
        c_environment.apply({k: self.environment.get(k) for k in outdated} | self.hidden_variables)
        if "PYTHONHASHSEED" not in self.environment:
            os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
        if self.folder is not None:
            os.chdir(self.folder)
        sys.path[:] = self.path
        # Since this process last looked, a folder may have been made, or "." may mean another.
        for entry, finder in sys.path_importer_cache.copy().items():
            if finder is None or not os.path.isabs(entry):
                sys.path_importer_cache.pop(entry, None)
        sys.argv[:] = self.argv
        for folder in self.dll_folders:
            if sys.platform == "win32" and os.path.isdir(folder):
                os.add_dll_directory(folder)


def _without_ours(changes: c_environment.Changes) -> c_environment.Changes:
    """Leave out the variables of `spawnsafe run`, which each process sets for itself."""
    ours = {bootstrap.METHOD_VARIABLE, bootstrap.SEED_VARIABLE, bootstrap.TASK_VARIABLE}
    ours.add("PYTHONHASHSEED")
    if changes.get("PYTHONPATH") == bootstrap.search_path_with_startup(os.getenv("PYTHONPATH")):
        ours.add("PYTHONPATH")
    return {name: value for name, value in changes.items() if name not in ours}


class ImportsAhead(NamedTuple):
    """What a fork server or prestarted worker imports, before it has a snapshot."""

    process_environment: ProcessEnvironment
    imports: list[Import]
    warmed_up: list[str]  # From `_adapters.warmed_up`.

    @classmethod
    def of(cls, imports: list[Import]) -> ImportsAhead:
        return cls(ProcessEnvironment.current(), imports, _adapters.warmed_up())


class PayloadRef(NamedTuple):
    header: PayloadHeader
    handle_indexes: list[int]


class Differences(NamedTuple):
    """How a worker's `Process` differs from the one for which a shared snapshot was taken."""

    attributes: dict[str, Any]
    arguments: dict[int, Any]  # By position.


class Numbering(NamedTuple):
    """The numbers that a worker's descriptors are to have. See `posix_numbering`."""

    passed: dict[int, int]  # By the parent's number, the index of the handle to put there.
    inheritable: set[int]  # The keys of `passed` that `exec` does not close.
    reserved: list[int]  # The parent's other numbers.


class StartMessage(NamedTuple):
    package: str  # "multiprocessing" or "multiprocess".
    worker_type: str | None  # POOL, EXECUTOR or LOADER of `pools`, or None for a bare `Process`.
    process_environment: ProcessEnvironment
    preparation: dict[str, Any]  # For `mp.prepare`.
    snapshot: PayloadRef
    differences: PayloadRef | Differences | None  # Plain data goes inline, without a payload.
    failure_reporter: PayloadRef | None  # See `worker.failure_reporter_for`.
    trackers: dict[str, int]  # By package, the handle of its resource tracker.
    streams: dict[int, int]  # For a descriptor from 0 to 2, the handle to put there.
    notebook_streams: list[int]  # The keys of `streams` that lead to a notebook's cell.
    numbering: Numbering
    signal_mask: set[int]
    parent_pid: int
    parent_pipe: int | None  # The handle of the pipe for `parent_watch`, on POSIX.
