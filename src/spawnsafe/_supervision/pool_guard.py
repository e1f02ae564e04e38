"""The parent's side of a guarded `Pool`: every task that is sent gets an answer, and only one.

The pool keeps its own threads, pipes and scheduling. Its thread for results calls `get`, which
also delivers the errors that are found here.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._compat import mp, pools
from .._compat.records import NamedTuple
from .._errors import WorkerLostError
from .._messages import sending
from .._pickling import placeholder
from .._pickling.placeholder import error_summary
from . import worker_deaths, worker_loops
from .worker_deaths import MessageReader, NoProcess, Wakeup
from .worker_loops import INTERRUPTED, NOBODY, READER, SHIFT, STAGE, STARTING, TAKEN, StatusTable

# SECTION: Knows a pool's living workers, and when to stop replacing those that fail to start.


# For one place in the pool. Each may import torch, and an exception is the likelier to come again.
_TRIES_IF_RAISED, _MOST_TRIES = 2, 3


class Death(NamedTuple):
    """A worker that has ended, and what it had last written on the board."""

    worker_id: int
    pid: int | None
    code: int
    stage: int
    task: int
    interrupted: bool


class WorkerRegistry:
    """Each worker has a ticket, which no other ever has."""

    def __init__(self, board: StatusTable) -> None:
        self._board = board
        self._tickets = itertools.count(1)
        # By ticket: the `Popen`, or None while it is being made, and which try this is.
        self._living: dict[int, tuple[Any, int]] = {}
        self._failed: list[tuple[int, bool]] = []  # Tries, with whether the last one raised.
        self._lock = threading.RLock()

    def enrol(self) -> int | None:
        """Return a ticket for a new worker, or None if its place is to stay empty."""
        with self._lock:
            tries, has_raised = self._failed.pop() if self._failed else (0, False)
            if tries >= (_TRIES_IF_RAISED if has_raised else _MOST_TRIES):
                return None
            taken = set(map(self._board.slot_of, self._living))
            fresh = itertools.islice(self._tickets, len(taken) + 1)
            worker_id = next((t for t in fresh if self._board.slot_of(t) not in taken), None)
            if worker_id is not None:
                self._board.words[self._board.slot_of(worker_id)] = STARTING
                self._living[worker_id] = (None, tries + 1)
            return worker_id

    def note_started(self, worker_id: int, popen: Any) -> None:
        """Record a worker's process."""
        with self._lock:
            self._living[worker_id] = (popen, self._living[worker_id][1])

    def note_not_started(self, worker_id: int) -> None:
        """Record that a worker could not be given one."""
        with self._lock:
            self._failed.append((self._living.pop(worker_id)[1], True))

    def is_dead(self, worker_id: int) -> bool:
        """Whether a ticket is that of a worker which is known to have ended."""
        return worker_id > 0 and worker_id not in self._living

    def sentinels(self) -> list[Any]:
        """Return those of the living."""
        return [popen.sentinel for popen, _ in self._living.copy().values() if popen is not None]

    def deaths(self) -> list[Death]:
        """Return the workers that have ended since the last call."""
        found = []
        with self._lock:
            for worker_id, (popen, tries) in self._living.copy().items():
                code = None if popen is None else popen.poll()
                if code is not None and self._living.pop(worker_id, None) is not None:
                    word = self._board.words[self._board.slot_of(worker_id)]
                    facts = (word & STAGE, word >> SHIFT, bool(word & INTERRUPTED))
                    found.append(Death(worker_id, popen.pid, code, *facts))
                    if word == STARTING:
                        self._failed.append((tries, code == 1))
        return found


# SECTION: The parent's end of a pool's pipe of tasks, which it mends after a worker has died reading it.


Address = tuple[Any, int]  # A task's job, and its place in that.

_SHORT_MESSAGE = 0.002


class TaskPipe:
    """`owed` has the number and size of each message whose task has had no answer."""

    def __init__(self, ends: Any, words: memoryview) -> None:
        self.owed: dict[Address, tuple[int, int]] = {}
        self._ends = ends
        self._words = words
        self._count = 0
        self.is_closed = self._is_wanted = False
        self._sending = threading.RLock()  # A pool can be finalised in the thread that sends.
        self._turnstile = threading.RLock()

    def send(self, address: Address | None, message: Any) -> None:
        """Send a task or, with no address, the message that dismisses a worker."""
        if self._is_wanted:
            with self._turnstile:
                pass
        with self._sending:
            self._count += 1
            self.owed[address or (None, self._count)] = (self._count, len(message))
            if not self.is_closed:
                self._ends.writer.send_bytes(message)

    def address_of(self, number: int) -> Address | None:
        """Return the task that has a number, if it is still owed."""
        return next((key for key, sent in self.owed.copy().items() if sent[0] == number), None)

    def close(self) -> None:
        """Drop what is in the pipe, and all that is sent later. No worker may be reading."""
        self.is_closed = True
        self._empty()
        self._sending.release()

    def mend(self, fail: Callable[[int], None]) -> Callable[[], None]:
        """Free the lock of a dead reader, and `fail` the task of which it has taken a part.

        Returns the function that sends the other tasks again, which may have to wait for workers.
        """
        rest = memoryview(self._empty())
        taken = self._words[TAKEN]
        messages: list[memoryview] = []
        for number, size in sorted(self.owed.copy().values(), reverse=True):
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

        def send_again() -> None:
            try:
                for message in reversed(messages):
                    self._ends.writer.send_bytes(message)
            finally:
                self._sending.release()

        return send_again

    def _empty(self) -> bytes:
        """Return all that has been sent and not read. The caller then holds the right to send."""
        reader, pieces = self._ends.reader, []
        with self._turnstile:  # The sender may finish its message, but must not begin another.
            self._is_wanted = True
            is_mine = False
            while not is_mine:
                is_mine = self._sending.acquire(timeout=_SHORT_MESSAGE)
                while reader.poll():
                    pieces.append(_read_some(reader))
            self._is_wanted = False
        return b"".join(pieces)


def _read_some(reader: Any) -> bytes:
    return reader.recv_bytes() if sys.platform == "win32" else os.read(reader.fileno(), 1 << 16)  # type: ignore[no-any-return,unused-ignore]


def _header_size(size: int) -> int:
    return 0 if sys.platform == "win32" else 4 if size <= 0x7FFFFFFF else 12


_TICK = 0.5  # A dead worker's sentinel stays open for as long as a process that it has forked.
_SHORT, _SURELY_LOST = 0.02, 2.0
_NO_TASK = (None, 0, None)  # The pool passes over this, and then looks whether it has finished.
_DOING = {
    worker_loops.LOADING: " while it loaded this task",
    worker_loops.RUNNING: " while it ran this task",
    worker_loops.PICKLING: " while it pickled this task's result",
    worker_loops.WRITING: " while it sent this task's result",
}


class PoolGuard:
    """Holds neither the pool nor its queues, so that dropping the pool closes them."""

    def __init__(self, pool: Any, tasks: Any, results: Any) -> None:
        package = mp.package_of(tasks)
        self._size, self._waiters, self._wake_pool = pools.pool_parts(pool)
        self._tasks, self._results = pools.ends_of(tasks), pools.ends_of(results)
        notes = worker_loops.StatusTable.for_workers(package, self._size)
        self._words = notes.words
        self._desk = worker_loops.PoolQueues(package, self._tasks, self._results, notes)
        self._pickler = sending.carrying_code(pools.pickler_of(package, "connection"))
        self._roster = WorkerRegistry(notes)
        self._pipe = TaskPipe(self._tasks, notes.words)
        self._inlet = MessageReader(self._results.reader, read_ahead=True)
        self._bell = Wakeup(self._results.reader)
        self._faults: collections.deque[tuple[Address | None, BaseException, bool]]
        self._faults = collections.deque()
        self._late: collections.deque[Callable[[], None]] = collections.deque()
        self._mending = threading.Lock()
        self._vacancies = 0
        self._start_error: BaseException | None = None
        self._is_doomed = self._is_finishing = self._is_stopping = False
        pools.take_over_pool(pool, self._put, self._get, self._finish, self._stop)

    def launch(self, process: Any, start: Callable[[Any], Any]) -> Any:
        """Start a worker, and return its `Popen`."""
        is_replacement = mp.is_pool_supervisor(threading.current_thread())
        if is_replacement:
            self._inspect()
        loop, (_, _, initializer, initargs, *options), _ = mp.call_of(process)
        while (worker_id := self._roster.enrol()) is not None:
            mp.set_call(
                process,
                worker_loops.run_pool_worker,
                (self._desk, worker_id, initializer, initargs, loop, *options),
            )
            try:
                popen = start(process)
            except BaseException as error:
                self._roster.note_not_started(worker_id)
                if not is_replacement:
                    raise
                self._note_failed_start(error)  # Raising would end the thread that replaces them.
            else:
                self._roster.note_started(worker_id, popen)
                return popen
        self._vacancies += 1
        if self._vacancies >= self._size:
            self._when_idle(self._doom)
        mp.hide_sentinel(process)
        return NoProcess(None, None)

    def _put(self, task: Any) -> None:
        address = task and task[:2]
        self._pipe.send(address, sending.dump(self._pickler, task, task and "task"))
        if self._is_doomed and self._start_error is not None:
            self._fault(address, self._start_error, remind=False)

    def _finish(self, _sentinel: None) -> None:
        self._is_finishing = True
        self._bell.ring()

    def _stop(self) -> None:
        """Take the readers' lock for good, even if a worker has died with it."""
        self._is_stopping = True
        lock = self._tasks.read_lock
        while True:
            with self._mending:
                if lock.acquire(timeout=_SHORT) or self._is_lost(lock, worker_loops.READER):
                    self._pipe.close()
                    return
            self._inspect()

    def _get(self) -> Any:
        while not pools.is_terminated():
            if self._faults:
                return self._fail(*self._faults.popleft())
            due = len(self._late)
            message = self._inlet.receive(self._gives_up)
            if message is not None:
                return self._take(message)
            for _ in range(due):
                self._late.popleft()()
            # Workers are watched to the end: one that dies holding a lock would block the others.
            leaving = self._roster.sentinels() if self._is_finishing else []
            if self._is_finishing and not leaving and not self._waiters:
                break
            if not due and not self._bell.wait(_TICK, leaving):
                self._inspect()
        raise EOFError  # This ends the thread.

    def _gives_up(self) -> bool:
        self._inspect()
        return pools.is_terminated() or self._roster.is_dead(self._words[worker_loops.WRITER])

    def _take(self, message: bytes) -> Any:
        try:
            result = job, place, outcome = self._pickler.loads(message)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(ValueError):  # It is the stump of one whose writer has died.
                job, place = pools.leading_numbers(message, 2)
                self._fault((job, place), worker_deaths.not_loaded("result", error))
            return _NO_TASK
        if job == worker_loops.NOT_STARTED:
            self._note_failed_start(outcome[1])
        elif job == worker_loops.NOT_LOADED:
            self._fault(self._pipe.address_of(place), worker_deaths.not_loaded("task", outcome[1]))
        elif self._pipe.owed.pop((job, place), None) is not None:
            if not pools.has_callbacks(self._waiters.get(job)):
                return result
            self._settle(job, place, outcome, at_once=False)
        return _NO_TASK

    def _fault(self, address: Address | None, error: BaseException, *, remind: bool = True) -> None:
        self._faults.append((address, error, remind))
        self._bell.ring()

    def _fail(self, address: Address | None, error: BaseException, remind: bool) -> Any:
        if address is not None and self._pipe.owed.pop(address, None) is not None:
            waiter = self._waiters.get(address[0])
            if remind and waiter is not None and pools.would_go_unseen(waiter):
                waiter._spawnsafe_reminder = placeholder.UnseenTaskError(error)
            self._settle(*address, (False, error), at_once=True)
        return _NO_TASK

    def _settle(self, job: int, place: int, outcome: tuple[bool, Any], *, at_once: bool) -> None:
        waiter = self._waiters.get(job)
        try:
            if waiter is not None:
                pools.settle(waiter, place, outcome, at_once=at_once)
        except (Exception, SystemExit):
            placeholder.print_notice(
                f"a pool's callback raised:\n{traceback.format_exc().rstrip()}"
            )

    def _when_idle(self, action: Callable[[], None]) -> None:
        """Do something once all that the workers have written so far has been read."""
        self._late.append(action)
        self._bell.ring()

    def _inspect(self) -> None:
        """Deal with the workers that have ended. Any thread may call this, and it never waits."""
        for death in self._roster.deaths():
            holds_lock = death.worker_id in (
                self._words[worker_loops.READER],
                self._words[worker_loops.WRITER],
            )
            if (death.code, death.stage, holds_lock) == (0, worker_loops.IDLE, False):
                continue
            if (
                death.stage == worker_loops.WRITING
                or self._words[worker_loops.WRITER] == death.worker_id
            ):
                self._when_idle(lambda death=death: self._after_writer(death))  # type: ignore[misc]
            elif death.stage in _DOING:
                self._lose(death, death.task, _DOING[death.stage])
            elif death.stage == worker_loops.STARTING and not death.interrupted:
                self._when_idle(lambda death=death: self._after_starter(death))  # type: ignore[misc]
            if not self._is_stopping and (death.stage, death.code) != (worker_loops.STARTING, 1):
                threading.Thread(target=self._mend, args=(death,), daemon=True).start()
            self._wake_pool()

    def _lose(self, death: Death, task: int, doing: str) -> None:
        if death.interrupted:
            text = f"Worker process {death.pid} was interrupted{doing}."
        else:
            text = worker_deaths.death(death.pid, death.code, doing)
        error = WorkerLostError(f"{text}\n  The task is not run again. The pool's others go on.")
        if not self._is_stopping:
            self._fault(self._pipe.address_of(task), error, remind=not death.interrupted)

    def _after_writer(self, death: Death) -> None:
        if death.stage in _DOING:
            self._lose(death, death.task, _DOING[death.stage])
        if self._words[worker_loops.WRITER] == death.worker_id:
            self._words[worker_loops.WRITER] = worker_loops.NOBODY
            self._results.write_lock.release()

    def _after_starter(self, death: Death) -> None:
        if self._start_error is None:
            text = worker_deaths.death(death.pid, death.code, " as it started")
            self._note_failed_start(WorkerLostError(text))

    def _note_failed_start(self, error: BaseException) -> None:
        if self._start_error is None and not self._is_stopping:
            placeholder.print_notice(
                f"a pool's worker failed to start: {error_summary(error).splitlines()[0]}"
            )
        self._start_error = error

    def _doom(self) -> None:
        """No worker is left or will come, so all tasks fail as the last one did."""
        self._is_doomed = True
        self._pipe.close()
        assert self._start_error is not None
        for address in self._pipe.owed.copy():
            self._fault(address, self._start_error, remind=False)

    def _mend(self, death: Death) -> None:
        """Free the locks that the dead have taken with them."""
        send_again = None
        with self._mending:
            if self._is_lost(self._tasks.read_lock, worker_loops.READER):
                doing = " while it received this task"
                send_again = self._pipe.mend(lambda task: self._lose(death, task, doing))
        if send_again is not None:
            send_again()
        with self._mending:
            lock = self._results.write_lock
            is_lost = lock is not None and self._is_lost(lock, worker_loops.WRITER)
            if is_lost and self._words[worker_loops.WRITER] == worker_loops.NOBODY:
                lock.release()

    def _is_lost(self, lock: Any, holder: int) -> bool:
        """A worker signs for a lock just after it gets it, so one may have died in between."""
        deadline = monotonic() + _SURELY_LOST
        while (worker_id := self._words[holder]) == worker_loops.NOBODY:
            if self._pipe.is_closed:
                return False
            if lock.acquire(timeout=_SHORT):
                lock.release()
                return False
            if monotonic() > deadline and self._words[holder] == worker_loops.NOBODY:
                return True
        # It may have given the lock back, and only then have ended.
        return self._roster.is_dead(worker_id) and self._words[holder] == worker_id
