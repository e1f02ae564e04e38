"""The parent's supervision (*guard*) of a `Pool`: every task that is sent gets exactly one answer.

`attach` makes the guard. The pool keeps its threads, pipes and scheduling, but calls the guard:

    task handler   -> _put --- task pipe, one lock for readers ----> workers
    result handler <- _get <-- result pipe, one lock for writers --- workers
                       ^------ wake-up pipe <-- any thread that has found a failure
    any thread: _handle_deaths <-- StatusTable (shared memory) <---- workers

When a worker dies, the table tells which task to fail, and whether a lock must be freed. A *job* is
one call, such as `map`. A task's *number* is its place in the order of sending. A worker's
*sentinel* is a descriptor that becomes ready when the worker ends.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing import connection
from time import monotonic
from typing import Any

from .._compat import mp, pools
from .._compat.polling import poller_for
from .._compat.records import NamedTuple
from .._errors import WorkerLostError
from .._messages import sending
from .._pickling import placeholder
from . import worker_deaths, worker_loops
from .worker_loops import NOBODY, READER, STARTING, TAKEN, TERMINATING, WRITER, StatusTable

TaskId = tuple[Any, int]  # A task's job, and its index in that job.

# Attempts to start a worker: few, as each may import torch, and fewer if it raised, as that recurs.
_ATTEMPTS_IF_RAISED, _MOST_ATTEMPTS = 2, 3
_POLL_SECONDS = 0.5  # We poll, since a child that a dead worker forked keeps its sentinel open.
_SENDER_WAIT, _LOCK_WAIT = 0.002, 0.02  # Seconds for one try at the sender's or a worker's lock.
_SURELY_LOST = 2.0  # Seconds for which a lock may be held with no holder in the status table.
_NO_RESULT = (None, 0, None)  # The result handler skips this, and checks whether it has finished.
_DOING = {
    worker_loops.LOADING: " while it loaded this task",
    worker_loops.RUNNING: " while it ran this task",
    worker_loops.PICKLING: " while it pickled this task's result",
    worker_loops.WRITING: " while it sent this task's result",
}


class _Death(NamedTuple):
    """A worker that has ended, and what it last wrote in the status table."""

    worker_id: int
    pid: int | None
    code: int
    stage: int
    task_number: int
    interrupted: bool


class _Failure(NamedTuple):
    task_id: TaskId | None
    error: BaseException
    warn_if_unseen: bool  # Whether to print the error if the program never calls `get`.


class PoolGuard:
    """Holds neither the pool nor its queues, so that dropping the pool closes them."""

    def __init__(self, pool: Any, tasks: Any, results: Any) -> None:
        package = mp.package_of(tasks)
        self._size, self._jobs, self._wake_pool = pools.pool_parts(pool)
        self._tasks, self._results = pools.queue_ends(tasks), pools.queue_ends(results)
        status = StatusTable.create(package, self._size)
        self._words = status.words
        self._queues = worker_loops.PoolQueues(package, self._tasks, self._results, status)
        self._pickler = sending.with_code_by_value(pools.pickler_of(package, "connection"))
        self._workers = _WorkerRegistry(status)
        self._pipe = _TaskPipe(self._tasks, status.words)
        self._messages = worker_deaths.MessageReader(self._results.reader, read_ahead=True)
        self._wakeup = _Wakeup(self._results.reader)
        self._failures: collections.deque[_Failure] = collections.deque()
        self._deferred: collections.deque[Callable[[], None]] = collections.deque()
        self._repair_lock = threading.Lock()
        self._given_up = 0  # How many workers could not be started in any attempt.
        self._start_error: BaseException | None = None
        self._is_broken = self._is_finishing = self._is_stopping = False
        pools.take_over_pool(pool, self._put, self._get, self._finish, self._stop)

    def launch(self, process: Any, start: Callable[[Any], Any]) -> Any:
        """Start a worker, and return its `Popen`."""
        is_replacement = mp.is_pool_supervisor(threading.current_thread())
        if is_replacement:
            self._handle_deaths()
        loop, (_, _, initializer, initargs, *options), _ = mp.call_of(process)
        while (worker_id := self._workers.new_id()) is not None:
            arguments = (self._queues, worker_id, initializer, initargs, loop, *options)
            mp.set_call(process, worker_loops.run_pool_worker, arguments)
            try:
                popen = start(process)
            except BaseException as error:
                self._workers.note_not_started(worker_id)
                if not is_replacement:
                    raise
                self._note_failed_start(error)  # Raising would end the pool's supervising thread.
            else:
                self._workers.note_started(worker_id, popen)
                return popen
        self._given_up += 1
        if self._given_up >= self._size:
            self._defer(self._fail_all_tasks)
        mp.hide_sentinel(process)
        return worker_deaths.NoProcess(None, None)  # The pool counts it, and so stops replacing.

    def _put(self, task: Any) -> None:
        """Send a task, or the None that ends a worker."""
        task_id = task and task[:2]
        self._pipe.send(task_id, sending.dump(self._pickler, task, task and "task"))
        if self._is_broken and self._start_error is not None:  # No worker could be started.
            self._fail(task_id, self._start_error, warn_if_unseen=False)

    def _finish(self, _sentinel: None) -> None:
        self._is_finishing = True
        self._wakeup.wake()

    def _stop(self) -> None:
        """For `Pool.terminate`, stop the workers' reading, even if a dead one has the lock.

        The stock pool keeps that lock, and so waits for ever for a worker that survives SIGTERM.
        """
        self._is_stopping = True
        lock = self._tasks.read_lock
        while True:
            with self._repair_lock:
                if lock.acquire(timeout=_LOCK_WAIT) or self._is_lost(lock, READER):
                    self._pipe.close()
                    self._words[TERMINATING], self._words[READER] = True, NOBODY
                    lock.release()
                    return
            self._handle_deaths()

    def _get(self) -> Any:
        """Return the next result to the result handler, in whose thread failures are delivered."""
        while not pools.is_terminated():
            if self._failures:
                self._deliver_failure(*self._failures.popleft())
                return _NO_RESULT
            due = len(self._deferred)  # Counted before the pipe is found empty: see `_defer`.
            message = self._messages.receive(self._gives_up)
            if message is not None:
                return self._load_result(message)
            for _ in range(due):
                self._deferred.popleft()()
            # Workers are watched to the end: one that dies holding a lock would block the others.
            exiting = self._workers.sentinels() if self._is_finishing else []
            if self._is_finishing and not exiting and not self._jobs:
                break
            if not due and not self._wakeup.wait(_POLL_SECONDS, exiting):
                self._handle_deaths()
        raise EOFError  # This ends the result handler.

    def _gives_up(self) -> bool:
        """Whether to stop waiting for the rest of a result, as when its writer has died."""
        self._handle_deaths()
        return pools.is_terminated() or self._workers.is_dead(self._words[WRITER])

    def _load_result(self, message: bytes) -> Any:
        try:
            result = job, index, outcome = self._pickler.loads(message)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(ValueError):  # The message is truncated: its writer has died.
                job, index = pools.leading_numbers(message, 2)
                self._fail((job, index), worker_deaths.load_error("result", error))
            return _NO_RESULT
        if job == worker_loops.NOT_STARTED:
            self._note_failed_start(outcome[1])
        elif job == worker_loops.NOT_LOADED:  # Then `index` is the task's number.
            self._fail(self._pipe.id_of(index), worker_deaths.load_error("task", outcome[1]))
        elif self._pipe.unanswered.pop((job, index), None) is not None:
            if not pools.has_callbacks(self._jobs.get(job)):
                return result
            self._set_outcome(job, index, outcome, at_once=False)
        return _NO_RESULT

    def _fail(self, task: TaskId | None, error: BaseException, warn_if_unseen: bool = True) -> None:
        """From any thread, have a task fail, unless it is answered first."""
        self._failures.append(_Failure(task, error, warn_if_unseen))
        self._wakeup.wake()

    def _deliver_failure(self, task_id: TaskId | None, error: BaseException, warn: bool) -> None:
        if task_id is not None and self._pipe.unanswered.pop(task_id, None) is not None:
            pending = self._jobs.get(task_id[0])
            if warn and pending is not None and pools.error_would_go_unseen(pending):
                pending._spawnsafe_reminder = placeholder.UnseenTaskError(error)
            self._set_outcome(*task_id, (False, error), at_once=True)

    def _set_outcome(self, job: int, index: int, outcome: Any, *, at_once: bool) -> None:
        """Answer a task here, since a callback that raises would end the stock result handler."""
        pending = self._jobs.get(job)
        try:
            if pending is not None:
                pools.set_outcome(pending, index, outcome, at_once=at_once)
        except (Exception, SystemExit):
            details = traceback.format_exc().rstrip()
            placeholder.print_notice(f"a pool's callback raised:\n{details}")

    def _defer(self, action: Callable[[], None]) -> None:
        """Have `_get` call `action` once it has read all that the workers have written so far."""
        self._deferred.append(action)
        self._wakeup.wake()

    def _handle_deaths(self) -> None:
        """Deal with the workers that have ended. Any thread may call this, and it never waits."""
        for death in self._workers.deaths():
            holds_lock = death.worker_id in (self._words[READER], self._words[WRITER])
            if death.code == 0 and death.stage == worker_loops.IDLE and not holds_lock:
                continue
            # A result, or the reason for a failed start, may be in the pipe: read that first.
            if death.stage == worker_loops.WRITING or self._words[WRITER] == death.worker_id:
                self._defer(functools.partial(self._died_writing, death))
            elif death.stage in _DOING:
                self._lose_task(death, _DOING[death.stage], death.task_number)
            elif death.stage == STARTING and not death.interrupted:
                self._defer(functools.partial(self._died_starting, death))
            raised_at_start = death.stage == STARTING and death.code == 1
            if not self._is_stopping and not raised_at_start:
                threading.Thread(target=self._free_locks, args=(death,), daemon=True).start()
            self._wake_pool()

    def _lose_task(self, death: _Death, doing: str, number: int) -> None:
        if death.interrupted:
            text = f"Worker process {death.pid} was interrupted{doing}."
        else:
            text = worker_deaths.death_message(death.pid, death.code, doing)
        error = WorkerLostError(f"{text}\n  The task is not run again. The pool's others go on.")
        if not self._is_stopping:
            self._fail(self._pipe.id_of(number), error, warn_if_unseen=not death.interrupted)

    def _died_writing(self, death: _Death) -> None:
        if death.stage in _DOING:
            self._lose_task(death, _DOING[death.stage], death.task_number)
        if self._words[WRITER] == death.worker_id:
            self._words[WRITER] = NOBODY
            self._results.write_lock.release()

    def _died_starting(self, death: _Death) -> None:
        if self._start_error is None:
            text = worker_deaths.death_message(death.pid, death.code, " as it started")
            self._note_failed_start(WorkerLostError(text))

    def _note_failed_start(self, error: BaseException) -> None:
        if self._start_error is None and not self._is_stopping:
            summary = placeholder.error_summary(error).splitlines()[0]
            placeholder.print_notice(f"a pool's worker failed to start: {summary}")
        self._start_error = error

    def _fail_all_tasks(self) -> None:
        """No worker is left or will come, so fail every task with the last start's error."""
        self._is_broken = True
        self._pipe.close()
        assert self._start_error is not None
        for task_id in self._pipe.unanswered.copy():
            self._fail(task_id, self._start_error, warn_if_unseen=False)

    def _free_locks(self, death: _Death) -> None:
        """Release the locks that dead workers hold. This may wait, and so has its own thread."""
        resend = None
        with self._repair_lock:
            if self._is_lost(self._tasks.read_lock, READER):
                lose = functools.partial(self._lose_task, death, " while it received this task")
                resend = self._pipe.repair(lose)
        if resend is not None:
            resend()
        with self._repair_lock:  # `_died_writing` frees the lock of a writer who is in the table.
            lock = self._results.write_lock
            if lock is not None and self._is_lost(lock, WRITER) and self._words[WRITER] == NOBODY:
                lock.release()

    def _is_lost(self, lock: Any, holder: int) -> bool:
        """Whether a dead worker holds `lock`. `holder` is READER or WRITER."""
        deadline = monotonic() + _SURELY_LOST
        # A worker writes its id just after it gets the lock, and may have died in between.
        while (worker_id := self._words[holder]) == NOBODY:
            if self._pipe.is_closed:
                return False
            if lock.acquire(timeout=_LOCK_WAIT):
                lock.release()
                return False
            if monotonic() > deadline and self._words[holder] == NOBODY:
                return True
        # Read the word again: the worker may have released the lock, and only then have ended.
        return self._workers.is_dead(worker_id) and self._words[holder] == worker_id


class _WorkerRegistry:
    """Knows a pool's living workers, and when to stop replacing those that fail to start."""

    def __init__(self, status: StatusTable) -> None:
        self._status = status
        self._ids = itertools.count(1)
        self._popens: dict[int, Any] = {}  # By worker id. None while the worker is being started.
        self._attempts: dict[int, int] = {}  # By worker id: 2 if it replaces a failed start.
        self._failed: list[tuple[int, int]] = []  # For each failed start: attempts made, allowed.
        self._lock = threading.RLock()

    def new_id(self) -> int | None:
        """Return an unused id whose status word is free, or None if no worker is to be started."""
        with self._lock:
            attempts, allowed = self._failed.pop() if self._failed else (0, _MOST_ATTEMPTS)
            if attempts >= allowed:
                return None
            in_use = set(map(self._status.index_of, self._popens))
            ids = itertools.islice(self._ids, len(in_use) + 1)
            worker_id = next((n for n in ids if self._status.index_of(n) not in in_use), None)
            if worker_id is not None:
                self._status.words[self._status.index_of(worker_id)] = STARTING
                self._attempts[worker_id], self._popens[worker_id] = attempts + 1, None
            return worker_id

    def note_started(self, worker_id: int, popen: Any) -> None:
        with self._lock:
            self._popens[worker_id] = popen

    def note_not_started(self, worker_id: int) -> None:
        with self._lock:
            del self._popens[worker_id]
            self._failed.append((self._attempts.pop(worker_id), _ATTEMPTS_IF_RAISED))

    def is_dead(self, worker_id: int) -> bool:
        """Whether `deaths` has returned this worker."""
        return worker_id > NOBODY and worker_id not in self._popens

    def sentinels(self) -> list[Any]:
        return [popen.sentinel for popen in self._popens.copy().values() if popen is not None]

    def deaths(self) -> list[_Death]:
        """Return the workers that have ended since the last call."""
        deaths = []
        with self._lock:
            for worker_id, popen in self._popens.copy().items():
                code = None if popen is None else popen.poll()
                if code is not None and self._popens.pop(worker_id, None) is not None:
                    word = self._status.words[self._status.index_of(worker_id)]
                    stage, number = word & worker_loops.STAGE_MASK, word >> worker_loops.TASK_SHIFT
                    interrupted = bool(word & worker_loops.INTERRUPTED)
                    deaths.append(_Death(worker_id, popen.pid, code, stage, number, interrupted))
                    attempts = self._attempts.pop(worker_id)
                    if word == STARTING:  # An exception makes a worker exit with 1.
                        allowed = _ATTEMPTS_IF_RAISED if code == 1 else _MOST_ATTEMPTS
                        self._failed.append((attempts, allowed))
        return deaths


class _TaskPipe:
    """The parent's end of the task pipe, which it repairs after a worker has died reading it."""

    def __init__(self, ends: Any, words: memoryview) -> None:
        # Each message's number and size. A plain tuple, since one is made for every task.
        self.unanswered: dict[TaskId, tuple[int, int]] = {}
        self._ends = ends
        self._words = words
        self._count = 0
        self.is_closed = False
        self._sending = threading.RLock()  # A pool can be finalised in the thread that sends.
        self._emptying = threading.RLock()

    def send(self, task_id: TaskId | None, message: Any) -> None:
        """Send a task or, with no id, the message that ends a worker."""
        with self._emptying:  # Let `_empty` have `_sending` first.
            pass
        with self._sending:
            self._count += 1
            self.unanswered[task_id or (None, self._count)] = (self._count, len(message))
            if not self.is_closed:
                self._ends.writer.send_bytes(message)

    def id_of(self, number: int) -> TaskId | None:
        """Return the id of the task with this number, unless it has been answered."""
        tasks = self.unanswered.copy().items()
        return next((task_id for task_id, (sent, _size) in tasks if sent == number), None)

    def close(self) -> None:
        """Drop what is in the pipe, and all that is sent later. No worker may be reading."""
        self.is_closed = True
        self._empty()
        self._sending.release()

    def repair(self, fail: Callable[[int], None]) -> Callable[[], None]:
        """Free the lock of a dead reader, and `fail` the task of which it has read a part.

        The pipe may begin in the middle of a message, so it is split from its end, by the known
        sizes. Returns a function that sends the whole messages again, which may wait for workers.
        """
        rest = memoryview(self._empty())
        taken = self._words[TAKEN]
        messages: list[memoryview] = []
        for number, size in sorted(self.unanswered.copy().values(), reverse=True):
            if number <= taken or self.is_closed:
                break
            if size > len(rest):
                self._words[TAKEN] = number
                fail(number)
                break
            messages.append(rest[len(rest) - size :])
            rest = rest[: max(0, len(rest) - size - _header_size(size))]
        self._words[READER] = NOBODY
        self._ends.read_lock.release()

        def resend() -> None:
            try:
                for message in reversed(messages):
                    self._ends.writer.send_bytes(message)
            finally:
                self._sending.release()

        return resend

    def _empty(self) -> bytes:
        """Return all that has been sent and not read. The caller must release `_sending`."""
        reader, pieces = self._ends.reader, []
        with self._emptying:  # The sender may finish its message, but must not begin another.
            has_lock = False
            while not has_lock:
                has_lock = self._sending.acquire(timeout=_SENDER_WAIT)
                while reader.poll():
                    if sys.platform == "win32":
                        pieces.append(reader.recv_bytes())
                    else:
                        pieces.append(os.read(reader.fileno(), 1 << 16))
        return b"".join(pieces)


def _header_size(size: int) -> int:
    """Return how many bytes `Connection.send_bytes` puts before a message of this size."""
    return 0 if sys.platform == "win32" else 4 if size <= 0x7FFFFFFF else 12


class _Wakeup:
    """Wakes the one thread that waits for a connection."""

    def __init__(self, watched: Any) -> None:
        self._reader, self._writer = connection.Pipe(duplex=False)
        self._watched = watched
        self._lock = threading.RLock()
        self._is_set = False
        if sys.platform != "win32":
            self._poller = poller_for(watched.fileno(), self._reader.fileno())

    def wake(self) -> None:
        with self._lock:
            if not self._is_set:
                self._is_set = True
                self._writer.send_bytes(b"!")

    def wait(self, seconds: float, others: list[Any]) -> bool:
        """Wait for the connection, a `wake` or `others`. Say if it was one of the first two."""
        if sys.platform == "win32" or others:
            ready = pools.wait_for_any([self._watched, self._reader, *others], seconds)
            is_ready = self._watched in ready or self._reader in ready
        else:
            is_ready = bool(self._poller.poll(seconds * 1000))
        if self._is_set:
            with self._lock:
                self._reader.recv_bytes()
                self._is_set = False
        return is_ready
