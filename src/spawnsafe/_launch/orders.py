"""What the parent writes down a new worker's pipe."""

from __future__ import annotations

import errno
import itertools
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._cpython import mp
from .._pickling import horizon
from .._pickling.cargo import Handle
from .._pickling.parcel import Label, Parcel
from .._pickling.recipes import Call
from .._snapshot import capture, choices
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


class Shipment(NamedTuple):
    """A parcel's label, and the places of its handles among all that the worker gets."""

    label: Label
    places: list[int]


class Orders(NamedTuple):
    """All that a worker is told. Handles are given by their index in the list that it gets."""

    package: str
    surroundings: Surroundings
    preparation: dict[str, Any]
    snapshot: Shipment
    own: Shipment | None  # Where the snapshot was taken for another worker: what differs.
    pool_queues: Shipment | None  # By which a pool's worker can report that it did not load.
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
        self._queues = None
        if groups.kind_of(process) == groups.POOL:
            self._queues = capture.pack(mp.call_of(process)[1][: groups.INITIALIZER])
        self.preface = self.group.snapshot.preface
        self.surroundings = Surroundings.current()
        self._trackers = mp.tracker_descriptors(self.package)
        self.pins = [*self.group.snapshot.parcel.pins, *(self._own.pins if self._own else ())]
        if self.pins:
            mp.unlink_locks_after_children(self.package)
        horizon.note_start(self.preface.names, self.group.snapshot.classes)

    def orders(self, streams: tuple[int, ...] = ()) -> tuple[Orders, list[Handle]]:
        """Return the orders, and the handles to pass.

        `streams` are the standard ones that the worker will not simply inherit.
        """
        handles: list[Handle] = []
        descriptors: dict[int, int] = {}

        def add(handle: Handle) -> int:
            place = len(handles)
            if handle.kind == "fd":
                place = descriptors.setdefault(handle.value, place)
            if place == len(handles):
                handles.append(handle)
            return place

        def ship(parcel: Parcel) -> Shipment:
            return Shipment(parcel.label, [add(handle) for handle in parcel.handles])

        passed = dict(zip(filter(is_open, streams), itertools.count()))
        handles += (Handle("fd", number) for number in passed)
        orders = Orders(
            self.package,
            self.surroundings,
            self._preparation,
            ship(self.group.snapshot.parcel),
            ship(self._own) if self._own else None,
            ship(self._queues) if self._queues else None,
            {name: add(Handle("fd", number)) for name, number in self._trackers.items()},
            passed,
            {number: add(Handle("fd", number)) for number in self.group.snapshot.numbered},
            _signal_mask(),
            os.getpid(),
        )
        return orders, handles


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
