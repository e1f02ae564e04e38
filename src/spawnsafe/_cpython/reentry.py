"""Lets one interpreter run several `Process`es in turn, which the standard library never does."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import typing
from collections.abc import Callable, Iterator
from multiprocessing import process, reduction
from typing import Any

from . import mp

_threading: Any = threading
_process: Any = process
_MAIN_PROCESS = process.current_process()


@contextlib.contextmanager
def repeatable_bootstrap() -> Iterator[Callable[[], bool]]:
    """Surround `_bootstrap`. Yields a function that says whether it can be called again.

    It ends by shutting `threading` down for good. That is left out where no thread needs it.
    """
    stock, repeatable = _threading._shutdown, True

    def shutdown() -> None:
        nonlocal repeatable
        if any(not t.daemon and t is not threading.main_thread() for t in threading.enumerate()):
            repeatable = False
            stock()

    _threading._shutdown = shutdown
    try:
        yield lambda: repeatable
    finally:
        _threading._shutdown = stock


def forget_process() -> None:
    """Undo what `_bootstrap` leaves, and let go of the parent's resource trackers."""
    _process._current_process, _process._parent_process = _MAIN_PROCESS, None
    for module in mp.loaded("util"):
        module._exiting = False
        module._finalizer_registry.clear()
    for module in mp.loaded("resource_tracker"):
        tracker = module._resource_tracker
        if tracker._fd is not None:  # The parent waits, as it ends, for every copy to be closed.
            os.close(tracker._fd)
            tracker._fd = None
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if getattr(sys.stdin, "name", 0) > 2:  # It has opened os.devnull, for good.
            os.close(sys.stdin.fileno())
            sys.stdin.close()
    atexit._clear()
    for clear in typing._cleanups:  # type: ignore[attr-defined]
        clear()


def own_reader(queue: Any) -> Any:
    """Return a copy of a queue's read end, which stays open when the queue is closed."""
    reader = queue._reader
    duplicate = getattr(reduction, "duplicate", os.dup)
    return type(reader)(duplicate(reader.fileno()), writable=False)


def drain(queue: Any, reader: Any, discard: Callable[[bytes], object], seconds: float) -> None:
    """Take out of a queue that nobody reads what is in it, and all that this process has put."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        is_feeding = queue._thread is not None and queue._thread.is_alive()
        message = None
        if queue._rlock.acquire(timeout=0.01):
            try:
                if reader.poll():
                    message = reader.recv_bytes()
                elif not is_feeding:
                    return
            finally:
                queue._rlock.release()
        if message is not None:
            discard(message)
        elif is_feeding:
            queue._thread.join(0.002)


def stop_sharing_descriptors() -> None:
    """End the thread that hands out descriptors, and close those that nobody has fetched."""
    for sharer in mp.loaded("resource_sharer"):
        sharer.stop(1)
