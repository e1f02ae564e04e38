"""Recognises the workers of one pool or DataLoader, so that one snapshot serves them all."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from .._cpython import mp
from .._libraries.places import SCALARS
from .._pickling.parcel import Parcel
from .._snapshot import capture, choices

POOL, EXECUTOR, LOADER = "pool", "executor", "loader"
_TARGETS = {
    ("multiprocessing.pool", "worker"): POOL,
    ("multiprocess.pool", "worker"): POOL,
    ("torch.multiprocessing.pool", "clean_worker"): POOL,
    ("concurrent.futures.process", "_process_worker"): EXECUTOR,
    ("torch.utils.data._utils.worker", "_worker_loop"): LOADER,
    ("torchdata.stateful_dataloader.worker", "_worker_loop"): LOADER,
}
INITIALIZER = 2  # Its place among the arguments of a pool's or executor's worker.
_LOADER_LABELS = {1: "dataset", 6: "collate_fn", 9: "worker_init_fn"}
_LOADER_QUEUES = (2, 3)  # The worker's own, and the one that all share.


class Group:
    """A snapshot, with the arguments that it was taken for. The workers' `Popen`s keep it alive."""

    def __init__(self, snapshot: capture.Snapshot, arguments: tuple[Any, ...]) -> None:
        self.snapshot = snapshot
        self.arguments = arguments
        self.thread = threading.get_ident()


_groups: weakref.WeakValueDictionary[int, Group] = weakref.WeakValueDictionary()


def kind_of(process: object) -> str | None:
    """Return whose worker a process is, or None for a bare one."""
    target = mp.call_of(process)[0]
    return _TARGETS.get((getattr(target, "__module__", ""), getattr(target, "__name__", "")))


def direct_parts(process: object) -> list[tuple[str, object]]:
    """Return a process's target and arguments, under the names by which the user knows them."""
    target, arguments, keywords = mp.call_of(process)
    kind = kind_of(process)
    if kind == LOADER:
        return [(label, arguments[place]) for place, label in _LOADER_LABELS.items()]
    if kind is not None:
        initializer, given = arguments[INITIALIZER : INITIALIZER + 2]
        listed = given if isinstance(given, (tuple, list)) else ()
        return [
            ("initializer", initializer),
            *((f"initargs[{n}]", a) for n, a in enumerate(listed)),
        ]
    parts = [("target", target), *((f"args[{n}]", value) for n, value in enumerate(arguments))]
    return [*parts, *((f"kwargs[{name!r}]", value) for name, value in keywords.items())]


def prepare(process: object) -> tuple[Group, Parcel | None]:
    """Return the snapshot for a process and, if that was another's, what differs for this one."""
    kind, arguments = kind_of(process), mp.call_of(process)[1]
    key = None if kind is None else id(arguments[_LOADER_QUEUES[1] if kind == LOADER else 0])
    group = None if key is None else _groups.get(key)
    # A pool replaces workers from another thread, and fork gives those the state of that moment.
    if group is not None and group.thread == threading.get_ident():
        own = _own_arguments(kind, group.arguments, arguments)
        if own is not None:
            return group, capture.pack((mp.identity_of(process), own))
    choices.run_fork_hooks("before")
    try:
        parts = direct_parts(process)
        snapshot = capture.capture(process, parts, pooled=kind is not None, closed=kind == LOADER)
    finally:
        choices.run_fork_hooks("after_in_parent")
    group = Group(snapshot, arguments if kind else ())
    if key is not None and snapshot.shareable and _starts_with_the_rest(kind, arguments):
        _groups[key] = group
    return group, None


def _starts_with_the_rest(kind: str | None, arguments: tuple[Any, ...]) -> bool:
    if kind == EXECUTOR:  # With max_tasks_per_child, it starts workers as it needs them.
        return len(arguments) < 5 or arguments[4] is None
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
        if id(type(value)) not in SCALARS and (kind, place) != (LOADER, _LOADER_QUEUES[0]):
            return None
    return own
