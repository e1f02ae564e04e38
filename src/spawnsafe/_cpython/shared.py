"""The private state of multiprocessing's locks, queues, connections and shared memory."""

from __future__ import annotations

import sys
from typing import Any

from .. import _lifetime
from . import layout, mp

# What a queue makes anew in each process, or needs only in the one that made it.
QUEUE_MACHINERY = frozenset(
    {"pending_work_items", "thread_wakeup", "shutdown_lock"}
    | {"_notempty", "_buffer", "_thread", "_jointhread", "_joincancelled", "_close"}
    | {"_send_bytes", "_recv_bytes", "_poll", "put", "full", "_spawnsafe_guard"}
)


def is_fork_only(semlock: Any) -> bool:
    """Whether a native semaphore has dropped the name by which another process could open it."""
    return sys.platform != "win32" and semlock.name is None


def rebuild_semaphore(cls: Any, handle: int, kind: int, maximum: int, name: str | None) -> object:
    """Open a native semaphore that another process made."""
    return cls._rebuild(handle, kind, maximum, name)


def restart_queue(queue: Any) -> None:
    """Give a queue the state that it has after a fork."""
    if hasattr(queue, "_reset"):
        queue._reset()
    else:
        queue._poll = queue._reader.poll


def connection_state(connection: Any, handle: object) -> list[tuple[str, Any]]:
    """Return a connection's attributes, with another handle."""
    state = {**vars(connection), "_handle": handle}
    return [(name, value) for name, value in state.items() if name != "_send_ov"]


def block_state(block: Any, descriptor: Any) -> list[tuple[str, Any]]:
    """Return the attributes of a `SharedMemory` or a heap's arena, passing its descriptor."""
    state = dict(vars(block))
    for name in ("_fd", "fd"):
        if state.get(name, -1) >= 0:
            state[name] = descriptor(state[name])
    return list(state.items())


def note_heap_descriptor(block: Any) -> None:
    """An arena's descriptor is closed by a finaliser, which stays in the process that made it."""
    if "fd" in vars(block):
        _lifetime.descriptors.append(block.fd)


def disarm_finalizer(finalizer: Any) -> None:
    """Make a copy of the parent's `Finalize` do nothing: its key could be one of this process's."""
    finalizer._key = finalizer._weakref = finalizer._callback = None
    finalizer._args, finalizer._kwargs = (), {}


def shares_heap_memory(value: object) -> Any:
    """Return the heap block behind a `RawValue` or `RawArray`, or None for other ctypes values."""
    descriptor = layout.dict_descriptor(type(value))
    return None if descriptor is None else descriptor.__get__(value).get("_wrapper")


def allow_sending(value: Any) -> None:
    """Let a shared ctypes value go to a process that stock spawn starts."""
    package = mp.package_of(value._wrapper)
    mp.part(package, "reduction").register(
        type(value), mp.part(package, "sharedctypes").reduce_ctype
    )
