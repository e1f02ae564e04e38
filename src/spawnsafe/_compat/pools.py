"""Reaches the private parts of `Pool`, `ProcessPoolExecutor` and torch's `DataLoader`.

*Guards*, the parent's supervision of pools and executors, use these functions, as do launchers and
reports. A worker is recognised by its target. The arguments of a loader's worker are found by their
names in the target's signature, and those of the others by their positions:

    pool.worker(inqueue, outqueue, initializer, initargs, ...)
    process._process_worker(call_queue, result_queue, initializer, initargs, ...)

A pool's task is `(job, index, function, args, kwargs)`, and its result `(job, index, (succeeded,
value))`. A *waiter* is the `ApplyResult`, `MapResult` or `IMapIterator` in `Pool._cache[job]`; only
the first two have an `_event`. An *owner* is a pool or an executor. An executor's *manager thread*
sends its calls and reads its results, and has nothing to do with `multiprocessing.Manager`.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable
from time import monotonic
from types import FrameType, SimpleNamespace
from typing import Any

from . import mp, requirements

POOL, EXECUTOR, LOADER = "pool", "executor", "loader"
_INITIALIZER = 2  # Its position among a pool's or executor's worker's arguments; `initargs` follow.
GUARDED_LOOP = 4  # When a guard wraps a worker's loop, the stock loop is passed at this index.
# Parameters of torch's `_worker_loop`. The labels are what `DataLoader` calls the user's arguments.
LOADER_INDEXES, LOADER_RESULTS, LOADER_DONE = "index_queue", "data_queue", "done_event"
_LOADER_LABELS = {"dataset": "dataset", "collate_fn": "collate_fn", "init_fn": "worker_init_fn"}
_DATASET_HOLDER = "dataset_holder"  # From torch 2.16, each worker gets a new list with the dataset.
_LOADER_PARAMETERS = (LOADER_INDEXES, LOADER_RESULTS, LOADER_DONE, *_LOADER_LABELS)
_TIED = "_spawnsafe_tied"  # The attribute that `tie_to_parent` sets.
# The method of `Pool`, and those of the executor, that start workers.
_STARTERS = {"_repopulate_pool", "_spawn_process", "_adjust_process_count"}
_TASK_QUEUES = ("_inqueue", "_call_queue")  # The attributes of a pool, and of an executor.
_INTEGER_OPCODES = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1"}
# Before 3.13, `connection.wait` on Windows takes at most 63 handles (cpython#89240).
MOST_WAITED = 63 if sys.platform == "win32" and sys.version_info < (3, 13) else sys.maxsize
_WAIT_SECONDS = 0.02  # For how long `wait_for_any` watches only some of its handles.
# Windows charges each process to the page file, so there an executor starts workers as needed.
STARTS_ON_DEMAND = sys.platform == "win32"
_WORKER_TYPES = {  # By target. `register_guarded_target` adds ours, as they are imported.
    ("multiprocessing.pool", "worker"): POOL,
    ("multiprocess.pool", "worker"): POOL,
    ("torch.multiprocessing.pool", "clean_worker"): POOL,
    ("concurrent.futures.process", "_process_worker"): EXECUTOR,
    ("torch.utils.data._utils.worker", "_worker_loop"): LOADER,
    ("torchdata.stateful_dataloader.worker", "_worker_loop"): LOADER,
}


def register_guarded_target(target: Callable[..., object], worker_type: str) -> None:
    """Have `worker_type_of` know a function that we run in place of a standard worker loop."""
    _WORKER_TYPES[target.__module__, target.__name__] = worker_type


def worker_type_of(process: object) -> str | None:
    """Return POOL, EXECUTOR or LOADER, or None for any other process."""
    target = mp.call_of(process).target
    return _WORKER_TYPES.get((getattr(target, "__module__", ""), getattr(target, "__name__", "")))


def _loader_parameters(process: object) -> list[str]:
    """Return the names of the parameters for which a loader's worker is given arguments."""
    target, arguments, _ = mp.call_of(process)
    while hasattr(target, "__wrapped__"):  # A profiler has wrapped it.
        target = target.__wrapped__
    given = list(target.__code__.co_varnames[: min(target.__code__.co_argcount, len(arguments))])
    known = [*given, "dataset"] if _DATASET_HOLDER in given else given
    if missing := [name for name in _LOADER_PARAMETERS if name not in known]:
        function = f"{target.__module__}.{target.__name__}"
        raise requirements.unsupported_torch([f"{function}({name})" for name in missing])
    return given


def loader_argument(process: object, parameter: str) -> Any:
    """Return what a loader's worker is given for a parameter of `_worker_loop`."""
    given = dict(zip(_loader_parameters(process), mp.call_of(process).args, strict=False))
    return given[parameter] if parameter in given else given[_DATASET_HOLDER][0]


def is_same_holder(process: object, position: int, earlier: Any) -> bool:
    """Whether an argument is a loader's list with the dataset that an `earlier` worker's has."""
    parameters = _loader_parameters(process) if worker_type_of(process) == LOADER else []
    is_holder = parameters[position : position + 1] == [_DATASET_HOLDER]
    return is_holder and earlier[0] is loader_argument(process, "dataset")


def is_starting_loader() -> bool:
    """Whether the process that this thread is starting is a loader's worker."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package, _, module = str(frame.f_globals.get("__name__")).partition(".")
        if mp.is_stock(package) and (module, frame.f_code.co_name) == ("process", "start"):
            return worker_type_of(frame.f_locals["self"]) == LOADER
        frame = frame.f_back
    return False


def shared_queue(process: object) -> Any:
    """Return an argument that all the workers of one pool, executor or loader have in common."""
    if worker_type_of(process) == LOADER:
        return loader_argument(process, LOADER_RESULTS)
    return mp.call_of(process).args[0]


def task_queue_position(process: object) -> int:
    """Return which argument of a stock worker is the queue from which it takes its tasks."""
    is_loader = worker_type_of(process) == LOADER
    return _loader_parameters(process).index(LOADER_INDEXES) if is_loader else 0


def is_guarded(process: object) -> bool:
    """Whether a guard has replaced the target of a pool's or executor's worker with ours."""
    return getattr(mp.call_of(process).target, "__module__", "").startswith("spawnsafe.")


def ends_with_parent(process: Any) -> bool:
    """Whether a process is of no use once its parent has gone."""
    return worker_type_of(process) is not None or mp.is_daemon(process) or _TIED in vars(process)


def tie_to_parent(process: object) -> None:
    """Make `ends_with_parent` true of a process that has not started yet."""
    vars(process)[_TIED] = True


def is_manager_server(process: object) -> bool:
    """Whether a process serves a `Manager` with no fixed address, so no other program uses it."""
    target, arguments, _ = mp.call_of(process)
    return getattr(target, "__name__", "") == "_run_server" and arguments[1:2] == (None,)


def target_and_arguments(process: object) -> list[tuple[str, object]]:
    """Return a process's target and arguments, under the names by which the user knows them."""
    target, args, kwargs = mp.call_of(process)
    worker_type = worker_type_of(process)
    if worker_type == LOADER:
        return [(label, loader_argument(process, name)) for name, label in _LOADER_LABELS.items()]
    if worker_type is not None:
        initializer, initargs = args[_INITIALIZER : _INITIALIZER + 2]
        numbered = enumerate(initargs if isinstance(initargs, (tuple, list)) else ())
        return [("initializer", initializer), *((f"initargs[{n}]", arg) for n, arg in numbered)]
    parts = [("target", target), *((f"args[{n}]", arg) for n, arg in enumerate(args))]
    return [*parts, *((f"kwargs[{name!r}]", value) for name, value in kwargs.items())]


def owner_of(queue: object) -> Any:
    """Return the pool or executor that is starting a worker for a queue, or None."""
    owner = starting_owner()
    return owner if any(getattr(owner, name, None) is queue for name in _TASK_QUEUES) else None


def starting_owner() -> Any:
    """Return the pool or executor for which this thread is starting a worker, or None."""
    frame: FrameType | None = sys._getframe()  # Only the stack leads from a worker to its owner.
    while frame is not None:
        if frame.f_code.co_name in _STARTERS:
            owner = frame.f_locals.get("self")
            if any(hasattr(owner, name) for name in _TASK_QUEUES):
                return owner
        frame = frame.f_back
    return None


def is_pool(owner: object) -> bool:
    """Whether what `owner_of` returned is a `Pool`, and not an executor."""
    return hasattr(owner, "_inqueue")


def size_of(owner: Any) -> int:
    """Return how many workers a pool or executor is meant to have."""
    return int(owner._processes if is_pool(owner) else owner._max_workers)


def wait_for_any(handles: list[Any], timeout: float | None = None) -> list[Any]:
    """Act as `connection.wait`, for any number of handles. Beyond `MOST_WAITED`, it polls."""
    wait = mp.submodule(mp.PACKAGES[0], "connection").wait
    if len(handles) <= MOST_WAITED:
        return list(wait(handles, timeout))
    deadline = monotonic() + (float("inf") if timeout is None else timeout)
    groups = [handles[at : at + MOST_WAITED] for at in range(0, len(handles), MOST_WAITED)]
    while True:
        ready = [handle for group in groups for handle in wait(group, 0)]
        if ready or (left := deadline - monotonic()) <= 0:
            return ready
        wait(groups[-1], min(left, _WAIT_SECONDS))


def lift_wait_limit(pool: Any) -> None:
    """Keep `_handle_workers` alive in a large pool. It waits for each worker, and for two pipes."""
    if pool._processes + 2 > MOST_WAITED:
        mp.submodule(mp.package_of(pool), "pool").wait = wait_for_any


def abort_pool(pool: Any, error: Exception) -> None:
    """Terminate a pool that has unfinished work. Fail each waiter too, or `get()` would hang."""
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
    """Whether a pool or executor sends and reads messages in the stock way. joblib's do not."""
    results = owner._outqueue if is_pool(owner) else owner._result_queue
    if not mp.is_stock_or_ours(type(results).__module__):
        return False
    if not is_pool(owner):
        return True
    stock = (owner._inqueue._writer.send, results._reader.recv)
    return bool((owner._quick_put, owner._quick_get) == stock)


def queue_ends(queue: Any) -> SimpleNamespace:
    """Return a queue's connections, locks and `room` semaphore. Windows has no lock for writers."""
    names = {"reader": "_reader", "writer": "_writer", "read_lock": "_rlock"}
    names.update(write_lock="_wlock", room="_sem")
    return SimpleNamespace(**{ours: getattr(queue, name, None) for ours, name in names.items()})


def take_over_reading(queue: Any, poll: Callable[..., bool], receive: Callable[[], Any]) -> None:
    """Reroute how a `Queue` waits for a message, and reads it."""
    queue._poll, queue._recv_bytes = poll, receive


def pickler_of(package: str, module: str) -> Any:
    """Return the pickler class of `connection` or `queues`, which some programs replace."""
    return mp.submodule(package, module)._ForkingPickler


def leading_numbers(message: bytes, count: int) -> tuple[int, ...]:
    """Return the first integers of a pickled task or result, such as `job`, without loading it."""
    import pickletools

    numbers = (value for op, value, _ in pickletools.genops(message) if op.name in _INTEGER_OPCODES)
    return tuple(itertools.islice(numbers, count))  # type: ignore[arg-type]


def call_in_task(task: Any) -> tuple[Any, Any, Any, Any]:
    """Return a task's function, arguments and keywords, and an iterable of its mapped items."""
    if type(task) is tuple:
        function, args, kwargs = task[2:]
        if getattr(function, "__name__", None) in ("mapstar", "starmapstar"):  # From `Pool.map`.
            return args[0][0], (), {}, args[0][1]
        return function, args, kwargs, ()
    if getattr(getattr(task.fn, "func", None), "__name__", None) == "_process_chunk":  # From `map`.
        return task.fn.args[0], (), {}, itertools.chain.from_iterable(task.args[0])
    return task.fn, task.args, task.kwargs, ()


def value_in_result(message: Any) -> object:
    """Return what a worker is sending back."""
    outcome = message[2]
    return outcome[1] if type(outcome) is tuple else outcome.result


def feeder_role(frame: FrameType, obj: object) -> str | None:
    """Return "task" or "queue" if `frame` is the `_feed` of an executor's or a stock `Queue`."""
    if frame.f_code.co_name != "_feed" or "onerror" not in frame.f_code.co_varnames:
        return None
    if type(obj).__module__ == "concurrent.futures.process":
        return "task"
    handler = frame.f_locals["onerror"]
    return "queue" if mp.is_stock(getattr(handler, "__module__", "")) else None


def take_over_pool(
    pool: Any,
    put: Callable[[Any], None],
    get: Callable[[], Any],
    finish: Callable[[None], None],
    stop: Callable[[], None],
) -> None:
    """Route a pool's tasks through `put` and its results through `get`, before its threads start.

    `finish` replaces `outqueue.put(None)`, which `_handle_tasks` and `_terminate_pool` call to say
    that no tasks remain. `stop` replaces the `inqueue._rlock.acquire()` in `_help_stuff_finish`.
    """
    pool._quick_put, pool._quick_get, pool._outqueue.put = put, get, finish
    pool._inqueue._rlock = SimpleNamespace(acquire=stop)
    # `_handle_workers` waits on these. The stock list adds the results' pipe, which makes it spin.
    sentinels = [pool._change_notifier._reader]
    pool._get_sentinels = lambda: sentinels
    pool._map_async = functools.partial(_map_async, weakref.ref(pool))


def _map_async(
    pool_ref: Any, func: Any, items: Any, mapper: Any, chunksize: Any = None, *args: Any, **kw: Any
) -> Any:
    """Call `Pool._map_async` with the chunk size that it would choose for a full pool.

    The stock method divides by the live workers: fewer, or none, while one is being replaced.
    """
    pool = pool_ref()
    if chunksize is None and pool._state == "RUN":
        items = items if hasattr(items, "__len__") else list(items)
        chunksize = -(-len(items) // (4 * max(pool._processes, len(pool._pool))))
    return type(pool)._map_async(pool, func, items, mapper, chunksize, *args, **kw)


def pool_parts(pool: Any) -> tuple[int, dict[int, Any], Callable[[], None]]:
    """Return a pool's size, its waiters by job, and a function that wakes `_handle_workers`."""
    notifier = pool._change_notifier
    return pool._processes, pool._cache, lambda: notifier.put(None)


def is_terminated() -> bool:
    """In one of a `Pool`'s own threads, whether `terminate()` has told this thread to end."""
    return getattr(threading.current_thread(), "_state", None) == "TERMINATE"


def has_callbacks(waiter: Any) -> bool:
    """Whether finishing a waiter runs the user's code."""
    return bool(getattr(waiter, "_callback", None) or getattr(waiter, "_error_callback", None))


def set_outcome(waiter: Any, place: int, outcome: tuple[bool, Any], *, at_once: bool) -> None:
    """Give a waiter one task's outcome. With `at_once`, a `map` does not await its other tasks.

    The waiter is finished even if a callback raises, where the stock `_set` would leave it waiting.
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


def error_would_go_unseen(waiter: Any) -> bool:
    """Whether an error now would be a waiter's first, with no `error_callback` to report it."""
    is_first = getattr(waiter, "_success", True)
    return hasattr(waiter, "_event") and is_first and not waiter._error_callback


def unwrap_exception(wrapped: Any) -> tuple[BaseException, str] | None:
    """Return the exception and traceback text in a `pool.ExceptionWithTraceback`, or else None."""
    is_wrapped = type(wrapped).__name__ == "ExceptionWithTraceback"
    return (wrapped.exc, wrapped.tb) if is_wrapped else None


def pool_remote_traceback(package: str) -> Any:
    """Return the exception class by which a pool shows a worker's traceback."""
    return mp.submodule(package, "pool").RemoteTraceback


def _futures() -> Any:
    return mp.submodule("concurrent.futures", "process")


def executor_remote_traceback() -> Any:
    """Return the exception class by which an executor shows a worker's traceback."""
    return _futures()._RemoteTraceback


def wrap_exceptions_with(wrap: Callable[[BaseException, Any], object]) -> None:
    """Replace the executor's error wrapper, which kills the worker on a frozen dataclass error."""
    _futures()._ExceptionWithTraceback = wrap


def failed_result_item(work_id: int, error: BaseException, exit_pid: int) -> object:
    """Return the `_ResultItem` of a failed call. `exit_pid` is 0 unless its worker is exiting."""
    item = _futures()._ResultItem(work_id, exception=error)
    item.exit_pid = exit_pid or None
    return item


def wrap_calls(call_queue: Any, wrap: Callable[[object], object]) -> None:
    """Make one executor's call queue pickle `wrap(call)` in place of each call."""
    stock = _futures()._CallItem

    # `_SafeQueue._on_queue_feeder_error` needs a `_CallItem`. The pickle is `[work_id, call][1]`:
    # it begins with `work_id`, for `leading_numbers`, and loads as just the call.
    class Wrapped(stock):  # type: ignore[misc,valid-type]
        def __reduce__(self) -> tuple[Any, ...]:
            return operator.getitem, ([self.work_id, wrap(stock(**vars(self)))], 1)

    put, queue = type(call_queue).put, weakref.ref(call_queue)

    def put_wrapped(item: object, *args: Any, **kwargs: Any) -> None:
        put(queue(), Wrapped(**vars(item)) if type(item) is stock else item, *args, **kwargs)

    call_queue.put = put_wrapped


def mix_into_manager(call_queue: Any, mixin: type, **attributes: object) -> None:
    """Add a base and attributes to an executor's manager thread, which does not exist yet.

    The thread asks `call_queue.full()` before it sends any call, so a one-off `full` catches it.
    """
    queue = weakref.ref(call_queue)

    def full() -> bool:
        calls: Any = queue()
        thread: Any = threading.current_thread()
        if is_manager_thread(thread):
            del calls.full
            thread.__class__ = _with_mixin(mixin, thread.__class__)
            vars(thread).update(attributes)
        return bool(type(calls).full(calls))

    call_queue.full = full


@functools.cache
def _with_mixin(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


def is_manager_thread(thread: object) -> bool:
    return isinstance(thread, _futures()._ExecutorManagerThread)


def announce_worker(executor: Any, process: Any, popen: Any) -> None:
    """Make the manager thread watch a new worker. `submit` wakes it too early, before the start."""
    if executor._executor_manager_thread not in (None, threading.current_thread()):
        process._popen, process._sentinel = popen, popen.sentinel
        executor._processes[popen.pid] = process
        executor._executor_manager_thread_wakeup.wakeup()


def forks_workers_together() -> bool:
    """Whether an executor forks all its workers at the first `submit`. In early 3.10 it did not."""
    return hasattr(_futures().ProcessPoolExecutor, "_launch_processes")


def is_starting_all(executor: Any) -> bool:
    """Whether an executor is starting the first of all its workers, in the stock way."""
    if not forks_workers_together() or executor._safe_to_dynamically_spawn_children:
        return False
    is_stock = executor._spawn_process.__module__ == _futures().__name__
    return is_stock and not executor._processes and executor._max_workers > 1


def start_others_on_demand(executor: Any, loop: object, options: tuple[Any, ...]) -> None:
    """Make an executor that `is_starting_all` start a further worker only for a waiting call.

    `loop` and `options` are the first worker's target, and its arguments after the two queues. The
    stock `_adjust_process_count` can take a busy worker for idle, so we count the calls instead.
    """
    reference, make_process = weakref.ref(executor), executor._mp_context.Process
    waiting: list[Any] = []  # Made now, to get the names that they would have under fork.

    def adjust_process_count() -> None:
        owner: Any = reference()
        while waiting and len(owner._processes) < len(owner._pending_work_items):
            mp.set_call(waiting[0], loop, (owner._call_queue, owner._result_queue, *options))
            waiting[0].start()
            owner._processes[waiting[0].pid] = waiting[0]
            del waiting[0]

    executor._spawn_process = lambda: waiting.append(make_process())
    executor._adjust_process_count = adjust_process_count
    executor._safe_to_dynamically_spawn_children = True


def executor_parts(executor: Any) -> tuple[Any, Any, dict[int, Any]]:
    """Return an executor's queues of calls and of results, and its processes by pid."""
    return executor._call_queue, executor._result_queue, executor._processes


def abort_executor(executor: Any) -> None:
    """Terminate the workers of an executor that has unfinished work, which then fails."""
    if executor._pending_work_items:
        for process in list((executor._processes or {}).values()):
            process.terminate()


def mark_broken(executor: Any, text: str) -> None:
    """Make `submit` raise `BrokenProcessPool`, unless the executor is None."""
    if executor is not None:
        executor._broken = text


def is_shutting_down(executor: Any) -> bool:
    """Whether an executor takes no more work. None stands for one that has been collected."""
    return executor is None or bool(executor._shutdown_thread) or executors_are_exiting()


def executors_are_exiting() -> bool:
    """Whether `concurrent.futures.process._python_exit` has begun to wait for all executors."""
    return bool(_futures()._global_shutdown)
