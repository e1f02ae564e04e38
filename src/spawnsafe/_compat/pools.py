"""The private parts of `Pool` and the queues, and the shapes of tasks and results."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

from . import mp

# SECTION: Tells the workers of pools, executors and DataLoaders by their targets.


POOL, EXECUTOR, LOADER = "pool", "executor", "loader"
_TARGETS = {
    ("multiprocessing.pool", "worker"): POOL,
    ("multiprocess.pool", "worker"): POOL,
    ("torch.multiprocessing.pool", "clean_worker"): POOL,
    ("concurrent.futures.process", "_process_worker"): EXECUTOR,
    ("torch.utils.data._utils.worker", "_worker_loop"): LOADER,
    ("torchdata.stateful_dataloader.worker", "_worker_loop"): LOADER,
}
_TIED = "_spawnsafe_tied"
INITIALIZER = 2  # Its place among the arguments of a pool's or executor's worker.
GUARDED_LOOP = 4  # For one that is guarded, the place of the standard loop.
_LOADER_LABELS = {1: "dataset", 6: "collate_fn", 9: "worker_init_fn"}
# Places among the arguments of a loader's worker: its own queue, and two things that all share.
LOADER_INDEXES, LOADER_RESULTS, LOADER_DONE = 2, 3, 4


def register_guarded_target(target: Callable[..., object], worker_type: str) -> None:
    """Have `worker_type_of` know a function that we run in place of a standard worker loop."""
    _TARGETS[target.__module__, target.__name__] = worker_type


def worker_type_of(process: object) -> str | None:
    """Return whose worker a process is, or None for a bare one."""
    target = mp.call_of(process)[0]
    return _TARGETS.get((getattr(target, "__module__", ""), getattr(target, "__name__", "")))


def shared_queue(process: object) -> Any:
    """Return an argument that all the workers of one pool, executor or loader have in common."""
    return mp.call_of(process)[1][LOADER_RESULTS if worker_type_of(process) == LOADER else 0]


def is_guarded(process: object) -> bool:
    """Whether a pool's or executor's worker has our target, whose first argument is its desk."""
    return getattr(mp.call_of(process)[0], "__module__", "").startswith("spawnsafe.")


def ends_with_parent(process: Any) -> bool:
    """Whether a process is of no use once its parent has gone."""
    return worker_type_of(process) is not None or mp.is_daemon(process) or _TIED in vars(process)


def tie_to_parent(process: object) -> None:
    """Make that so for any process, before it starts."""
    vars(process)[_TIED] = True


def is_manager_server(process: object) -> bool:
    """Whether a process serves a `Manager` whose address only the program can know."""
    target, arguments, _ = mp.call_of(process)
    return getattr(target, "__name__", "") == "_run_server" and arguments[1:2] == (None,)


def target_and_arguments(process: object) -> list[tuple[str, object]]:
    """Return a process's target and arguments, under the names by which the user knows them."""
    target, arguments, keywords = mp.call_of(process)
    kind = worker_type_of(process)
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


_STARTERS = {"_repopulate_pool", "_spawn_process", "_adjust_process_count"}
_INTEGERS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1"}


def owner_of(queue: object) -> Any:
    """Return the pool or executor that is starting a worker for a queue, or None."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in _STARTERS:
            owner = frame.f_locals.get("self")
            if any(getattr(owner, name, None) is queue for name in ("_inqueue", "_call_queue")):
                return owner
        frame = frame.f_back
    return None


def is_pool(owner: object) -> bool:
    """Whether it is a `Pool`, and not an executor."""
    return hasattr(owner, "_inqueue")


def size_of(owner: Any) -> int:
    """Return how many workers a pool or executor is to have."""
    return int(owner._processes if is_pool(owner) else owner._max_workers)


def abort_pool(pool: Any, error: Exception) -> None:
    """Terminate a pool that has unfinished work, and fail that: `Pool` would leave it waiting."""
    waiters = list(pool._cache.values())
    if waiters:
        pool.terminate()
    for waiter in waiters:
        if not hasattr(waiter, "_event"):  # An `imap`.
            with waiter._cond:
                waiter._items.append((False, error))
                waiter._length = waiter._index
                waiter._cond.notify()
        elif not waiter.ready():
            waiter._success, waiter._value = False, error
            waiter._event.set()
        dict.pop(pool._cache, waiter._job, None)


def has_stock_queues(owner: Any) -> bool:
    """Whether its messages are pickled and read in the standard way. joblib's are not."""
    results = owner._outqueue if is_pool(owner) else owner._result_queue
    if type(results).__module__.partition(".")[0] not in (*mp.PACKAGES, "spawnsafe"):
        return False
    if not is_pool(owner):
        return True
    stock = (owner._inqueue._writer.send, results._reader.recv)
    return bool((owner._quick_put, owner._quick_get) == stock)


def ends_of(queue: Any) -> SimpleNamespace:
    """Return a queue's connections and locks. Windows has no lock for writers."""
    names = {"reader": "_reader", "writer": "_writer", "read_lock": "_rlock"}
    names.update(write_lock="_wlock", room="_sem")
    return SimpleNamespace(**{ours: getattr(queue, name, None) for ours, name in names.items()})


def take_over_reading(queue: Any, poll: Callable[..., bool], receive: Callable[[], Any]) -> None:
    """Reroute how a `Queue` waits for a message, and reads it."""
    queue._poll, queue._recv_bytes = poll, receive


def pickler_of(package: str, module: str) -> Any:
    """Return what `connection` or `queues` pickles with. Programs are known to replace it."""
    return mp.submodule(package, module)._ForkingPickler


def leading_numbers(message: bytes, count: int) -> tuple[int, ...]:
    """Return the numbers by which a task or result is known, without loading it."""
    import pickletools

    found = (value for op, value, _ in pickletools.genops(message) if op.name in _INTEGERS)
    return tuple(itertools.islice(found, count))  # type: ignore[arg-type]


def call_in_task(task: Any) -> tuple[Any, Any, Any, Any]:
    """Return a task's function, arguments and keywords, and the items that it is mapped over."""
    if type(task) is tuple:
        function, args, kwargs = task[2:]
        if getattr(function, "__name__", None) in ("mapstar", "starmapstar"):
            return args[0][0], (), {}, args[0][1]
        return function, args, kwargs, ()
    if getattr(getattr(task.fn, "func", None), "__name__", None) == "_process_chunk":
        return task.fn.args[0], (), {}, [item for call in task.args[0] for item in call]
    return task.fn, task.args, task.kwargs, ()


def value_in_result(message: Any) -> object:
    """Return what a worker is sending back."""
    outcome = message[2]
    return outcome[1] if type(outcome) is tuple else outcome.result


def feeder_role(frame: FrameType, obj: object) -> str | None:
    """Return "queue" or "task" if `frame` is the feeder of a plain queue or of an executor's."""
    if frame.f_code.co_name != "_feed" or "onerror" not in frame.f_code.co_varnames:
        return None
    if type(obj).__module__ == "concurrent.futures.process":
        return "task"
    handler = frame.f_locals["onerror"]
    return "queue" if getattr(handler, "__module__", "").partition(".")[0] in mp.PACKAGES else None


def take_over_pool(
    pool: Any,
    put: Callable[[Any], None],
    get: Callable[[], Any],
    finish: Callable[[None], None],
    stop: Callable[[], None],
) -> None:
    """Reroute a pool whose threads have not started.

    `finish` is called when no more tasks will come, and `stop` as `terminate()` begins.
    """
    pool._quick_put, pool._quick_get, pool._outqueue.put = put, get, finish
    pool._inqueue._rlock = SimpleNamespace(acquire=stop)
    # The stock list also has the pipe of results, and so that thread spins while any wait there.
    sentinels = [pool._change_notifier._reader]
    pool._get_sentinels = lambda: sentinels
    pool._map_async = functools.partial(_map_async, weakref.ref(pool))


def _map_async(
    reference: Any, func: Any, items: Any, mapper: Any, size: Any = None, *rest: Any, **more: Any
) -> Any:
    """The stock one divides by the count of workers, which is lower while one is being replaced."""
    pool, size = reference(), more.pop("chunksize", size)
    if size is None and pool._state == "RUN":
        items = items if hasattr(items, "__len__") else list(items)
        size = -(-len(items) // (4 * max(pool._processes, len(pool._pool))))
    return type(pool)._map_async(pool, func, items, mapper, size, *rest, **more)


def pool_parts(pool: Any) -> tuple[int, dict[int, Any], Callable[[], None]]:
    """Return a pool's size, its unfinished results by job, and what wakes its supervisor."""
    notifier = pool._change_notifier
    return pool._processes, pool._cache, lambda: notifier.put(None)


def is_terminated() -> bool:
    """Whether the pool to which this thread belongs has told it to end."""
    return getattr(threading.current_thread(), "_state", None) == "TERMINATE"


def has_callbacks(waiter: Any) -> bool:
    """Whether finishing a pool's result runs code of the user's."""
    return bool(getattr(waiter, "_callback", None) or getattr(waiter, "_error_callback", None))


def settle(waiter: Any, place: int, outcome: tuple[bool, Any], *, at_once: bool) -> None:
    """Give a pool's result a task's outcome. `at_once` spares a `map` the wait for the rest.

    If a callback raises, the result is still finished, which `Pool` would leave undone.
    """
    has_event = hasattr(waiter, "_event")
    try:
        waiter._set(place, outcome)
        if at_once and has_event and not waiter.ready():
            callback, waiter._error_callback = waiter._error_callback, None
            if callback:
                callback(waiter._value)
    finally:
        if has_event and (at_once or not getattr(waiter, "_number_left", 0)):
            waiter._event.set()
        if has_event and not getattr(waiter, "_number_left", 0) and waiter._job in waiter._cache:
            del waiter._cache[waiter._job]


def would_go_unseen(waiter: Any) -> bool:
    """Whether a first error, if it came now, would be seen only by a call of `get`."""
    is_first = getattr(waiter, "_success", True)
    return hasattr(waiter, "_event") and is_first and not waiter._error_callback


def unwrap(wrapped: Any) -> tuple[BaseException, str] | None:
    """Return the exception and the traceback that a pool's worker has wrapped, or None."""
    is_wrapped = type(wrapped).__name__ == "ExceptionWithTraceback"
    return (wrapped.exc, wrapped.tb) if is_wrapped else None


def pool_remote_traceback(package: str) -> type:
    """Return the class by which a worker's traceback is shown."""
    found: type = mp.submodule(package, "pool").RemoteTraceback
    return found


# SECTION: The private parts of `ProcessPoolExecutor`.


def wrap_exceptions_with(wrap: Callable[[BaseException, Any], object]) -> None:
    """Replace the wrapper in an executor's worker. It dies of an exception that is frozen."""
    _futures()._ExceptionWithTraceback = wrap


def executor_remote_traceback() -> type:
    """Return the class by which a worker's traceback is shown."""
    found: type = _futures()._RemoteTraceback
    return found


def _futures() -> Any:
    return mp.submodule("concurrent.futures", "process")


def failed_result_item(work_id: int, error: BaseException, exit_pid: int) -> object:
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
        if is_manager_thread(thread):
            del calls.full
            thread.__class__ = _mixed(mixin, thread.__class__)
            vars(thread).update(attributes)
        return bool(type(calls).full(calls))

    call_queue.full = full


@functools.cache
def _mixed(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


def is_manager_thread(thread: object) -> bool:
    """Whether a thread is an executor's manager."""
    return isinstance(thread, _futures()._ExecutorManagerThread)


def announce_worker(executor: Any, process: Any, popen: Any) -> None:
    """Make a running manager watch a new worker. `submit` wakes it before that one exists."""
    if executor._executor_manager_thread not in (None, threading.current_thread()):
        process._popen, process._sentinel = popen, popen.sentinel
        executor._processes[popen.pid] = process
        executor._executor_manager_thread_wakeup.wakeup()


def executor_parts(executor: Any) -> tuple[Any, Any, dict[int, Any]]:
    """Return an executor's queues of calls and of results, and its processes by pid."""
    return executor._call_queue, executor._result_queue, executor._processes


def abort_executor(executor: Any) -> None:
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
    return executor is None or bool(executor._shutdown_thread) or executors_are_exiting()


def executors_are_exiting() -> bool:
    """Whether the interpreter has begun to wait for all executors."""
    return bool(_futures()._global_shutdown)
