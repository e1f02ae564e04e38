"""The private state of locks, threads and thread pools."""

from __future__ import annotations

import gc
import queue
import re
from typing import Any

# What `Thread.__init__` makes for the process that it runs in.
THREAD_MACHINERY = frozenset(
    {"_handle", "_os_thread_handle", "_started", "_stderr", "_invoke_excepthook", "_tstate_lock"}
)
SIMPLE_QUEUE_HAS_LIST = list in map(type, gc.get_referents(queue.SimpleQueue()))


def times_held(lock: Any) -> int:
    """Return how often the calling thread has acquired an `RLock`."""
    found = re.search(r"count=(\d+)", repr(lock)) if lock._is_owned() else None
    return int(found.group(1)) if found else 0


def forget_waiters(condition: Any) -> None:
    """Drop a condition's record of waiting threads, which would swallow notifications."""
    waiters = getattr(condition, "_waiters", None)
    if waiters:
        waiters.clear()


def has_started(executor: Any) -> bool:
    """Whether a `ThreadPoolExecutor` has started a thread."""
    return bool(executor._threads)
