"""How a worker that cannot start tells the call that waits for it, and prints nothing itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import sleep
from typing import Any, NoReturn

from .._cpython import kinds, mp, pools

_TICK = 0.1


def way_to_report(process: Any) -> tuple[str | None, Any]:
    """Return what `report` needs, which is small and sure to load."""
    kind, arguments = kinds.kind_of(process), mp.call_of(process)[1]
    if kinds.is_guarded(process):
        return "desk", arguments[0]
    if kind == kinds.LOADER:
        return kind, (arguments[kinds.LOADER_RESULTS], arguments[kinds.LOADER_DONE])
    return kind, arguments[:2]


def report(way: tuple[str | None, Any], error: Exception) -> NoReturn:
    """Send an error to the parent, and exit."""
    kind, channel = way
    if kind == "desk":
        channel.report_failed_start(error)
    elif kind == kinds.LOADER:
        _fail_every_batch(*channel, error=error)
    elif kind == kinds.POOL:
        _fail_every_task(*channel, error=error)
    raise error


def _fail_every_batch(batches: Any, done: Any, *, error: Exception) -> NoReturn:
    """A loader that finds a worker dead raises its own error, so this waits to be dismissed."""
    from .._pickling.unsent import failure

    batches.cancel_join_thread()
    while not done.is_set():  # To be killed in `wait` would make the loader's `set` hang.
        if batches.empty():
            batches.put(failure(str(error)))
        sleep(_TICK)
    sys.exit(0)  # For any other code, the loader's signal handler raises too.


def _fail_every_task(tasks: Any, results: Any, *, error: Exception) -> NoReturn:
    """A pool with queues of its own has no supervisor, and would replace this worker for ever."""
    ends = pools.ends_of(tasks)
    while True:
        with ends.read_lock:
            address = pools.leading_numbers(ends.reader.recv_bytes(), 2)
        if not address:  # It is None, by which a pool dismisses a worker.
            sys.exit(0)
        results.put((*address, (False, error)))


def guard_set_up(process: Any, before_run: Callable[[], None]) -> Callable[[], None]:
    """Report an error in the fork hooks and setup functions too, where a call is waiting."""
    if kinds.kind_of(process) not in (kinds.POOL, kinds.EXECUTOR):
        return before_run

    def set_up() -> None:
        try:
            before_run()
        except Exception as error:
            report(way_to_report(process), error)

    return set_up
