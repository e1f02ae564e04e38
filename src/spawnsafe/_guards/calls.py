"""An executor's worker: the standard loop, with queues that fail one task and not all of them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .._cpython import executors, mp, pools
from .._errors import NotCarriedError
from .._pickling import notices, sending
from .desk import NOT_LOADED, NOT_STARTED, write


class CallDesk:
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
        notices.print_unread()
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


def serve(
    desk: CallDesk,
    _ticket: None,
    initializer: Any,
    initargs: Any,
    loop: Callable[..., None],
    *options: Any,
) -> None:
    """The target of a guarded executor's worker."""
    if initializer is not None:
        initializer = functools.partial(desk.initialize, initializer)
    executors.wrap_exceptions_with(_of_task)
    loop(desk, desk, initializer, initargs, *options)


def _pickler() -> Any:
    return pools.pickler_of("multiprocessing", "queues")


def _of_task(error: BaseException, _traceback: object) -> object:
    raised = _raised(error)
    BaseException.with_traceback(error, None)  # The loop keeps this, and would keep the frames.
    return raised


def _raised(error: BaseException) -> object:
    from .._pickling.raised import Raised

    return Raised(error, None, executors.remote_traceback(), _pickler())
