"""What a pool's worker does if it cannot start. Were it to exit, Pool would replace it for ever."""

from __future__ import annotations

import itertools
import pickle
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .._cpython import mp
from .._errors import NotCarriedError
from . import kinds


def fail_every_task(tasks: Any, results: Any, error: Exception) -> NoReturn:
    """Answer each task with an error, so that the call that waits for it raises."""
    import pickletools

    while True:
        try:
            message = mp.receive_bytes(tasks)
        except (EOFError, OSError):
            break
        # A task begins with its two numbers. The rest may need code that did not load.
        numbers = (value for _, value, _ in pickletools.genops(message) if type(value) is int)
        framed = message[2:3] == pickle.FRAME
        address = tuple(itertools.islice(numbers, 1 + framed, 3 + framed))
        if len(address) < 2:  # It is None, by which a pool dismisses a worker.
            break
        results.put((*address, (False, mp.with_traceback(error))))
    sys.exit(0)


def guard_start(process: Any, before_run: Callable[[], None]) -> Callable[[], None]:
    """Guard the start of a pool's worker: its setup functions, and its initializer's tombstones."""
    arguments = list(mp.call_of(process)[1])
    tasks, results, initializer = arguments[: kinds.INITIALIZER + 1]

    def initialize(*initargs: object) -> None:
        try:
            initializer(*initargs)
        except NotCarriedError as error:
            print(f"spawnsafe.NotCarriedError: {error}", file=sys.stderr, flush=True)
            fail_every_task(tasks, results, error)

    def set_up() -> None:
        try:
            before_run()
        except Exception as error:
            fail_every_task(tasks, results, error)

    if initializer is not None:
        arguments[kinds.INITIALIZER] = initialize
        mp.set_arguments(process, tuple(arguments))
    return set_up
