"""The parent's side of a guarded `ProcessPoolExecutor`. It still breaks when a worker dies."""

from __future__ import annotations

import _thread
import contextlib
import select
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
from .._messages import (
    remote_exception,  # noqa: F401
    sending,
)
from .._pickling.placeholder import error_summary
from . import worker_deaths, worker_loops
from .worker_deaths import MessageReader, NoProcess
from .worker_loops import NOT_LOADED, NOT_STARTED

# SECTION: Ends an executor's workers after Ctrl-C. They survive it, and the way out would wait for them.


_POLLS, _PAUSE, _DEEPEST = 100, 0.05, 8
# Whether workers are left to hear an interrupt themselves. In a notebook they may not.
waits_for_tasks = _state.Value(True)


class Interrupts:
    """Watches for one executor."""

    def __init__(self, executor: Callable[[], Any], processes: dict[int, Any]) -> None:
        self._executor = executor
        self._processes = processes
        self._is_watching = False
        self._earlier = id(_in_main_thread())  # The executor may be a part of answering that one.

    def note_interrupted_task(self) -> None:
        """The main thread may take a moment to get to the executor's shutdown."""
        if not self.end_workers_if_leaving() and not self._is_watching:
            with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
                _thread.start_new_thread(self._watch, ())
                self._is_watching = True

    def _watch(self) -> None:
        for _ in range(_POLLS):
            time.sleep(_PAUSE)
            if self.end_workers_if_leaving():
                break
        self._is_watching = False

    def end_workers_if_leaving(self) -> bool:
        """Do so if the executor is being shut down on account of an interrupt, and say whether."""
        error = _in_main_thread() if pools.is_shutting_down(self._executor()) else None
        if error is None or id(error) == self._earlier:
            return False
        for process in list(self._processes.values()):
            process.terminate()
        return True


def _in_main_thread() -> KeyboardInterrupt | None:
    """Return the interrupt that the main thread is handling, or with which the program ends."""
    error: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = error[1] if type(error) is tuple else error
    for _ in range(_DEEPEST):  # On its way out, the thread may be handling another error just now.
        if error is not None and not isinstance(error, KeyboardInterrupt):
            error = error.__context__ or error
    if error is None and pools.executors_are_exiting() and not hasattr(sys, "ps1"):
        error = getattr(sys, "last_value", None)
    return error if isinstance(error, KeyboardInterrupt) else None


_TICK_MS = 500


class ExecutorGuard:
    """Holds neither the executor nor its queues, since dropping those is what ends them."""

    def __init__(self, executor: Any) -> None:
        call_queue, result_queue, processes = pools.executor_parts(executor)
        results = pools.ends_of(result_queue)
        self._desk = worker_loops.ExecutorQueues(pools.ends_of(call_queue), results)
        self._executor = weakref.ref(executor)
        self._listener = _Listener(
            self._executor, MessageReader(results.reader, read_ahead=False), processes
        )
        results.reader.recv = self._listener.receive
        pools.mix_into_manager(call_queue, _Manager, listener=self._listener)
        pickler = pools.pickler_of(mp.PACKAGES[0], "queues")
        if sending.carrying_code(pickler) is not pickler:
            pools.wrap_calls(call_queue, lambda call: sending.Envelope(call, pickler, "task"))

    def launch(self, process: Any, start: Callable[[Any], Any]) -> Any:
        """Start a worker, and return its `Popen`."""
        loop, (_, _, initializer, initargs, *options), _ = mp.call_of(process)
        mp.set_call(
            process,
            worker_loops.run_executor_worker,
            (self._desk, None, initializer, initargs, loop, *options),
        )
        try:
            popen = start(process)
        except Exception as error:
            if not pools.is_manager_thread(threading.current_thread()):
                raise
            self._listener.start_error = error  # Raising would end that thread, and so hang.
            return NoProcess(1, connection.Pipe(duplex=False)[0])
        executor = self._executor()
        if executor is not None:
            pools.announce_worker(executor, process, popen)
        return popen


class _Listener:
    """Reads the results, and knows why the executor breaks."""

    def __init__(
        self, executor: Callable[[], Any], inlet: MessageReader, processes: dict[int, Any]
    ) -> None:
        self.start_error: BaseException | None = None
        self.interrupts = Interrupts(executor, processes)
        self._inlet = inlet
        self._processes = processes

    def receive(self) -> Any:
        message = self._inlet.receive(lambda: bool(self.ended()))
        if message is None:
            if self.ended():
                raise EOFError("a worker died while it sent a result")
            return None
        try:
            content = pools.pickler_of(mp.PACKAGES[0], "connection").loads(message)
        except (Exception, SystemExit) as error:
            work_id, exit_pid = pools.leading_numbers(message, 2)
            failure = worker_deaths.not_loaded("result", error, in_executor=True)
            return pools.failed_result_item(work_id, failure, exit_pid)
        if type(content) is not tuple:
            return content
        work_id, number, item = content
        if work_id == NOT_LOADED:
            return pools.failed_result_item(
                number, worker_deaths.not_loaded("task", item, in_executor=True), 0
            )
        if work_id == NOT_STARTED:  # That worker ends next, which breaks the executor.
            self.start_error = item
            return None
        if isinstance(item.exception, KeyboardInterrupt):
            self.interrupts.note_interrupted_task()
        return item

    def ended(self) -> list[Any]:
        """Return the workers that have ended."""
        processes = list(self._processes.values())
        ready = connection.wait([process.sentinel for process in processes], 0)
        return [p for p in processes if p.sentinel in ready or p.exitcode is not None]

    def reason(self) -> str | None:
        """Return why the executor is broken."""
        if self.start_error is not None:
            return f"A worker failed to start: {error_summary(self.start_error)}"
        for process in self.ended():
            process.join(1)
            if process.exitcode is not None:
                return worker_deaths.death(process.pid, process.exitcode, "")
        return None


class _Manager:
    """Mixed into the manager thread's class."""

    def wait_result_broken_or_wakeup(self: Any) -> Any:
        if not waits_for_tasks.value:
            self.listener.interrupts.end_workers_if_leaving()
        if sys.platform == "win32":
            from .._compat import windows

            if not windows.has_console():  # The workers then do not hear of an interrupt.
                self.listener.interrupts.end_workers_if_leaving()
        else:  # A dead worker's sentinel stays open for as long as a process that it has forked.
            waiter = select.poll()
            readers = (pools.ends_of(self.result_queue).reader, self.thread_wakeup._reader)
            for each in (*readers, *(p.sentinel for p in list(self.processes.values()))):
                waiter.register(each, select.POLLIN)
            while not waiter.poll(_TICK_MS):
                if self.listener.ended() and not waiter.poll(0):
                    return None, True, None
        return super().wait_result_broken_or_wakeup()  # type: ignore[misc]

    def terminate_broken(self: Any, cause: object, *rest: object) -> None:
        reason, origin = self.listener.reason(), self.listener.start_error
        text = "The process pool is not usable anymore." + (f"\n  {reason}" if reason else "")

        def explaining(future: Any) -> object:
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
        if sys.version_info < (3, 11):  # Its feeder would wait for ever on a full pipe.
            pools.ends_of(self.call_queue).reader.close()
        super().terminate_broken(None if reason else cause, *rest)  # type: ignore[misc]
        pools.mark_broken(self.executor_reference(), text)
