"""Locks, threads, thread locals and context variables, as the starting thread sees them."""

from __future__ import annotations

import _thread
import contextvars
import gc
import queue
import re
import threading
from typing import Any

from .. import _state
from .._compat import layout, struct_access
from .._inspect import graph
from .._libraries import baseline
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import (
    REFUSAL_CHECKS,
    Call,
    Recipe,
    Refusal,
    attempt,
    never_carried,
    reducer,
)

# SECTION: The private state of locks, threads and thread pools.


# What `Thread.__init__` makes for the process that it runs in.
THREAD_MACHINERY = frozenset(
    {"_handle", "_os_thread_handle", "_started", "_stderr", "_invoke_excepthook", "_tstate_lock"}
)
SIMPLE_QUEUE_HAS_LIST = list in map(type, gc.get_referents(queue.SimpleQueue()))


def times_held(lock: Any) -> int:
    """Return how often the calling thread has acquired an `RLock`."""
    found = re.search(r"count=(\d+)", repr(lock)) if lock._is_owned() else None
    return int(found.group(1)) if found else 0


def forget_waiters(condition: Any) -> None:
    """Drop a condition's record of waiting threads, which would swallow notifications."""
    waiters = getattr(condition, "_waiters", None)
    if waiters:
        waiters.clear()


def has_started(executor: Any) -> bool:
    """Whether a `ThreadPoolExecutor` has started a thread."""
    return bool(executor._threads)


# For each variable that was loaded, the token that takes its value away again.
_first_tokens: dict[object, object] = _state.own({}, _state.AT_SNAPSHOT_END)


@reducer(_thread.LockType)
def _reduce_lock(_lock: object, _attachments: object) -> Recipe:
    return Recipe(_thread.allocate_lock, ())  # Never held: its holder is not in the worker.


@reducer(type(threading.RLock()))
def _reduce_reentrant_lock(lock: object, _attachments: object) -> Recipe:
    steps = [Call(_acquire, lock, times_held(lock))]
    return Recipe(make_empty, (type(lock),), steps)


def _acquire(lock: Any, times: int) -> None:
    for _ in range(times):
        lock.acquire()


@reducer(threading.Condition)
def _reduce_condition(condition: threading.Condition, _attachments: object) -> Recipe:
    return Recipe(make_empty, (type(condition),), [Call(forget_waiters, condition)])


@reducer("_queue.SimpleQueue")
def _reduce_simple_queue(waiting: queue.SimpleQueue[Any], _attachments: object) -> Recipe:
    held = [part for part in gc.get_referents(waiting) if part is not type(waiting)]
    count = waiting.qsize()
    if SIMPLE_QUEUE_HAS_LIST:  # The items that were taken stay in it as None.
        held = next(part for part in held[::-1] if type(part) is list)
    items = held[len(held) - count :]
    return Recipe(make_empty, (type(waiting),), [Call(_put_all, waiting, items)])


def _put_all(waiting: queue.SimpleQueue[Any], items: list[Any]) -> None:
    for item in items:
        queue.SimpleQueue.put(waiting, item)


@reducer(threading.local)
def _reduce_local(local: threading.local, _attachments: object) -> Recipe:
    shell = (type(local), *struct_access.local_arguments(local))
    return Recipe(_make_local, shell, [Call(_fill_local, local, layout.thread_local_dict(local))])


def _make_local(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return threading.local.__new__(cls, *args, **kwargs)


def _fill_local(local: threading.local, values: dict[str, Any]) -> None:
    if issubclass(type(local), threading.local):
        layout.thread_local_dict(local).update(values)


@reducer(contextvars.ContextVar)
def _reduce_variable(variable: contextvars.ContextVar[Any], _attachments: object) -> Recipe:
    try:
        options = {"default": contextvars.Context().run(variable.get)}
    except LookupError:
        options = {}
    context = contextvars.copy_context()
    steps = [Call(_set_variable, variable, context[variable])] if variable in context else []
    return Recipe(_make_variable, (variable.name, options), steps)


def _make_variable(name: str, options: dict[str, Any]) -> object:
    return contextvars.ContextVar(name, **options)


def _set_variable(variable: Any, value: object) -> None:
    if type(variable) is contextvars.ContextVar:
        _first_tokens.setdefault(variable, variable.set(value))


@reducer(contextvars.Token)
def _reduce_token(token: contextvars.Token[Any], _attachments: object) -> Recipe:
    """Flask keeps one in each context that it has pushed."""
    earlier = [] if token.old_value is contextvars.Token.MISSING else [token.old_value]
    return Recipe(attempt, ("a token", _make_token, (token.var, earlier, token.var.get(None))))


def _make_token(variable: contextvars.ContextVar[Any], earlier: list[Any], value: object) -> object:
    if not earlier and variable in _first_tokens:
        return _first_tokens.pop(variable)
    for old in earlier:
        variable.set(old)
    return variable.set(value)


@reducer(contextvars.Context)
def _reduce_context(context: contextvars.Context, _attachments: object) -> Recipe:
    own = [(v, value) for v, value in context.items() if id(v) not in baseline.holders]
    return Recipe(contextvars.Context, (), [Call(_fill_context, context, own)])


def _fill_context(context: contextvars.Context, values: list[tuple[Any, Any]]) -> None:
    for variable, value in values:
        context.run(_set_variable, variable, value)


@reducer(threading.Thread)
def _reduce_thread(thread: threading.Thread, _attachments: object) -> Recipe:
    if thread is threading.current_thread():
        return Recipe(threading.current_thread, (), (), False)
    if thread.ident is None:
        own = [pair for pair in graph.attributes(thread) if pair[0] not in THREAD_MACHINERY]
        return Recipe(_make_thread, (type(thread),), [Call(set_attributes, thread, own)], False)
    raise _threads_stay(f"the thread {thread.name!r}")


def _make_thread(cls: type) -> object:
    thread = make_empty(cls)
    threading.Thread.__init__(thread)
    return thread


@reducer("concurrent.futures.thread.ThreadPoolExecutor")
def _reduce_thread_pool(executor: Any, _attachments: object) -> Recipe:
    if has_started(executor):
        raise _threads_stay("a ThreadPoolExecutor that has been used")
    return Recipe(make_empty, (type(executor),))


def _threads_stay(what: str) -> Refusal:
    return Refusal(
        f"It is {what}, and threads do not continue in another process.", "Start one in the worker."
    )


@reducer(*(f"asyncio.events.{name}DefaultEventLoopPolicy._Local" for name in ("Base", "_Base")))
def _reduce_policys_local(local: object, _attachments: object) -> Recipe:
    """It holds the parent's event loop. From Python 3.12, a forked child also gets an empty one."""
    return Recipe(type(local), (), (), False)


@never_carried("asyncio.base_events.BaseEventLoop")
def _refuse_event_loop(_loop: object) -> Refusal:
    return Refusal(
        "It is an event loop, which belongs to the thread that runs it.",
        "Call asyncio.run() in the worker.",
    )


REFUSAL_CHECKS[threading.Thread] = lambda thread: thread.ident is not None
REFUSAL_CHECKS["concurrent.futures.thread.ThreadPoolExecutor"] = has_started
