"""tqdm: its lock, and the bars that stay behind."""

from __future__ import annotations

import sys

from ..._libraries.paths import deny
from ..registry import register


def _restore_tqdm(_nothing: None) -> None:
    """Give tqdm the lock that copied bars need, without a semaphore that the worker would leak."""
    std = sys.modules["tqdm.std"]
    std.TqdmDefaultWriteLock.mp_lock = None
    std.tqdm.set_lock(std.TqdmDefaultWriteLock())


register("tqdm.std", lambda: None, _restore_tqdm)
_BARS = "These describe the parent's progress bars, and the thread that watches those."
deny(_BARS, "tqdm.std", "tqdm._instances", "tqdm._lock", "tqdm.monitor", "TqdmDefaultWriteLock")
