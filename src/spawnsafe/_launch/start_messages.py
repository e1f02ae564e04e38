from __future__ import annotations

import os
import sys
from typing import Any

from .._compat.records import NamedTuple
from .._libraries.import_replay import set_environment
from .._snapshot import worker_options
from .._transport.payload_reader import PayloadHeader
from . import bootstrap

# SECTION: What a new worker is told.


# Between two workers of one snapshot: attributes of the process, and arguments by their places.
Differences = tuple[dict[str, Any], dict[int, Any]]


class ProcessEnvironment(NamedTuple):
    """The state of the parent that lies outside Python's objects, or is needed to import any."""

    environment: dict[str, str]
    folder: str | None
    path: list[str]
    argv: list[str]
    dll_folders: list[str]

    @classmethod
    def current(cls) -> ProcessEnvironment:
        try:
            folder = sys.modules[os.name].getcwd()  # Tests like to mock the one in os.
        except FileNotFoundError:
            folder = None
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return cls(
            dict(os.environ), folder, path, list(map(str, sys.argv)), worker_options.dll_folders[:]
        )

    def apply(self) -> None:
        """Make this process's the same."""
        set_environment(self.environment)
        if "PYTHONHASHSEED" not in self.environment:
            os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
        if self.folder is not None:
            os.chdir(self.folder)
        sys.path[:] = self.path
        sys.argv[:] = self.argv
        for folder in self.dll_folders:
            if sys.platform == "win32" and os.path.isdir(folder):
                os.add_dll_directory(folder)


class PayloadRef(NamedTuple):
    """A parcel's label, and the places of its handles among all that the worker gets."""

    label: PayloadHeader
    places: list[int]


class StartMessage(NamedTuple):
    """All that a worker is told. Handles are given by their index in the list that it gets."""

    package: str
    kind: str | None
    process_environment: ProcessEnvironment
    preparation: dict[str, Any]
    snapshot: PayloadRef
    own: PayloadRef | Differences | None  # Where the snapshot was taken for another worker.
    reporter: (
        PayloadRef | None
    )  # By which a pool's or loader's worker reports that it did not load.
    trackers: dict[str, int]
    streams: dict[int, int]  # For a descriptor from 0 to 2, the handle to put there.
    relayed: list[int]  # Those of them that lead to a notebook's cell.
    numbered: dict[int, int]  # As `streams`, for those that the program knows by their numbers.
    signal_mask: set[int]
    parent: int
    lifeline: int | None  # For a worker that is to end with its parent, on POSIX.
