"""The parent's supervision (*guard*) of a `ProcessPoolExecutor`, which `attach` sets up.

The executor still breaks when a worker dies, but says why and does not hang. A task or result that
cannot be unpickled fails only its own future. The *manager* is the executor's own thread, which
reads results. A process's *sentinel* is a descriptor that becomes ready when the process ends.
"""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from multiprocessing import connection
from types import SimpleNamespace
from typing import Any

from .. import _state
from .._compat import mp, pools
from .._compat.polling import poller_for

# `remote_exception` is imported early since it defines named tuples. Their `eval` would clear
# CPython's note of an unhandled KeyboardInterrupt, and so change the program's exit status.
from .._messages import remote_exception, sending  # noqa: F401
from .._pickling.placeholder import error_summary
from . import worker_deaths, worker_loops

_POLL_MS = 500
_SHUTDOWN_POLLS, _SHUTDOWN_POLL_SECONDS = 100, 0.05
_MOST_CONTEXTS = 8  # How far to follow an exception's `__context__`.
# Whether Ctrl-C is trusted to reach the workers. A notebook clears this, and we then end them.
waits_for_tasks = _state.Value(True)


class ExecutorGuard:
    """Holds neither the executor nor its queues, so that a dropped executor still shuts down."""

    def __init__(self, executor: Any) -> None:
        call_queue, result_queue, processes = pools.executor_parts(executor)
        results = pools.queue_ends(result_queue)
        self._queues = worker_loops.ExecutorQueues(pools.queue_ends(call_queue), results)
        self._executor = weakref.ref(executor)
        self._result_reader = _ResultReader(self._executor, results.reader, processes)
        results.reader.recv = self._result_reader.receive
        pools.mix_into_manager(call_queue, _ManagerMixin, result_reader=self._result_reader)
        pickler = pools.pickler_of(mp.PACKAGES[0], "queues")
        if sending.with_code_by_value(pickler) is not pickler:
            pools.wrap_calls(call_queue, lambda call: sending.Envelope(call, pickler, "task"))

    def launch(self, process: Any, start: Callable[[Any], Any]) -> Any:
        """Start a worker, and return its `Popen`."""
        loop, (_, _, initializer, initargs, *options), _ = mp.call_of(process)
        arguments = (self._queues, None, initializer, initargs, loop, *options)
        mp.set_call(process, worker_loops.run_executor_worker, arguments)
        try:
            popen = start(process)
        except Exception as error:
            if not pools.is_manager_thread(threading.current_thread()):
                raise
            self._result_reader.start_error = error  # Raising would end that thread, and so hang.
            return worker_deaths.NoProcess(1, connection.Pipe(duplex=False)[0])
        executor = self._executor()
        if executor is not None:
            pools.announce_worker(executor, process, popen)
            # Under fork an initializer runs in every worker, and the program may count on that.
            may_wait = pools.STARTS_ON_DEMAND and initializer is None
            keep = getattr(popen, "keep_snapshot", None)  # Only our own `Popen`s have it.
            if may_wait and keep is not None and pools.is_starting_all(executor) and keep():
                pools.start_others_on_demand(executor, loop, (initializer, initargs, *options))
        return popen


class _ResultReader:
    """Reads the results, and knows why the executor breaks."""

    def __init__(self, executor: Callable[[], Any], reader: Any, processes: dict[int, Any]) -> None:
        self.start_error: BaseException | None = None
        self.interrupts = _InterruptWatcher(executor, processes)
        self._messages = worker_deaths.MessageReader(reader, read_ahead=False)
        self._processes = processes

    def receive(self) -> Any:
        """Replaces `recv` of the result pipe. The manager thread ignores None."""
        message = self._messages.receive(lambda: bool(self.ended_workers()))
        if message is None:
            if self.ended_workers():
                raise EOFError("a worker died while it sent a result")
            return None
        try:
            content = pools.pickler_of(mp.PACKAGES[0], "connection").loads(message)
        except (Exception, SystemExit) as error:
            work_id, exit_pid = pools.leading_numbers(message, 2)
            failure = worker_deaths.load_error("result", error, in_executor=True)
            return pools.failed_result_item(work_id, failure, exit_pid)
        if type(content) is not tuple:  # The pid of a worker that was told to end.
            return content
        work_id, number, item = content
        if work_id == worker_loops.NOT_LOADED:  # Then `number` is the task's work id.
            failure = worker_deaths.load_error("task", item, in_executor=True)
            return pools.failed_result_item(number, failure, 0)
        if work_id == worker_loops.NOT_STARTED:  # That worker ends next, which breaks the executor.
            self.start_error = item
            return None
        if isinstance(item.exception, KeyboardInterrupt):
            self.interrupts.note_interrupted_task()
        return item

    def ended_workers(self) -> list[Any]:
        processes = list(self._processes.values())
        ready = connection.wait([process.sentinel for process in processes], 0)
        return [p for p in processes if p.sentinel in ready or p.exitcode is not None]

    def why_broken(self) -> str | None:
        if self.start_error is not None:
            return f"A worker failed to start: {error_summary(self.start_error)}"
        for process in self.ended_workers():
            process.join(1)
            if process.exitcode is not None:
                return worker_deaths.death_message(process.pid, process.exitcode, "")
        return None


class _ManagerMixin:
    """Overrides two methods of `_ExecutorManagerThread`, and is given a `result_reader`."""

    def wait_result_broken_or_wakeup(self: Any) -> Any:
        if not waits_for_tasks.value:
            self.result_reader.interrupts.end_workers_if_due()
        if sys.platform == "win32":
            from .._compat import windows

            if not windows.has_console():  # The workers then do not receive Ctrl-C.
                self.result_reader.interrupts.end_workers_if_due()
        else:  # Poll, since a process that a dead worker has forked keeps its sentinel open.
            readers = (pools.queue_ends(self.result_queue).reader, self.thread_wakeup._reader)
            poller = poller_for(*readers, *(p.sentinel for p in list(self.processes.values())))
            while not poller.poll(_POLL_MS):
                if self.result_reader.ended_workers() and not poller.poll(0):
                    return None, True, None  # No result, is broken, no cause.
        return super().wait_result_broken_or_wakeup()  # type: ignore[misc]

    def terminate_broken(self: Any, cause: object, *rest: object) -> None:
        reason, origin = self.result_reader.why_broken(), self.result_reader.start_error
        text = "The process pool is not usable anymore." + (f"\n  {reason}" if reason else "")

        def explaining(future: Any) -> object:
            """Wrap a future, to add `reason` to the error that the stock method gives it."""

            def set_exception(error: BaseException) -> None:
                pools.mark_broken(self.executor_reference(), text)
                if reason and reason not in str(error):
                    error.args = (f"{error}\n  {reason}",)
                    error.__cause__ = origin or error.__cause__
                with contextlib.suppress(InvalidStateError):  # It was cancelled.
                    future.set_exception(error)

            return SimpleNamespace(set_exception=set_exception)

        with self.shutdown_lock:  # Before 3.12, a `submit` at this moment would hang.
            pools.mark_broken(self.executor_reference(), text)
        for item in list(self.pending_work_items.values()):
            item.future = explaining(item.future)
        if sys.version_info < (3, 11):  # The feeder thread would wait for ever on a full pipe.
            pools.queue_ends(self.call_queue).reader.close()
        super().terminate_broken(None if reason else cause, *rest)  # type: ignore[misc]
        pools.mark_broken(self.executor_reference(), text)


class _InterruptWatcher:
    """Ends an executor's workers after Ctrl-C. They survive it, and would delay `shutdown`."""

    def __init__(self, executor: Callable[[], Any], processes: dict[int, Any]) -> None:
        self._executor = executor
        self._processes = processes
        self._is_watching = False
        # An executor that is made while an interrupt is being handled must ignore that interrupt.
        self._earlier_id = id(_current_interrupt())

    def note_interrupted_task(self) -> None:
        """Watch for a few seconds, since the main thread may not have reached `shutdown` yet."""
        if not self.end_workers_if_due() and not self._is_watching:
            with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
                _thread.start_new_thread(self._watch, ())
                self._is_watching = True

    def _watch(self) -> None:
        for _ in range(_SHUTDOWN_POLLS):
            time.sleep(_SHUTDOWN_POLL_SECONDS)
            if self.end_workers_if_due():
                break
        self._is_watching = False

    def end_workers_if_due(self) -> bool:
        """Terminate the workers and return True, if an interrupt is shutting the executor down."""
        error = _current_interrupt() if pools.is_shutting_down(self._executor()) else None
        if error is None or id(error) == self._earlier_id:
            return False
        for process in list(self._processes.values()):
            process.terminate()
        return True


def _current_interrupt() -> KeyboardInterrupt | None:
    """Return the interrupt that the main thread is handling, or with which the program ends."""
    error: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = error[1] if type(error) is tuple else error  # A tuple before Python 3.12.
    for _ in range(_MOST_CONTEXTS):  # While it unwinds, the thread may be handling another error.
        if error is not None and not isinstance(error, KeyboardInterrupt):
            error = error.__context__ or error
    if error is None and pools.executors_are_exiting() and not hasattr(sys, "ps1"):
        error = getattr(sys, "last_value", None)
    return error if isinstance(error, KeyboardInterrupt) else None
