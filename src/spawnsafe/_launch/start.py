"""Gathers a worker's orders in the parent, and writes them down its pipe."""

from __future__ import annotations

import contextlib
import errno
import gc
import io
import itertools
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any

from .._cpython import forks, kinds, mp, signals
from .._pickling import horizon
from .._pickling.cargo import Handle
from .._pickling.parcel import Parcel
from .._pickling.recipes import Call
from .._snapshot.descriptors import is_open
from . import bootstrap, groups
from .orders import Orders, Shipment, Surroundings

_umask_lock = forks.Lock()


class Start:
    """Gathers what one worker needs. Making it raises if the process cannot be carried."""

    def __init__(self, process: Any) -> None:
        self.package = mp.package_of(process)
        self.kind = kinds.kind_of(process)
        self.lifeline: int | None = None  # The end of a pipe by which it follows its parent.
        self.relayed = _relayed()
        mp.flush_streams()
        self._preparation = mp.preparation(self.package)
        self.group, self._own = groups.prepare(process)
        self.is_first = self._own is None  # Of the workers that share its snapshot.
        self.preface = self.group.snapshot.preface
        self.surroundings = Surroundings.current()
        self._trackers = mp.tracker_descriptors(self.package)
        self.pins = [*self.group.snapshot.parcel.pins, *getattr(self._own, "pins", ())]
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

        sources = {**{number: number for number in filter(is_open, streams)}, **self.relayed}
        passed = dict(zip(sources, itertools.count()))
        handles += (Handle("fd", source) for source in sources.values())
        orders = Orders(
            self.package,
            self.kind,
            self.surroundings,
            self._preparation,
            ship(self.group.snapshot.parcel),
            ship(self._own) if isinstance(self._own, Parcel) else self._own,
            ship(self.group.queues) if self.group.queues else None,
            {name: add(Handle("fd", number)) for name, number in self._trackers.items()},
            passed,
            list(self.relayed),
            {number: add(Handle("fd", number)) for number in self.group.snapshot.numbered},
            _signal_mask(),
            os.getpid(),
            None if self.lifeline is None else add(Handle("fd", self.lifeline)),
        )
        return orders, handles


def _relayed() -> dict[int, int]:
    if "ipykernel" not in sys.modules:
        return {}
    from . import relay

    return relay.ends()


def handled_signals() -> set[int]:
    """Return the signals to hold back until a worker has its handlers, as it would after a fork."""
    return {number for number, handler in signals.handlers().items() if callable(handler)}


def umask() -> int:
    """Return this process's. Only Linux can tell it without setting it, which other threads see."""
    with contextlib.suppress(OSError, IndexError), io.FileIO("/proc/self/status") as status:
        return int(status.readall().partition(b"Umask:")[2].split()[0], 8)
    with _umask_lock:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


def _signal_mask() -> set[int]:
    if sys.platform == "win32":
        return set()
    return set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))


def for_spawn_main(
    installation: bootstrap.Installation, entry: Callable[..., Any], *args: Any
) -> bytes:
    """Return the two pickles that stock `spawn_main` reads; it runs `entry(*args)._bootstrap`."""
    # Collecting would slow the imports. The worker takes on the parent's setting as it loads.
    preparation = {"collector": Call(gc.disable), "spawnsafe": installation}
    return pickle.dumps(preparation) + pickle.dumps(Call(entry, *args))


def send(descriptor: int, message: bytes) -> None:
    """Write to a worker's pipe. If the worker has died, its exit code will say so."""
    view = memoryview(message)
    try:
        while view:
            view = view[os.write(descriptor, view[: 1 << 24]) :]
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports the latter.
            raise
