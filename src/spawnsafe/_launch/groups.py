"""Lets one snapshot serve all the workers of a pool or DataLoader."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from .._cpython import mp
from .._cpython.kinds import (
    EXECUTOR,
    LOADER,
    LOADER_INDEXES,
    direct_parts,
    kind_of,
    shared_queue,
)
from .._cpython.layout import SCALARS
from .._pickling import graph
from .._pickling.parcel import Parcel
from .._snapshot import capture, choices
from . import birthmarks, failed_start
from .orders import Differences


class Group:
    """A snapshot, with the arguments that it was taken for. The workers' `Popen`s keep it alive."""

    def __init__(self, snapshot: capture.Snapshot, arguments: tuple[Any, ...]) -> None:
        self.snapshot = snapshot
        self.arguments = arguments
        self.thread = threading.get_ident()
        self.queues: Parcel | None = None  # For a worker that cannot load the snapshot.
        self.turns: Any = None  # In which new interpreters come up.
        self.nursery: Any = None  # The process that has loaded it, and forks the workers.

    @functools.cached_property
    def birthmarks(self) -> object:
        """What an older process must share with the parent, to stand in for a new one."""
        return birthmarks.current()


_groups: weakref.WeakValueDictionary[int, Group] = weakref.WeakValueDictionary()


def prepare(process: object) -> tuple[Group, Parcel | Differences | None]:
    """Return the snapshot for a process and, if that was another's, what differs for this one."""
    kind, arguments = kind_of(process), mp.call_of(process)[1]
    key = None if kind is None else id(shared_queue(process))
    group = None if key is None else _groups.get(key)
    # A pool replaces workers from another thread, and fork gives those the state of that moment.
    if group is not None and group.thread == threading.get_ident():
        own = _own_arguments(kind, group.arguments, arguments)
        if own is not None:
            differences = (mp.identity_of(process), own)
            return group, differences if graph.is_plain(differences) else capture.pack(differences)
    choices.run_fork_hooks("before")
    try:
        parts = direct_parts(process)
        snapshot = capture.capture(process, parts, pooled=kind is not None, closed=kind == LOADER)
    finally:
        choices.run_fork_hooks("after_in_parent")
    group = Group(snapshot, arguments if kind else ())
    if kind is not None:
        group.queues = capture.pack(failed_start.way_to_report(process))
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
