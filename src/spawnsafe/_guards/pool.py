"""The parent's side of a guarded `Pool`: every task that is sent gets an answer, and only one.

The pool keeps its own threads, pipes and scheduling. Its thread for results calls `get`, which
also delivers the errors that are found here.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._cpython import mp, pools
from .._errors import WorkerLostError
from .._pickling import notices, sending
from .._pickling.tombstone import summary
from . import board, desk, endings
from .inlet import Bell, Inlet
from .roster import Death, Roster
from .stand_in import NoProcess
from .task_pipe import Address, TaskPipe

_TICK = 0.5  # A dead worker's sentinel stays open for as long as a process that it has forked.
_SHORT, _SURELY_LOST = 0.02, 2.0
_NO_TASK = (None, 0, None)  # The pool passes over this, and then looks whether it has finished.
_DOING = {
    board.LOADING: " while it loaded this task",
    board.RUNNING: " while it ran this task",
    board.PICKLING: " while it pickled this task's result",
    board.WRITING: " while it sent this task's result",
}


class Supervisor:
    """Holds neither the pool nor its queues, so that dropping the pool closes them."""

    def __init__(self, pool: Any, tasks: Any, results: Any) -> None:
        package = mp.package_of(tasks)
        self._size, self._waiters, self._wake_pool = pools.pool_parts(pool)
        self._tasks, self._results = pools.ends_of(tasks), pools.ends_of(results)
        notes = board.Board.for_workers(package, self._size)
        self._words = notes.words
        self._desk = desk.Desk(package, self._tasks, self._results, notes)
        self._pickler = sending.carrying_code(pools.pickler_of(package, "connection"))
        self._roster = Roster(notes)
        self._pipe = TaskPipe(self._tasks, notes.words)
        self._inlet = Inlet(self._results.reader, read_ahead=True)
        self._bell = Bell(self._results.reader)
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
        while (ticket := self._roster.enrol()) is not None:
            mp.set_call(
                process, desk.serve, (self._desk, ticket, initializer, initargs, loop, *options)
            )
            try:
                popen = start(process)
            except BaseException as error:
                self._roster.note_not_started(ticket)
                if not is_replacement:
                    raise
                self._note_failed_start(error)  # Raising would end the thread that replaces them.
            else:
                self._roster.note_started(ticket, popen)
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
                if lock.acquire(timeout=_SHORT) or self._is_lost(lock, board.READER):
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
        return pools.is_terminated() or self._roster.is_dead(self._words[board.WRITER])

    def _take(self, message: bytes) -> Any:
        try:
            result = job, place, outcome = self._pickler.loads(message)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(ValueError):  # It is the stump of one whose writer has died.
                job, place = pools.leading_numbers(message, 2)
                self._fault((job, place), endings.not_loaded("result", error))
            return _NO_TASK
        if job == desk.NOT_STARTED:
            self._note_failed_start(outcome[1])
        elif job == desk.NOT_LOADED:
            self._fault(self._pipe.address_of(place), endings.not_loaded("task", outcome[1]))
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
                waiter._spawnsafe_reminder = notices.Reminder(error)
            self._settle(*address, (False, error), at_once=True)
        return _NO_TASK

    def _settle(self, job: int, place: int, outcome: tuple[bool, Any], *, at_once: bool) -> None:
        waiter = self._waiters.get(job)
        try:
            if waiter is not None:
                pools.settle(waiter, place, outcome, at_once=at_once)
        except (Exception, SystemExit):
            notices.tell(f"a pool's callback raised:\n{traceback.format_exc().rstrip()}")

    def _when_idle(self, action: Callable[[], None]) -> None:
        """Do something once all that the workers have written so far has been read."""
        self._late.append(action)
        self._bell.ring()

    def _inspect(self) -> None:
        """Deal with the workers that have ended. Any thread may call this, and it never waits."""
        for death in self._roster.deaths():
            holds_lock = death.ticket in (self._words[board.READER], self._words[board.WRITER])
            if (death.code, death.stage, holds_lock) == (0, board.IDLE, False):
                continue
            if death.stage == board.WRITING or self._words[board.WRITER] == death.ticket:
                self._when_idle(lambda death=death: self._after_writer(death))  # type: ignore[misc]
            elif death.stage in _DOING:
                self._lose(death, death.task, _DOING[death.stage])
            elif death.stage == board.STARTING and not death.interrupted:
                self._when_idle(lambda death=death: self._after_starter(death))  # type: ignore[misc]
            if not self._is_stopping and (death.stage, death.code) != (board.STARTING, 1):
                threading.Thread(target=self._mend, args=(death,), daemon=True).start()
            self._wake_pool()

    def _lose(self, death: Death, task: int, doing: str) -> None:
        if death.interrupted:
            text = f"Worker process {death.pid} was interrupted{doing}."
        else:
            text = endings.death(death.pid, death.code, doing)
        error = WorkerLostError(f"{text}\n  The task is not run again. The pool's others go on.")
        if not self._is_stopping:
            self._fault(self._pipe.address_of(task), error, remind=not death.interrupted)

    def _after_writer(self, death: Death) -> None:
        if death.stage in _DOING:
            self._lose(death, death.task, _DOING[death.stage])
        if self._words[board.WRITER] == death.ticket:
            self._words[board.WRITER] = board.NOBODY
            self._results.write_lock.release()

    def _after_starter(self, death: Death) -> None:
        if self._start_error is None:
            text = endings.death(death.pid, death.code, " as it started")
            self._note_failed_start(WorkerLostError(text))

    def _note_failed_start(self, error: BaseException) -> None:
        if self._start_error is None and not self._is_stopping:
            notices.tell(f"a pool's worker failed to start: {summary(error).splitlines()[0]}")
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
            if self._is_lost(self._tasks.read_lock, board.READER):
                doing = " while it received this task"
                send_again = self._pipe.mend(lambda task: self._lose(death, task, doing))
        if send_again is not None:
            send_again()
        with self._mending:
            lock = self._results.write_lock
            is_lost = lock is not None and self._is_lost(lock, board.WRITER)
            if is_lost and self._words[board.WRITER] == board.NOBODY:
                lock.release()

    def _is_lost(self, lock: Any, holder: int) -> bool:
        """A worker signs for a lock just after it gets it, so one may have died in between."""
        deadline = monotonic() + _SURELY_LOST
        while (ticket := self._words[holder]) == board.NOBODY:
            if self._pipe.is_closed:
                return False
            if lock.acquire(timeout=_SHORT):
                lock.release()
                return False
            if monotonic() > deadline and self._words[holder] == board.NOBODY:
                return True
        # It may have given the lock back, and only then have ended.
        return self._roster.is_dead(ticket) and self._words[holder] == ticket
