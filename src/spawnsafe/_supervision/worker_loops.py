"""An executor's worker: the standard loop, with queues that fail one task and not all of them."""

from __future__ import annotations

import errno
import functools
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .._compat import mp, pools
from .._errors import NotCarriedError
from .._messages import sending
from .._pickling import placeholder

# SECTION: A page of memory on which a pool's workers write what they are doing, for after their death.


# The first words: the tickets of the workers that hold the two locks, and how many tasks have been
# taken. Tasks are numbered from 1, in the order in which they go down the pipe.
READER, WRITER, TAKEN, _FIRST_SLOT = range(4)
# Each worker then has a word: its task's number, shifted, and one of these.
STARTING, IDLE, LOADING, RUNNING, PICKLING, WRITING = range(6)
STAGE, INTERRUPTED, SHIFT = 0b111, 0b1000, 4
NOBODY = 0


class StatusTable:
    """`words` is the memory, as integers."""

    def __init__(self, package: str, descriptor: int) -> None:
        self._package = package
        self._descriptor = descriptor
        self.words = memoryview(mmap.mmap(descriptor, 0)).cast("q")

    @classmethod
    def for_workers(cls, package: str, count: int) -> StatusTable:
        """Return a new one, with room to spare."""
        from .._transport import shared_memory

        pages = 2 + count * 8 // mmap.PAGESIZE
        file = shared_memory.write_anonymous_file([bytes(pages * mmap.PAGESIZE)])
        if file is None:
            raise OSError(
                errno.EMFILE,
                "a pool needs one small nameless file, and none could be made: too many open"
                " files, or no room in memory or the temporary folder",
            )
        with file:
            return cls(package, os.dup(file.fileno()))

    def slot_of(self, worker_id: int) -> int:
        """Return the index of a worker's word."""
        return _FIRST_SLOT + worker_id % (len(self.words) - _FIRST_SLOT)

    def __reduce__(self) -> tuple[Any, ...]:
        popen = mp.submodule(self._package, "context").get_spawning_popen()
        if sys.platform == "win32":
            import msvcrt

            passed = popen.duplicate_for_child(msvcrt.get_osfhandle(self._descriptor))
        else:
            passed = popen.DupFd(popen.duplicate_for_child(self._descriptor))
        return _attach, (self._package, passed)

    def __del__(self, close: Any = os.close) -> None:
        close(self._descriptor)


def _attach(package: str, passed: Any) -> StatusTable:
    if sys.platform == "win32":
        import msvcrt

        return StatusTable(package, msvcrt.open_osfhandle(passed, os.O_NOINHERIT))
    else:
        return StatusTable(package, passed.detach())


# SECTION: A `Pool`'s worker: the standard loop, with queues that record its progress.


# In place of a job's number, these begin the messages that are for the supervisor.
NOT_LOADED, NOT_STARTED = -1, -2


class PoolQueues:
    """What all the workers of one pool share."""

    def __init__(self, package: str, tasks: Any, results: Any, notes: StatusTable) -> None:
        self.package = package
        self.reader, self.read_lock = tasks.reader, tasks.read_lock
        self.writer, self.write_lock = results.writer, results.write_lock
        self.board = notes

    def report_failed_start(self, error: Exception) -> NoReturn:
        """Tell the parent why this worker cannot work, and exit."""
        message = sending.dump(self.pickler(), (NOT_STARTED, 0, (False, self.raised(error))), None)
        write(self.writer, self.write_lock, message)
        sys.exit(1)

    def pickler(self) -> Any:
        return pools.pickler_of(self.package, "queues")

    def raised(self, error: BaseException, text: str | None = None) -> object:
        from .._messages.remote_exception import Raised

        return Raised(error, text, pools.pool_remote_traceback(self.package), self.pickler())


def write(writer: Any, lock: Any, message: Any) -> None:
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
    desk: PoolQueues,
    worker_id: int,
    initializer: Any,
    initargs: Any,
    loop: Callable[..., None],
    *options: Any,
) -> None:
    """The target of a guarded pool's worker."""
    seat = _WorkerQueues(desk, worker_id)
    try:
        if initializer is not None:
            try:
                initializer(*initargs)
            except Exception as error:
                desk.report_failed_start(error)
        desk.board.words[seat.slot] = IDLE
        while True:
            try:
                return loop(seat, seat, None, (), *options)
            except BaseException as error:  # The loop lets out what is no `Exception`.
                if seat.running is None or isinstance(error, (KeyboardInterrupt, SystemExit)):
                    raise
                seat.put((*seat.running, (False, desk.raised(error))))
    except KeyboardInterrupt:
        desk.board.words[seat.slot] |= INTERRUPTED
        raise


class _WorkerQueues:
    """Both queues of one worker.

    If reading or writing breaks off, the lock stays held. The parent then mends the pipe, before
    anybody else can take the rest of one message for the start of another.
    """

    def __init__(self, desk: PoolQueues, worker_id: int) -> None:
        self.slot = desk.board.slot_of(worker_id)
        self.running: tuple[int, int] | None = None  # The job and place of its task.
        self._desk = desk
        self._worker_id = worker_id
        self._words = desk.board.words
        self._pickler = desk.pickler()
        self._task = 0  # Its number, shifted.
        self._notes: list[str] = []  # On why its result could not be pickled.

    def get(self) -> Any:
        while True:
            message = self._receive()
            try:
                task = self._pickler.loads(message)
            except (Exception, SystemExit) as error:
                self.put((NOT_LOADED, self._task >> SHIFT, (False, self._desk.raised(error))))
            else:
                self._words[self.slot] = IDLE if task is None else self._task | RUNNING
                self.running = task and task[:2]
                return task

    def _receive(self) -> Any:
        desk, words = self._desk, self._words
        desk.read_lock.acquire()
        words[READER] = self._worker_id
        message = desk.reader.recv_bytes()
        number = words[TAKEN] + 1
        self._task = number << SHIFT
        words[self.slot] = self._task | LOADING
        words[TAKEN] = number
        words[READER] = NOBODY
        desk.read_lock.release()
        return message

    def put(self, result: Any) -> None:
        desk, words = self._desk, self._words
        words[self.slot] = self._task | PICKLING
        self.running = None
        if not result[2][0]:
            result = (*result[:2], (False, self._portable(result[2][1])))
        try:
            message = sending.dump(self._pickler, result, "result")
        except Exception as error:
            self._notes = getattr(error, "__notes__", [])
            raise
        placeholder.print_unread()  # The pool may end this process at any time.
        if desk.write_lock is not None:
            desk.write_lock.acquire()
            words[WRITER] = self._worker_id
        words[self.slot] = self._task | WRITING
        try:
            desk.writer.send_bytes(message)
        except Exception:  # The loop would answer that with another message.
            sys.exit(1)
        words[self.slot] = IDLE
        if desk.write_lock is not None:
            words[WRITER] = NOBODY
            desk.write_lock.release()

    def _portable(self, error: Any) -> object:
        wrapped = pools.unwrap(error)
        if wrapped is not None:
            return self._desk.raised(*wrapped)
        if self._notes and isinstance(error, Exception):  # It is the loop's MaybeEncodingError.
            error.__notes__, self._notes = self._notes, []
            if sys.version_info < (3, 11):  # Notes are not shown yet.
                return self._desk.raised(error, "\n".join(error.__notes__))
        return error


class ExecutorQueues:
    """Both queues of an executor's workers. A result goes with its number and its worker's exit."""

    def __init__(self, calls: Any, results: Any) -> None:
        self._calls, self._read_lock, self._room = calls.reader, calls.read_lock, calls.room
        self._results, self._write_lock = results.writer, results.write_lock

    def get(self, block: bool = True) -> Any:
        while True:
            try:
                with self._read_lock:
                    message = self._calls.recv_bytes()
            except (EOFError, BrokenPipeError):  # The parent has gone.
                sys.exit(1)
            self._room.release()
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
        write(self._results, self._write_lock, message)

    def initialize(self, initializer: Any, *initargs: object) -> None:
        """Run the initializer. The loop logs an error that leaves this, and then ends."""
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
    desk: ExecutorQueues,
    _worker_id: None,
    initializer: Any,
    initargs: Any,
    loop: Callable[..., None],
    *options: Any,
) -> None:
    """The target of a guarded executor's worker."""
    if initializer is not None:
        initializer = functools.partial(desk.initialize, initializer)
    pools.wrap_exceptions_with(_of_task)
    loop(desk, desk, initializer, initargs, *options)


def _pickler() -> Any:
    return pools.pickler_of("multiprocessing", "queues")


def _of_task(error: BaseException, _traceback: object) -> object:
    raised = _raised(error)
    BaseException.with_traceback(error, None)  # The loop keeps this, and would keep the frames.
    return raised


def _raised(error: BaseException) -> object:
    from .._messages.remote_exception import Raised

    return Raised(error, None, pools.executor_remote_traceback(), _pickler())


pools.register_guarded_target(run_pool_worker, pools.POOL)
pools.register_guarded_target(run_executor_worker, pools.EXECUTOR)
