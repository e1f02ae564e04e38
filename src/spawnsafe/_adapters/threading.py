"""The adapter for locks, threads, thread locals and context variables.

As under fork, the thread that starts a worker is the only one that goes on in the worker, so these
objects are copied as that *starting thread* sees them. Reducers run in the parent.
"""

from __future__ import annotations

import _thread
import contextvars
import gc
import queue
import re
import sys
import threading
from typing import Any

from .. import _state
from .._compat import layout, struct_access
from .._inspect import graph
from .._libraries import baseline
from .._pickling import recipes
from .._pickling.instances import make_empty, set_attributes
from .._pickling.placeholder import is_placeholder
from .._pickling.recipes import Attachments, Call, Recipe, Refusal, attempt, reducer

_THREAD_POOL = "concurrent.futures.thread.ThreadPoolExecutor"
# What `Thread.__init__` makes for the process that it runs in.
_THREAD_INTERNALS = frozenset(
    {"_handle", "_os_thread_handle", "_started", "_stderr", "_invoke_excepthook", "_tstate_lock"}
)
# Before Python 3.13, a `SimpleQueue` keeps its items in a list.
_SIMPLE_QUEUE_HAS_LIST = list in map(type, gc.get_referents(queue.SimpleQueue()))
# For each context variable that this worker has loaded, the token that unsets it again.
_first_tokens: dict[object, object] = _state.container({}, _state.AT_SNAPSHOT_END)


@reducer(_thread.LockType)
def _reduce_lock(_lock: object, _attachments: object) -> Recipe:
    return Recipe(_thread.allocate_lock, ())  # Never held: its holder is not in the worker.


@reducer("_thread.RLock")
def _reduce_reentrant_lock(lock: Any, _attachments: object) -> Recipe:
    """The worker holds the lock as often as the starting thread does, which the repr shows."""
    count = re.search(r"count=(\d+)", repr(lock)) if lock._is_owned() else None
    return Recipe(make_empty, (type(lock),), [Call(_acquire, lock, int(count[1]) if count else 0)])


def _acquire(lock: Any, times: int) -> None:
    for _ in range(times):
        lock.acquire()


@reducer(threading.Condition)
def _reduce_condition(condition: threading.Condition, _attachments: object) -> Recipe:
    return Recipe(make_empty, (type(condition),), [Call(_forget_waiters, condition)])


def _forget_waiters(condition: Any) -> None:
    """Drop the parent's waiting threads, which would swallow the worker's notifications."""
    if getattr(condition, "_waiters", None):
        condition._waiters.clear()


@reducer("_queue.SimpleQueue")
def _reduce_simple_queue(simple_queue: queue.SimpleQueue[Any], _attachments: object) -> Recipe:
    slots = [part for part in gc.get_referents(simple_queue) if part is not type(simple_queue)]
    count = simple_queue.qsize()
    if _SIMPLE_QUEUE_HAS_LIST:  # The items that were taken stay in the list as None.
        slots = next(part for part in slots[::-1] if type(part) is list)
    items = slots[len(slots) - count :]
    return Recipe(make_empty, (type(simple_queue),), [Call(_put_all, simple_queue, items)])


def _put_all(simple_queue: queue.SimpleQueue[Any], items: list[Any]) -> None:
    for item in items:
        queue.SimpleQueue.put(simple_queue, item)


@reducer(layout.THREAD_LOCAL)
def _reduce_local(local: threading.local, _attachments: object) -> Recipe:
    arguments = (type(local), *struct_access.local_arguments(local))
    return Recipe(
        _make_local, arguments, [Call(_fill_local, local, layout.thread_local_dict(local))]
    )


def _make_local(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return layout.THREAD_LOCAL.__new__(cls, *args, **kwargs)


def _fill_local(local: threading.local, values: dict[str, Any]) -> None:
    if issubclass(type(local), layout.THREAD_LOCAL):  # It may have become a placeholder.
        layout.thread_local_dict(local).update(values)


@reducer(contextvars.ContextVar)
def _reduce_variable(variable: contextvars.ContextVar[Any], _attachments: object) -> Recipe:
    try:  # In an empty context, `get` gives the default.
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
    """Only `set` can make a token. Flask keeps one in each context that it has pushed."""
    # The variable's value before the token was made, in a list that is empty if it had none.
    earlier = [] if token.old_value is contextvars.Token.MISSING else [token.old_value]
    present = [token.var.get()] if token.var in contextvars.copy_context() else []
    return Recipe(attempt, ("a token", _make_token, (token.var, earlier, present)))


def _make_token(
    variable: contextvars.ContextVar[Any], earlier: list[Any], present: list[Any]
) -> object:
    if not earlier and variable in _first_tokens:
        return _first_tokens.pop(variable)
    if not present or is_placeholder(present[0]):  # The worker's own variable must stay as it is.
        return contextvars.Context().run(variable.set, None)
    for old in earlier:
        variable.set(old)
    return variable.set(present[0])


@reducer(contextvars.Context)
def _reduce_context(context: contextvars.Context, _attachments: object) -> Recipe:
    """Leave out the variables of libraries, which are those in the baseline."""
    values = [(v, value) for v, value in context.items() if id(v) not in baseline.holders]
    return Recipe(contextvars.Context, (), [Call(_fill_context, context, values)])


def _fill_context(context: contextvars.Context, values: list[tuple[Any, Any]]) -> None:
    for variable, value in values:
        context.run(_set_variable, variable, value)


@reducer(threading.Thread)
def _reduce_thread(thread: threading.Thread, _attachments: object) -> Recipe:
    if thread is threading.current_thread():
        return Recipe(threading.current_thread, (), attributes=False)
    if thread.ident is None:  # It has not been started.
        state = [pair for pair in graph.attributes(thread) if pair[0] not in _THREAD_INTERNALS]
        filling = Call(set_attributes, thread, state)
        return Recipe(_make_thread, (type(thread),), [filling], attributes=False)
    raise _thread_refusal(f"the thread {thread.name!r}")


def _make_thread(cls: type) -> object:
    thread = make_empty(cls)
    threading.Thread.__init__(thread)
    return thread


@reducer(_THREAD_POOL)
def _reduce_thread_pool(executor: Any, _attachments: object) -> Recipe:
    if executor._threads:
        raise _thread_refusal("a ThreadPoolExecutor that has been used")
    return Recipe(make_empty, (type(executor),))


_EVENT_LOOP = "asyncio.base_events.BaseEventLoop"
_LOOP_FIELDS = (
    *("_ready", "_scheduled", "_timer_cancelled_count", "_stopping", "_debug"),
    *("_exception_handler", "_task_factory", "slow_callback_duration"),
)


def _thread_refusal(what: str) -> Refusal:
    return Refusal(
        f"It is {what}, and threads do not continue in another process.", "Start one in the worker."
    )


@reducer(*(f"asyncio.events.{name}DefaultEventLoopPolicy._Local" for name in ("Base", "_Base")))
def _reduce_loop_policy_local(local: object, _attachments: object) -> Recipe:
    """Make the local anew, without the parent's event loop, as a fork does from Python 3.12."""
    return Recipe(type(local), (), attributes=False)


@reducer(_EVENT_LOOP)
def _reduce_event_loop(loop: Any, attachments: Attachments) -> Recipe:
    """An idle loop is made anew, with its settings and the callbacks that are waiting."""
    if _is_in_use(loop):
        cause = "It is an event loop that is running or closed, or has tasks or connections."
        raise Refusal(cause, "Call asyncio.run() in the worker.")
    attachments.loads_per_worker = True  # Each needs a selector of its own.
    fields = [(name, value) for name, value in vars(loop).items() if name in _LOOP_FIELDS]
    return Recipe(type(loop), (), [Call(set_attributes, loop, fields)], attributes=False)


def _is_in_use(loop: Any) -> bool:
    asyncio = sys.modules["asyncio"]
    if type(loop) is not asyncio.SelectorEventLoop or loop.is_running() or loop.is_closed():
        return True
    has_readers = len(loop._selector.get_map()) > 1  # One is the loop's own, which wakes it.
    return bool(has_readers or getattr(loop, "_signal_handlers", None) or asyncio.all_tasks(loop))


recipes.REFUSAL_CHECKS[_EVENT_LOOP] = _is_in_use
recipes.REFUSAL_CHECKS[threading.Thread] = lambda thread: thread.ident is not None
recipes.REFUSAL_CHECKS[_THREAD_POOL] = lambda executor: bool(executor._threads)
