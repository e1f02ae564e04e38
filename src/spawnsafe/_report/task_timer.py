"""Times a worker's tasks, in shared memory that the parent can read even if the worker is killed.

The memory holds 64-bit integers: first the end of any worker's latest task, then a slot for each
worker. Times are from `perf_counter_ns`, a clock that all processes share. The parent's `measuring`
makes each `TaskTimer`, which travels to the workers as a hook of `_supervision.attach`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from time import perf_counter_ns, process_time_ns
from typing import Any

from .._compat import mp, pools
from .._supervision.worker_loops import StatusTable

LATEST_END, _FIRST_SLOT = 0, 1
# A slot: when the worker first asked for a task; when its first and its present task (or 0) began;
# its total busy and CPU time; its finished tasks; the bytes of its tasks and results; and from
# SPANS on, for each task, its start, its end, and its function's name in UTF-8.
READY, FIRST_START, TASK_START, BUSY, CPU, COUNT, MOVED, SPANS = range(8)
SPAN_WORDS, _NAME_BYTES = 8, 48
_CPU_INTERVAL = 2_000_000  # Nanoseconds between readings of the CPU time, which are system calls.


class TaskTimer:
    """The worker hook for up to `size` consecutively numbered processes, from `process` on."""

    def __init__(self, process: Any, size: int, max_spans: int) -> None:
        self._size, self._first_number = size, mp.number_of(process)
        self.slot_width = SPANS + SPAN_WORDS * max_spans
        length = _FIRST_SLOT + size * self.slot_width
        self.table = StatusTable.create(mp.package_of(process), length)

    def slot_of(self, process: Any) -> int | None:
        """Return the index at which a worker's slot begins, or None if it has no slot here."""
        index = mp.number_of(process) - self._first_number
        return _FIRST_SLOT + index * self.slot_width if 0 <= index < self._size else None

    @contextlib.contextmanager
    def __call__(self, process: Any) -> Iterator[None]:
        """In the worker, wrap the queue from which its loop takes tasks."""
        slot = self.slot_of(process)
        if slot is None:
            yield
            return
        watch = _Stopwatch(self.table.words, self.table.words[slot : slot + self.slot_width])
        target, arguments, _ = mp.call_of(process)
        args = list(arguments)
        if pools.worker_type_of(process) != pools.LOADER:
            watch.count_bytes(mp.submodule(mp.package_of(process), "connection")._ConnectionBase)
        if pools.is_guarded(process):  # `worker_loops` gives the loop its queue, so wrap the loop.
            args[pools.GUARDED_LOOP] = functools.partial(_run_loop, watch, args[pools.GUARDED_LOOP])
        else:
            index = pools.task_queue_position(process)
            args[index] = _TimedQueue(watch, args[index])
        mp.set_call(process, target, tuple(args))
        try:
            yield
        finally:
            watch.end_task()


def _name_field(slot: memoryview, index: int) -> memoryview:
    start = SPANS + SPAN_WORDS * index
    return slot[start + 2 : start + SPAN_WORDS].cast("B")


def name_in(slot: memoryview, index: int) -> str:
    """Return the function's name for a worker's task of this index, or "" if it is not known."""
    return bytes(_name_field(slot, index)).rstrip(b"\0").decode(errors="ignore")


def _function_name(task: Any) -> str:
    """Name the user's function in a pool's or executor's task. A loader's task has none."""
    is_call = len(task) == 5 if type(task) is tuple else hasattr(task, "fn")
    function = pools.call_in_task(task)[0] if is_call else None
    while type(function) is functools.partial:
        function = function.func
    return "" if function is None else str(getattr(function, "__name__", type(function).__name__))


def _run_loop(watch: _Stopwatch, loop: Callable[..., None], tasks: Any, *rest: Any) -> None:
    loop(_TimedQueue(watch, tasks), *rest)


class _Stopwatch:
    """Fills a slot. A worker is busy from the moment that it has a task until it asks again."""

    def __init__(self, words: memoryview, slot: memoryview) -> None:
        self._words, self._slot = words, slot
        self._task_start = self._busy = self._count = self._cpu_at_start = self._cpu_due = 0
        self._max_spans = (len(slot) - SPANS) // SPAN_WORDS

    def wrap_get(self, get: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a task queue's `get`. The wrapper runs for every task, so it does little."""
        slot, end_task = self._slot, self.end_task

        def timed_get(*args: Any, **kwargs: Any) -> Any:
            if self._task_start:
                end_task()
            elif not slot[READY]:
                slot[READY], self._cpu_at_start = perf_counter_ns(), process_time_ns()
            task = get(*args, **kwargs)
            if task is not None:  # None tells the worker to exit.
                slot[TASK_START] = self._task_start = perf_counter_ns()
                if not self._count:
                    slot[FIRST_START] = self._task_start
                if self._count < self._max_spans:
                    name = _function_name(task).encode(errors="replace")[:_NAME_BYTES]
                    _name_field(slot, self._count)[: len(name)] = name
            return task

        return timed_get

    def count_bytes(self, connection: Any) -> None:
        """Patch the class of a pool's pipes, in a worker that ends with its pool."""
        slot, receive, send = self._slot, connection.recv_bytes, connection.send_bytes

        def recv_bytes(pipe: object, *args: Any) -> Any:
            message = receive(pipe, *args)
            slot[MOVED] += len(message)
            return message

        def send_bytes(pipe: object, message: Any, *args: Any) -> None:
            slot[MOVED] += memoryview(message).nbytes
            send(pipe, message, *args)

        connection.recv_bytes, connection.send_bytes = recv_bytes, send_bytes

    def end_task(self) -> None:
        slot, start, count = self._slot, self._task_start, self._count
        if start:
            self._words[LATEST_END] = now = perf_counter_ns()
            slot[TASK_START] = self._task_start = 0
            slot[BUSY] = self._busy = self._busy + now - start
            if count < self._max_spans:
                slot[SPANS + SPAN_WORDS * count], slot[SPANS + SPAN_WORDS * count + 1] = start, now
            slot[COUNT] = self._count = count + 1
            if now > self._cpu_due:
                slot[CPU] = process_time_ns() - self._cpu_at_start
                self._cpu_due = now + _CPU_INTERVAL


class _TimedQueue:
    def __init__(self, watch: _Stopwatch, queue: Any) -> None:
        self._queue = queue
        self.get = watch.wrap_get(queue.get)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)
