"""A `Pool`'s worker: the standard loop, with queues that record its progress."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .._cpython import pools
from .._pickling import notices, sending
from . import board
from .board import IDLE, LOADING, NOBODY, PICKLING, READER, RUNNING, SHIFT, TAKEN, WRITER, WRITING

# In place of a job's number, these begin the messages that are for the supervisor.
NOT_LOADED, NOT_STARTED = -1, -2


class Desk:
    """What all the workers of one pool share."""

    def __init__(self, package: str, tasks: Any, results: Any, notes: board.Board) -> None:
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
        from .._pickling.raised import Raised

        return Raised(error, text, pools.remote_traceback(self.package), self.pickler())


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


def serve(
    desk: Desk,
    ticket: int,
    initializer: Any,
    initargs: Any,
    loop: Callable[..., None],
    *options: Any,
) -> None:
    """The target of a guarded pool's worker."""
    seat = _Seat(desk, ticket)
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
        desk.board.words[seat.slot] |= board.INTERRUPTED
        raise


class _Seat:
    """Both queues of one worker.

    If reading or writing breaks off, the lock stays held. The parent then mends the pipe, before
    anybody else can take the rest of one message for the start of another.
    """

    def __init__(self, desk: Desk, ticket: int) -> None:
        self.slot = desk.board.slot_of(ticket)
        self.running: tuple[int, int] | None = None  # The job and place of its task.
        self._desk = desk
        self._ticket = ticket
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
        words[READER] = self._ticket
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
        notices.print_unread()  # The pool may end this process at any time.
        if desk.write_lock is not None:
            desk.write_lock.acquire()
            words[WRITER] = self._ticket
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
