"""multiprocessing's own objects, and sockets: all that stays shared with the parent."""

from __future__ import annotations

import os
import signal
import socket
import sys
from types import SimpleNamespace
from typing import Any

from .._compat import mp
from .._inspect import graph, names
from .._pickling import instances
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import (
    REFUSAL_CHECKS,
    Attachments,
    Call,
    Recipe,
    Refusal,
    attempt,
    attempt_step,
    never_carried,
    reducer,
)


def _in_both(*kinds: str) -> list[str]:
    return [f"{package}.{kind}" for package in mp.PACKAGES for kind in kinds]


def _with_state(obj: object, state: list[tuple[str, Any]], *steps: Call) -> Recipe:
    return Recipe(make_empty, (type(obj),), [Call(set_attributes, obj, state), *steps], False)


@reducer("_multiprocessing.SemLock", "_multiprocess.SemLock")
def _reduce_semaphore(semaphore: Any, attachments: Attachments) -> Recipe:
    if mp.is_fork_only(semaphore):
        raise Refusal(
            "It holds a lock from the fork context, which only a forked process can share.",
            "Create it from the same context as the worker (ctx.Lock(), ctx.Queue(), ctx.Value()),"
            " or call spawnsafe.install() before creating it.",
            stops_start=True,
        )
    handle = attachments.handle("handle", semaphore.handle) if sys.platform == "win32" else 0
    parts = (type(semaphore), handle, semaphore.kind, semaphore.maxvalue, semaphore.name)
    return Recipe(attempt, ("a lock", mp.rebuild_semaphore, parts))


REFUSAL_CHECKS["_multiprocessing.SemLock"] = REFUSAL_CHECKS["_multiprocess.SemLock"] = (
    mp.is_fork_only
)


@reducer(*_in_both("synchronize.SemLock", "heap.BufferWrapper"))
def _reduce_pinned(obj: object, attachments: Attachments) -> Recipe:
    attachments.keep_alive.append(
        obj
    )  # When the parent drops it, its name or its memory is given up.
    return Recipe(make_empty, (type(obj),))


@reducer(*_in_both("synchronize.Condition", "synchronize.Barrier", "sharedctypes.SynchronizedBase"))
def _reduce_as_it_is(obj: object, _attachments: Attachments) -> Recipe:
    return Recipe(make_empty, (type(obj),))


@reducer(*_in_both("queues.Queue", "queues.SimpleQueue"))
def _reduce_queue(queue: object, _attachments: Attachments) -> Recipe:
    state = [pair for pair in graph.attributes(queue) if pair[0] not in mp.QUEUE_MACHINERY]
    return _with_state(queue, state, Call(attempt_step, "a queue", mp.restart_queue, queue))


@reducer(*_in_both("connection._ConnectionBase"))
def _reduce_connection(connection: Any, attachments: Attachments) -> Recipe:
    handle: Call | None = None
    if connection.closed:
        pass
    elif sys.platform != "win32":
        handle = attachments.descriptor(connection.fileno())
    elif any(base.__name__ == "PipeConnection" for base in type(connection).__mro__):
        handle = attachments.handle("handle", connection.fileno())
    else:
        handle = attachments.handle("socket", connection.fileno())
    return _with_state(connection, mp.connection_state(connection, handle))


@reducer(*_in_both("heap.Arena", "shared_memory.SharedMemory"))
def _reduce_block(block: object, attachments: Attachments) -> Recipe:
    state = mp.block_state(block, attachments.descriptor)
    return _with_state(block, state, Call(mp.note_heap_descriptor, block))


@reducer(*_in_both("managers.BaseProxy"))
def _reduce_proxy(proxy: object, attachments: Attachments) -> Recipe:
    attachments.keep_alive.append(proxy)
    attachments.one_each = True  # Loading takes a reference, which only a worker gives back.
    return instances.reduce_by_hooks(proxy, None)


@reducer(*_in_both("util.Finalize"))
def _reduce_finalizer(finalizer: object, _attachments: Attachments) -> Recipe:
    return _with_state(finalizer, [], Call(mp.disarm_finalizer, finalizer))


@reducer(*_in_both("popen_fork.Popen", "popen_spawn_win32.Popen"))
def _reduce_popen(popen: Any, _attachments: Attachments) -> Recipe:
    """Of a sibling's `Process`, fork leaves a worker little more than the pid."""
    return Recipe(_make_sibling, (popen.pid, popen.returncode), (), False)


def _make_sibling(pid: int, returncode: int | None) -> object:
    def send(number: int) -> None:
        os.kill(pid, number)

    return SimpleNamespace(
        pid=pid,
        returncode=returncode,
        poll=lambda: returncode,
        terminate=lambda: send(signal.SIGTERM),
        kill=lambda: send(getattr(signal, "SIGKILL", signal.SIGTERM)),
    )


@reducer("_socket.socket")
def _reduce_socket(link: socket.socket, attachments: Attachments) -> Recipe:
    if link.fileno() < 0:
        return Recipe(make_empty, (type(link),))
    on_windows = sys.platform == "win32"
    number = (
        attachments.handle("socket", link.fileno())
        if on_windows
        else attachments.descriptor(link.fileno())
    )
    parts = (type(link), int(link.family), int(link.type), link.proto, number, link.gettimeout())
    return Recipe(attempt, ("a socket", _make_socket, parts))


def _make_socket(
    cls: type, family: int, kind: int, protocol: int, number: int, timeout: float | None
) -> object:
    link = make_empty(cls)
    socket.SocketType.__init__(link, family, kind, protocol, number)  # type: ignore[call-arg,unused-ignore]
    link.settimeout(timeout)
    return link


@never_carried(
    *_in_both("pool.Pool"),
    "concurrent.futures.process.ProcessPoolExecutor",
    "torch.utils.data.dataloader._MultiProcessingDataLoaderIter",
)
def _refuse_pool(pool: object) -> Refusal:
    return Refusal(
        f"It is {names.describe(type(pool))}, which works only in the process that started it.",
        "Let the parent hand out the work, or start another in the worker.",
    )
