"""In a worker, times each task, and writes that where the parent can read it at any moment."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from time import perf_counter_ns, process_time_ns
from typing import Any

from .._compat import mp, pools
from .._supervision.worker_loops import StatusTable

# The board's first word has the end of the latest task. Each worker then has these, and its spans.
LATEST, FIRST_SLOT = 0, 1
READY, FIRST, SINCE, BUSY, CPU, COUNT, SPANS = range(7)
_WORTH_A_CALL = 2_000_000  # Nanoseconds. Asking for the CPU time is a system call.


class Gauge:
    """Goes with up to `size` workers that are started one after another."""

    def __init__(self, process: Any, size: int, spans: int) -> None:
        self.size = size
        self.width = SPANS + 2 * spans
        self.board = StatusTable.for_workers(mp.package_of(process), FIRST_SLOT + size * self.width)
        self._first = mp.number_of(process)

    def slot_of(self, process: Any) -> int | None:
        """Return the place of a worker's first word, or None if it is not one of these."""
        place = mp.number_of(process) - self._first
        return FIRST_SLOT + place * self.width if 0 <= place < self.size else None

    @contextlib.contextmanager
    def __call__(self, process: Any) -> Iterator[None]:
        slot = self.slot_of(process)
        if slot is None:
            yield
            return
        watch = _Stopwatch(self.board.words[LATEST:], self.board.words[slot : slot + self.width])
        target, arguments, _ = mp.call_of(process)
        given = list(arguments)
        if pools.is_guarded(process):
            given[pools.GUARDED_LOOP] = functools.partial(_loop, watch, given[pools.GUARDED_LOOP])
        else:
            place = pools.LOADER_INDEXES if pools.worker_type_of(process) == pools.LOADER else 0
            given[place] = _TimedQueue(watch, given[place])
        mp.set_call(process, target, tuple(given))
        try:
            yield
        finally:
            watch.stop()


def _loop(watch: _Stopwatch, loop: Callable[..., None], tasks: Any, *rest: Any) -> None:
    loop(_TimedQueue(watch, tasks), *rest)


class _Stopwatch:
    """A worker is busy from the moment that it has a task until it asks for the next."""

    def __init__(self, latest: Any, own: Any) -> None:
        self._latest, self._own = latest, own
        self._since = self._busy = self._count = self._cpu_at_start = self._cpu_due = 0
        self._most_spans = (len(own) - SPANS) // 2

    def timing(self, get: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap what takes a task. This runs for each, so it does little."""
        own, stop = self._own, self.stop

        def timed(*args: Any, **kwargs: Any) -> Any:
            if self._since:
                stop()
            elif not own[READY]:
                own[READY], self._cpu_at_start = perf_counter_ns(), process_time_ns()
            task = get(*args, **kwargs)
            if task is not None:
                own[SINCE] = self._since = perf_counter_ns()
                if not self._count:
                    own[FIRST] = self._since
            return task

        return timed

    def stop(self) -> None:
        own, since, count = self._own, self._since, self._count
        if since:
            self._latest[0] = now = perf_counter_ns()
            own[SINCE] = self._since = 0
            own[BUSY] = self._busy = self._busy + now - since
            if count < self._most_spans:
                own[SPANS + 2 * count], own[SPANS + 2 * count + 1] = since, now
            own[COUNT] = self._count = count + 1
            if now > self._cpu_due:
                own[CPU] = process_time_ns() - self._cpu_at_start
                self._cpu_due = now + _WORTH_A_CALL


class _TimedQueue:
    def __init__(self, watch: _Stopwatch, queue: Any) -> None:
        self._queue = queue
        self.get = watch.timing(queue.get)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)
