"""The private parts of `ProcessPoolExecutor`."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import mp


def wrap_exceptions_with(wrap: Callable[[BaseException, Any], object]) -> None:
    """Replace the wrapper in an executor's worker. It dies of an exception that is frozen."""
    _futures()._ExceptionWithTraceback = wrap


def remote_traceback() -> type:
    """Return the class by which a worker's traceback is shown."""
    found: type = _futures()._RemoteTraceback
    return found


def _futures() -> Any:
    return mp.part("concurrent.futures", "process")


def failed_item(work_id: int, error: BaseException, exit_pid: int) -> object:
    """Return an executor's result that is an error."""
    item = _futures()._ResultItem(work_id, exception=error)
    item.exit_pid = exit_pid or None
    return item


def wrap_calls(call_queue: Any, wrap: Callable[[object], object]) -> None:
    """Make one executor's call queue pickle `wrap(call)` in place of each call."""
    stock = _futures()._CallItem

    class Wrapped(stock):  # type: ignore[misc,valid-type]  # The queue's error handler wants this base.
        def __reduce__(self) -> tuple[Any, ...]:
            return operator.getitem, ([self.work_id, wrap(stock(**vars(self)))], 1)

    put, queue = type(call_queue).put, weakref.ref(call_queue)

    def put_wrapped(item: object, *args: Any, **kwargs: Any) -> None:
        put(queue(), Wrapped(**vars(item)) if type(item) is stock else item, *args, **kwargs)

    call_queue.put = put_wrapped


def mix_into_manager(call_queue: Any, mixin: type, **attributes: object) -> None:
    """Give an executor's manager thread a further base, when it first looks at its queue."""
    queue = weakref.ref(call_queue)

    def full() -> bool:
        calls: Any = queue()
        thread: Any = threading.current_thread()
        if is_manager(thread):
            del calls.full
            thread.__class__ = _mixed(mixin, thread.__class__)
            vars(thread).update(attributes)
        return bool(type(calls).full(calls))

    call_queue.full = full


@functools.cache
def _mixed(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


def is_manager(thread: object) -> bool:
    """Whether a thread is an executor's manager."""
    return isinstance(thread, _futures()._ExecutorManagerThread)


def announce_worker(executor: Any, process: Any, popen: Any) -> None:
    """Make a running manager watch a new worker. `submit` wakes it before that one exists."""
    if executor._executor_manager_thread not in (None, threading.current_thread()):
        process._popen, process._sentinel = popen, popen.sentinel
        executor._processes[popen.pid] = process
        executor._executor_manager_thread_wakeup.wakeup()


def parts_of(executor: Any) -> tuple[Any, Any, dict[int, Any]]:
    """Return an executor's queues of calls and of results, and its processes by pid."""
    return executor._call_queue, executor._result_queue, executor._processes


def abort(executor: Any) -> None:
    """Terminate the workers of an executor that has unfinished work, which then fails."""
    if executor._pending_work_items:
        for process in list((executor._processes or {}).values()):
            process.terminate()


def mark_broken(executor: Any, text: str) -> None:
    """Make `submit` raise from now on."""
    if executor is not None:
        executor._broken = text


def is_shutting_down(executor: Any) -> bool:
    """Whether an executor, or None for one that has gone, takes no more work."""
    return executor is None or bool(executor._shutdown_thread) or is_exiting()


def is_exiting() -> bool:
    """Whether the interpreter has begun to wait for all executors."""
    return bool(_futures()._global_shutdown)
