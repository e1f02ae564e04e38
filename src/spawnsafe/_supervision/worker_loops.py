"""The workers' side of a supervised pool or executor: the stock loop, run with queues of ours.

The *guard* in the parent (`pool_guard` or `executor_guard`) makes a `run_*_worker` each worker's
target. Our queues turn a task that cannot be unpickled into that task's error, where stock ones end
the worker. A pool's queues also record their progress in a `StatusTable`, for `pool_guard`.
"""

from __future__ import annotations

import errno
import functools
import mmap
import os
import sys
from collections.abc import Callable
from time import sleep
from typing import Any, NoReturn

from .._compat import memory_maps, mp, pools
from .._errors import NotCarriedError
from .._messages import sending
from .._pickling import placeholder

# Indexes into a pool's `StatusTable`: the ids of the workers that hold the lock for reading tasks
# and for writing results, and the number of the last task read. The pipe's first task is number 1.
# Last, whether `Pool.terminate` has begun, after which no task may be read.
READER, WRITER, TAKEN, TERMINATING, _FIRST_WORKER = range(5)
NOBODY = 0
# Each worker then has a word: `task number << TASK_SHIFT | INTERRUPTED | stage`. The stages are:
STARTING, IDLE, LOADING, RUNNING, PICKLING, WRITING = range(6)
STAGE_MASK, INTERRUPTED, TASK_SHIFT = 0b111, 0b1000, 4
# In place of a job's number or a work id, these begin the messages that are for the guard.
NOT_LOADED, NOT_STARTED = -1, -2
_SIGTERM_WAIT = 0.1  # Seconds that a terminated pool's worker waits for SIGTERM before it exits.


class StatusTable:
    """Shared memory, as 64-bit `words`. A write costs no system call, and outlasts its writer."""

    def __init__(self, package: str, descriptor: int) -> None:
        self._package = package
        self._descriptor = descriptor
        self.words = memoryview(memory_maps.map_file(descriptor, 0, mmap.ACCESS_WRITE)).cast("q")

    @classmethod
    def create(cls, package: str, count: int) -> StatusTable:
        """Return a table of `count` words, and at least a page to spare."""
        from .._compat import anonymous_files

        pages = 2 + count * 8 // mmap.PAGESIZE
        file = anonymous_files.write([bytes(pages * mmap.PAGESIZE)])
        if file is None:
            raise OSError(
                errno.EMFILE,
                "a pool needs one small nameless file, and none could be made: too many open"
                " files, or no room in memory or the temporary folder",
            )
        with file:
            return cls(package, os.dup(file.fileno()))

    def index_of(self, worker_id: int) -> int:
        """Return the index of a worker's word. Ids only grow, so the words are used in a ring."""
        return _FIRST_WORKER + worker_id % (len(self.words) - _FIRST_WORKER)

    def __reduce__(self) -> tuple[Any, ...]:
        popen = mp.submodule(self._package, "context").get_spawning_popen()
        if sys.platform == "win32":
            import msvcrt

            passed = popen.duplicate_for_child(msvcrt.get_osfhandle(self._descriptor))
        else:
            passed = popen.DupFd(popen.duplicate_for_child(self._descriptor))
        return _open_table, (self._package, passed)

    def __del__(self, close: Any = os.close) -> None:
        close(self._descriptor)  # Bound early, since `os` may be gone as the interpreter exits.


def _open_table(package: str, passed: Any) -> StatusTable:
    if sys.platform == "win32":
        import msvcrt

        return StatusTable(package, msvcrt.open_osfhandle(passed, os.O_NOINHERIT))
    else:
        return StatusTable(package, passed.detach())


class PoolQueues:
    """The pipes, locks and status table that all the workers of one pool share."""

    def __init__(self, package: str, tasks: Any, results: Any, status: StatusTable) -> None:
        self.package = package
        self.reader, self.read_lock = tasks.reader, tasks.read_lock
        self.writer, self.write_lock = results.writer, results.write_lock
        self.status = status

    def report_failed_start(self, error: Exception) -> NoReturn:
        """Tell the parent why this worker cannot work, and exit."""
        message = sending.dump(self.pickler(), (NOT_STARTED, 0, (False, self.raised(error))), None)
        _write(self.writer, self.write_lock, message)
        sys.exit(1)

    def pickler(self) -> Any:
        return pools.pickler_of(self.package, "queues")

    def raised(self, error: BaseException, text: str | None = None) -> object:
        """Wrap an error so that it reaches the parent with its traceback, or `text` instead."""
        from .._messages.remote_exception import RemoteException

        return RemoteException(
            error, text, pools.pool_remote_traceback(self.package), self.pickler()
        )


def _write(writer: Any, lock: Any, message: Any) -> None:
    """Send a message to the parent, or exit if that has stopped listening."""
    try:
        if lock is None:
            writer.send_bytes(message)
        else:
            with lock:
                writer.send_bytes(message)
    except BrokenPipeError:
        sys.exit(1)


def run_pool_worker(
    queues: PoolQueues,
    worker_id: int,
    initializer: Any,
    initargs: Any,
    loop: Callable[..., None],
    *options: Any,
) -> None:
    """The target of a guarded pool's worker."""
    view = _WorkerQueues(queues, worker_id)
    try:
        if initializer is not None:
            try:
                initializer(*initargs)
            except Exception as error:
                queues.report_failed_start(error)
        queues.status.words[view.word_index] = IDLE
        while True:
            try:
                return loop(view, view, None, (), *options)
            except BaseException as error:  # The stock loop catches only `Exception`.
                if view.running is None or isinstance(error, (KeyboardInterrupt, SystemExit)):
                    raise
                view.put((*view.running, (False, queues.raised(error))))
    except KeyboardInterrupt:
        queues.status.words[view.word_index] |= INTERRUPTED
        raise


class _WorkerQueues:
    """One pool worker's view of `PoolQueues`, which the stock loop gets as both of its queues.

    If reading or writing breaks off, the lock stays held. The parent then repairs the pipe, before
    another worker can take the rest of one message for the start of another.
    """

    def __init__(self, queues: PoolQueues, worker_id: int) -> None:
        self.word_index = queues.status.index_of(worker_id)
        self.running: tuple[int, int] | None = None  # The job and index of the present task.
        self._queues = queues
        self._worker_id = worker_id
        self._words = queues.status.words
        self._pickler = queues.pickler()
        self._task = 0  # The task's number, shifted by TASK_SHIFT.
        self._notes: list[str] = []  # The `__notes__` that say why the result could not be pickled.

    def get(self) -> Any:
        while (message := self._receive()) is not None:
            try:
                task = self._pickler.loads(message)
            except (Exception, SystemExit) as error:
                number = self._task >> TASK_SHIFT
                self.put((NOT_LOADED, number, (False, self._queues.raised(error))))
            else:
                self._words[self.word_index] = IDLE if task is None else self._task | RUNNING
                self.running = task and task[:2]
                return task
        sleep(_SIGTERM_WAIT)
        return None  # This worker has a handler for SIGTERM, and the pool is waiting for its exit.

    def _receive(self) -> Any:
        """Return the next message, or None if the pool is being terminated."""
        queues, words = self._queues, self._words
        queues.read_lock.acquire()
        if words[TERMINATING]:
            queues.read_lock.release()
            return None
        words[READER] = self._worker_id
        message = queues.reader.recv_bytes()
        number = words[TAKEN] + 1
        self._task = number << TASK_SHIFT
        words[self.word_index] = self._task | LOADING
        words[TAKEN] = number
        words[READER] = NOBODY
        queues.read_lock.release()
        return message

    def put(self, result: Any) -> None:
        queues, words = self._queues, self._words
        words[self.word_index] = self._task | PICKLING
        self.running = None
        job, index, (succeeded, value) = result
        if not succeeded:
            result = (job, index, (False, self._sendable(value)))
        try:
            message = sending.dump(self._pickler, result, "result")
        except Exception as error:
            self._notes = getattr(error, "__notes__", [])
            raise
        placeholder.print_unread()  # The pool may end this process at any time.
        if queues.write_lock is not None:
            queues.write_lock.acquire()
            words[WRITER] = self._worker_id
        words[self.word_index] = self._task | WRITING
        try:
            queues.writer.send_bytes(message)
        except Exception:  # The stock loop would answer with another message.
            sys.exit(1)
        words[self.word_index] = IDLE
        if queues.write_lock is not None:
            words[WRITER] = NOBODY
            queues.write_lock.release()

    def _sendable(self, error: Any) -> object:
        wrapped = pools.unwrap_exception(error)
        if wrapped is not None:
            return self._queues.raised(*wrapped)
        if self._notes and isinstance(error, Exception):  # The loop's MaybeEncodingError.
            error.__notes__, self._notes = self._notes, []
            if sys.version_info < (3, 11):  # These Pythons do not print `__notes__`.
                return self._queues.raised(error, "\n".join(error.__notes__))
        return error


class ExecutorQueues:
    """Both queues of an executor's workers.

    A result is sent as `(work_id, exit_pid, item)`, so that the parent can read the two numbers
    even if `item` fails to load.
    """

    def __init__(self, calls: Any, results: Any) -> None:
        self._calls, self._read_lock, self._capacity = calls.reader, calls.read_lock, calls.room
        self._results, self._write_lock = results.writer, results.write_lock

    def get(self, block: bool = True) -> Any:
        while True:
            try:
                with self._read_lock:
                    message = self._calls.recv_bytes()
            except (EOFError, BrokenPipeError):  # The parent has gone.
                sys.exit(1)
            self._capacity.release()
            try:
                return _pickler().loads(message)
            except (Exception, SystemExit) as error:
                self._send((NOT_LOADED, *pools.leading_numbers(message, 1), _raised(error)))

    def put(self, item: Any) -> None:
        if type(item) is int:  # The pid of a worker that was told to end.
            self._send(item)
            return
        self._send((item.work_id, getattr(item, "exit_pid", None) or 0, item), "result")

    def _send(self, content: object, role: str | None = None) -> None:
        message = sending.dump(_pickler(), content, role)
        placeholder.print_unread()
        _write(self._results, self._write_lock, message)

    def initialize(self, initializer: Any, *initargs: object) -> None:
        """Run the initializer, and report its error. The stock loop then logs that, and ends."""
        try:
            initializer(*initargs)
        except Exception as error:
            if isinstance(error, NotCarriedError):
                self.report_failed_start(error)
            self._send((NOT_STARTED, 0, _raised(error)))
            raise

    def report_failed_start(self, error: Exception) -> NoReturn:
        """Tell the parent why this worker cannot work, and exit with nothing logged."""
        self._send((NOT_STARTED, 0, _raised(error)))
        mp.flush_streams()
        os._exit(1)


def run_executor_worker(
    queues: ExecutorQueues,
    _worker_id: None,  # Keeps the other arguments at the same positions as in `run_pool_worker`.
    initializer: Any,
    initargs: Any,
    loop: Callable[..., None],
    *options: Any,
) -> None:
    """The target of a guarded executor's worker."""
    if initializer is not None:
        initializer = functools.partial(queues.initialize, initializer)
    pools.wrap_exceptions_with(_wrap_task_error)
    loop(queues, queues, initializer, initargs, *options)


def _pickler() -> Any:
    return pools.pickler_of("multiprocessing", "queues")


def _wrap_task_error(error: BaseException, _traceback: object) -> object:
    raised = _raised(error)
    BaseException.with_traceback(error, None)  # The loop keeps `error`, but must free its frames.
    return raised


def _raised(error: BaseException) -> object:
    from .._messages.remote_exception import RemoteException

    return RemoteException(error, None, pools.executor_remote_traceback(), _pickler())


pools.register_guarded_target(run_pool_worker, pools.POOL)
pools.register_guarded_target(run_executor_worker, pools.EXECUTOR)
