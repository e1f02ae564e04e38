"""Gathers a worker's orders in the parent, and writes them down its pipe."""

from __future__ import annotations

import contextlib
import errno
import functools
import gc
import io
import itertools
import os
import pickle
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat import interpreter, mp, pools
from .._compat.layout import SCALARS
from .._compat.pools import (
    EXECUTOR,
    LOADER,
    LOADER_INDEXES,
    shared_queue,
    target_and_arguments,
    worker_type_of,
)
from .._inspect import graph
from .._messages import peers
from .._pickling.recipes import Call, Handle
from .._snapshot import capture, worker_options
from .._snapshot.descriptors import is_open
from .._transport.payloads import Payload
from . import bootstrap, process_resources, worker
from .start_messages import Differences, PayloadRef, ProcessEnvironment, StartMessage

# SECTION: Lets one snapshot serve all the workers of a pool or DataLoader.


class SharedSnapshot:
    """A snapshot, with the arguments that it was taken for. The workers' `Popen`s keep it alive."""

    def __init__(self, snapshot: capture.Snapshot, arguments: tuple[Any, ...]) -> None:
        self.snapshot = snapshot
        self.arguments = arguments
        self.thread = threading.get_ident()
        self.queues: Payload | None = None  # For a worker that cannot load the snapshot.
        self.turns: Any = None  # In which new interpreters come up.
        self.nursery: Any = None  # The process that has loaded it, and forks the workers.

    @functools.cached_property
    def startup_key(self) -> object:
        """What an older process must share with the parent, to stand in for a new one."""
        return process_resources.startup_key()


_groups: weakref.WeakValueDictionary[int, SharedSnapshot] = _state.own(
    weakref.WeakValueDictionary()
)


def snapshot_for(process: object) -> tuple[SharedSnapshot, Payload | Differences | None]:
    """Return the snapshot for a process and, if that was another's, what differs for this one."""
    kind, arguments = worker_type_of(process), mp.call_of(process)[1]
    key = None if kind is None else id(shared_queue(process))
    group = None if key is None else _groups.get(key)
    # A pool replaces workers from another thread, and fork gives those the state of that moment.
    if group is not None and group.thread == threading.get_ident():
        own = _own_arguments(kind, group.arguments, arguments)
        if own is not None:
            differences = (mp.identity_of(process), own)
            return group, differences if graph.is_plain(differences) else capture.pack(differences)
    worker_options.run_fork_hooks("before")
    try:
        parts = target_and_arguments(process)
        snapshot = capture.capture(process, parts, pooled=kind is not None, closed=kind == LOADER)
    finally:
        worker_options.run_fork_hooks("after_in_parent")
    group = SharedSnapshot(snapshot, arguments if kind else ())
    if kind is not None:
        group.queues = capture.pack(worker.way_to_report(process))
    if key is not None and snapshot.shareable and _starts_with_the_rest(kind, arguments):
        _groups[key] = group
    return group, None


def _starts_with_the_rest(kind: str | None, arguments: tuple[Any, ...]) -> bool:
    if kind == EXECUTOR:  # With max_tasks_per_child, it starts workers as it needs them.
        return type(arguments[-1]) is not int
    return not mp.is_pool_supervisor(threading.current_thread())


def _own_arguments(
    kind: str | None, first: tuple[Any, ...], arguments: tuple[Any, ...]
) -> dict[int, object] | None:
    """Return by place the arguments that differ, or None if they need a snapshot of their own."""
    own = {
        at: new
        for at, (old, new) in enumerate(zip(first, arguments, strict=True))
        if new is not old
    }
    for place, value in own.items():
        if id(type(value)) not in SCALARS and (kind, place) != (LOADER, LOADER_INDEXES):
            return None
    return own


_umask_lock = _state.Lock()


class Start:
    """Gathers what one worker needs. Making it raises if the process cannot be carried."""

    def __init__(self, process: Any) -> None:
        self.package = mp.package_of(process)
        self.kind = pools.worker_type_of(process)
        self.lifeline: int | None = None  # The end of a pipe by which it follows its parent.
        self.relayed = _relayed()
        mp.flush_streams()
        self._preparation = mp.preparation(self.package)
        self.group, self._own = snapshot_for(process)
        self.is_first = self._own is None  # Of the workers that share its snapshot.
        self.header = self.group.snapshot.header
        self.process_environment = ProcessEnvironment.current()
        self._trackers = mp.tracker_descriptors(self.package)
        self.keep_alive = [
            *self.group.snapshot.payload.keep_alive,
            *getattr(self._own, "keep_alive", ()),
        ]
        if self.keep_alive:
            mp.unlink_locks_after_children(self.package)
        peers.note_start(self.header.names, self.group.snapshot.classes)

    def start_message(self, streams: tuple[int, ...] = ()) -> tuple[StartMessage, list[Handle]]:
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

        def ship(payload: Payload) -> PayloadRef:
            return PayloadRef(payload.label, [add(handle) for handle in payload.handles])

        sources = {**{number: number for number in filter(is_open, streams)}, **self.relayed}
        passed = dict(zip(sources, itertools.count()))
        handles += (Handle("fd", source) for source in sources.values())
        start_message = StartMessage(
            self.package,
            self.kind,
            self.process_environment,
            self._preparation,
            ship(self.group.snapshot.payload),
            ship(self._own) if isinstance(self._own, Payload) else self._own,
            ship(self.group.queues) if self.group.queues else None,
            {name: add(Handle("fd", number)) for name, number in self._trackers.items()},
            passed,
            list(self.relayed),
            {number: add(Handle("fd", number)) for number in self.group.snapshot.numbered},
            _signal_mask(),
            os.getpid(),
            None if self.lifeline is None else add(Handle("fd", self.lifeline)),
        )
        return start_message, handles


def _relayed() -> dict[int, int]:
    if "ipykernel" not in sys.modules:
        return {}
    from .._notebook import output

    return output.worker_output_pipes()


def handled_signals() -> set[int]:
    """Return the signals to hold back until a worker has its handlers, as it would after a fork."""
    return {
        number for number, handler in interpreter.signal_handlers().items() if callable(handler)
    }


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
