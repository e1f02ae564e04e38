"""What the parent writes down a new worker's pipe."""

from __future__ import annotations

import errno
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._cpython import mp
from .._pickling import horizon
from .._pickling.cargo import Handle
from .._pickling.parcel import Label
from .._pickling.recipes import Call
from .._snapshot import choices
from .._snapshot.descriptors import is_open
from . import bootstrap, groups


class Surroundings(NamedTuple):
    """The state of the parent that lies outside Python's objects, or is needed to import any."""

    environment: dict[str, str]
    folder: str | None
    path: list[str]
    argv: list[str]
    dll_folders: list[str]

    @classmethod
    def current(cls) -> Surroundings:
        try:
            folder = sys.modules[os.name].getcwd()  # Tests like to mock the one in os.
        except FileNotFoundError:
            folder = None
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return cls(dict(os.environ), folder, path, list(map(str, sys.argv)), choices.dll_folders[:])

    def apply(self) -> None:
        """Make this process's the same."""
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update({k: v for k, v in self.environment.items() if os.environ.get(k) != v})
        if "PYTHONHASHSEED" not in self.environment:
            os.putenv("PYTHONHASHSEED", bootstrap.hash_seed)
        if self.folder is not None:
            os.chdir(self.folder)
        sys.path[:] = self.path
        sys.argv[:] = self.argv
        for folder in self.dll_folders:
            if sys.platform == "win32" and os.path.isdir(folder):
                os.add_dll_directory(folder)


class Orders(NamedTuple):
    """All that a worker is told. Handles are given by their index in the list that it gets."""

    package: str
    surroundings: Surroundings
    preparation: dict[str, Any]
    parcels: list[tuple[Label, list[int]]]  # The snapshot, then perhaps this worker's own part.
    trackers: dict[str, int]
    streams: dict[int, int]  # For a descriptor from 0 to 2, the handle to put there.
    numbered: dict[int, int]  # The same, for those that the program knows by their numbers.
    signal_mask: set[int]
    parent: int


class Start:
    """Gathers what one worker needs. Making it raises if the process cannot be carried."""

    def __init__(self, process: Any) -> None:
        self.package = mp.package_of(process)
        mp.flush_streams()
        self._preparation = mp.preparation(self.package)
        self.group, self._own = groups.prepare(process)
        self.preface = self.group.snapshot.preface
        self.surroundings = Surroundings.current()
        self.handles: list[Handle] = []
        parcels = [self.group.snapshot.parcel, *([self._own] if self._own else [])]
        self._parcels = [(p.label, [self._add(handle) for handle in p.handles]) for p in parcels]
        trackers = mp.tracker_descriptors(self.package)
        self._trackers = {name: self._add(Handle("fd", fd)) for name, fd in trackers.items()}
        self.pins = [pin for parcel in parcels for pin in parcel.pins]
        self._mask = _signal_mask()
        if self.pins:
            mp.unlink_locks_after_children(self.package)
        horizon.note_start(self.preface.names, self.group.snapshot.classes)

    def _add(self, handle: Handle) -> int:
        if handle.kind == "fd" and handle in self.handles:
            return self.handles.index(handle)
        self.handles.append(handle)
        return len(self.handles) - 1

    def orders(self, streams: tuple[int, ...] = ()) -> Orders:
        """Return the orders. `streams` are the standard ones that the worker does not inherit."""
        passed = {n: self._add(Handle("fd", n)) for n in streams if is_open(n)}
        given = (self.surroundings, self._preparation, self._parcels, self._trackers, passed)
        numbered = {n: self._add(Handle("fd", n)) for n in self.group.snapshot.numbered}
        return Orders(self.package, *given, numbered, self._mask, os.getpid())


def handled_signals() -> set[int]:
    """Return the signals to hold back until a worker has its handlers, as it would after a fork."""
    return {int(number) for number in signal.valid_signals() if callable(signal.getsignal(number))}


def _signal_mask() -> set[int]:
    if sys.platform == "win32":
        return set()
    return set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))


def for_spawn_main(
    installation: bootstrap.Installation, entry: Callable[..., Any], *args: Any
) -> bytes:
    """Return the two pickles that stock `spawn_main` reads; it runs `entry(*args)._bootstrap`."""
    return pickle.dumps({"spawnsafe": installation}) + pickle.dumps(Call(entry, *args))


def send(descriptor: int, message: bytes) -> None:
    """Write to a worker's pipe. If the worker has died, its exit code will say so."""
    view = memoryview(message)
    try:
        while view:
            view = view[os.write(descriptor, view[: 1 << 24]) :]
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports the latter.
            raise
