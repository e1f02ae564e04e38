"""The adapter for multiprocessing's objects, and sockets, which stay shared with the parent.

As under fork, a worker gets an object's attributes and its handle, and `__getstate__` is not used.
Reducers run in the parent, and their recipes in a worker (see `registry`).
"""

from __future__ import annotations

import os
import signal
import socket
import sys
from types import SimpleNamespace
from typing import Any

from .._compat import mp
from .._inspect import graph, names
from .._pickling import instances, recipes
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import Attachments, Call, Recipe, Refusal, attempt, attempt_step, reducer

_SEMAPHORES = ("_multiprocessing.SemLock", "_multiprocess.SemLock")


def _mp_types(*paths: str) -> list[str]:
    """Return these classes' full names in multiprocessing, and in its clone `multiprocess`."""
    return [f"{package}.{path}" for package in mp.PACKAGES for path in paths]


def _with_state(obj: object, state: list[tuple[str, Any]], *steps: Call) -> Recipe:
    return Recipe(
        make_empty, (type(obj),), [Call(set_attributes, obj, state), *steps], attributes=False
    )


@reducer(*_SEMAPHORES)
def _reduce_semaphore(semaphore: Any, attachments: Attachments) -> Recipe:
    if mp.is_fork_only(semaphore):
        raise Refusal(
            "It holds a lock from the fork context, which only a forked process can share.",
            "Create it from the same context as the worker (ctx.Lock(), ctx.Queue(), ctx.Value()),"
            " or call spawnsafe.install() before creating it.",
            stops_start=True,
        )
    handle = attachments.handle("handle", semaphore.handle) if sys.platform == "win32" else 0
    arguments = (type(semaphore), handle, semaphore.kind, semaphore.maxvalue, semaphore.name)
    return Recipe(attempt, ("a lock", mp.rebuild_semaphore, arguments))


recipes.REFUSAL_CHECKS.update(dict.fromkeys(_SEMAPHORES, mp.is_fork_only))


@reducer(*_mp_types("synchronize.SemLock", "heap.BufferWrapper"))
def _reduce_and_keep_alive(obj: object, attachments: Attachments) -> Recipe:
    # If the parent dropped `obj`, its finaliser would unlink the semaphore or free the heap block.
    attachments.keep_alive.append(obj)
    return Recipe(make_empty, (type(obj),))


@reducer(*_mp_types("synchronize.Condition", "synchronize.Barrier"))
@reducer(*_mp_types("sharedctypes.SynchronizedBase"))
def _reduce_to_attributes(obj: object, _attachments: Attachments) -> Recipe:
    return Recipe(make_empty, (type(obj),))


@reducer(*_mp_types("queues.Queue", "queues.SimpleQueue"))
def _reduce_queue(queue: object, _attachments: Attachments) -> Recipe:
    state = [
        pair for pair in graph.attributes(queue) if pair[0] not in mp.PER_PROCESS_QUEUE_ATTRIBUTES
    ]
    return _with_state(queue, state, Call(attempt_step, "a queue", mp.restart_queue, queue))


@reducer(*_mp_types("connection._ConnectionBase"))
def _reduce_connection(connection: Any, attachments: Attachments) -> Recipe:
    if connection.closed:
        handle = None
    elif sys.platform != "win32":
        handle = attachments.descriptor(connection.fileno())
    elif any(base.__name__ == "PipeConnection" for base in type(connection).__mro__):
        handle = attachments.handle("handle", connection.fileno())
    else:
        handle = attachments.handle("socket", connection.fileno())
    return _with_state(connection, mp.connection_state(connection, handle))


@reducer(*_mp_types("heap.Arena", "shared_memory.SharedMemory"))
def _reduce_shared_memory(block: object, attachments: Attachments) -> Recipe:
    state = mp.block_state(block, attachments.descriptor)
    return _with_state(block, state)


@reducer(*_mp_types("managers.BaseProxy"))
def _reduce_proxy(proxy: object, attachments: Attachments) -> Recipe:
    attachments.keep_alive.append(proxy)
    attachments.loads_per_worker = True  # Each worker must take its own reference in the `Manager`.
    return instances.reduce_by_hooks(proxy, None)


@reducer(*_mp_types("util.Finalize"))
def _reduce_finalizer(finalizer: object, _attachments: Attachments) -> Recipe:
    return _with_state(finalizer, [], Call(mp.disarm_finalizer, finalizer))


@reducer(*_mp_types("popen_fork.Popen", "popen_spawn_win32.Popen"))
def _reduce_popen(popen: Any, _attachments: Attachments) -> Recipe:
    """A forked worker can signal a sibling `Process` by its pid, but cannot wait for it."""
    return Recipe(_make_sibling_popen, (popen.pid, popen.returncode), attributes=False)


def _make_sibling_popen(pid: int, returncode: int | None) -> object:
    def send(signal_number: int) -> None:
        os.kill(pid, signal_number)

    return SimpleNamespace(
        pid=pid,
        returncode=returncode,
        poll=lambda: returncode,
        terminate=lambda: send(signal.SIGTERM),
        kill=lambda: send(getattr(signal, "SIGKILL", signal.SIGTERM)),
    )


@reducer("_socket.socket")
def _reduce_socket(sock: socket.socket, attachments: Attachments) -> Recipe:
    if sock.fileno() < 0:
        return Recipe(make_empty, (type(sock),))
    if sys.platform == "win32":
        number = attachments.handle("socket", sock.fileno())
    else:
        number = attachments.descriptor(sock.fileno())
    arguments = (
        type(sock),
        int(sock.family),
        int(sock.type),
        sock.proto,
        number,
        sock.gettimeout(),
    )
    return Recipe(attempt, ("a socket", _make_socket, arguments))


def _make_socket(
    cls: type, family: int, kind: int, protocol: int, number: int, timeout: float | None
) -> object:
    sock = make_empty(cls)
    socket.SocketType.__init__(sock, family, kind, protocol, number)  # type: ignore[call-arg,unused-ignore]
    sock.settimeout(timeout)
    return sock


@recipes.never_carried(
    *_mp_types("pool.Pool"),
    "concurrent.futures.process.ProcessPoolExecutor",
    "torch.utils.data.dataloader._MultiProcessingDataLoaderIter",
)
def _refuse_pool(pool: object) -> Refusal:
    return Refusal(
        f"It is {names.describe(type(pool))}, which works only in the process that started it.",
        "Let the parent hand out the work, or start another in the worker.",
    )
