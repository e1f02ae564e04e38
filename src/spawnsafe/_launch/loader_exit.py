"""Ends a DataLoader worker's epoch so that nothing of it stays in a process that lives on."""

from __future__ import annotations

import contextlib
import pickle
import sys
import threading
from multiprocessing import util
from typing import Any

from .._cpython import kinds, mp, reentry

_BEFORE_QUEUES_CLOSE = 20  # A finaliser's priority.
_PATIENCE = 1.0  # The loader waits five seconds for a worker to end.


def wind_down_at_exit(process: Any) -> None:
    """Arrange for the threads that send batches to end. Exiting would simply have killed them."""
    arguments = mp.call_of(process)[1]
    results, done = arguments[kinds.LOADER_RESULTS], arguments[kinds.LOADER_DONE]
    parts = (results, reentry.own_reader(results), done)
    util.Finalize(None, _wind_down, parts, exitpriority=_BEFORE_QUEUES_CLOSE)


def _wind_down(results: Any, reader: Any, done: Any) -> None:
    with reader, contextlib.suppress(OSError, EOFError):  # A thread that is left ends the worker.
        results.close()
        if done.is_set():  # The loader reads no more, and may have been left by `break`.
            reentry.drain(results, reader, _discard, _PATIENCE)
        else:  # This worker's part of an IterableDataset has run out.
            results.join_thread()
        reentry.stop_sharing_descriptors()
    for thread in threading.enumerate():
        if type(thread).__module__ == "tqdm._monitor":  # tqdm starts another when it needs one.
            thread.exit()  # type: ignore[attr-defined]


def _discard(batch: bytes) -> None:
    """Where tensors are shared by name, their memory is freed only once they have been received."""
    if sys.modules["torch"].multiprocessing.get_sharing_strategy() == "file_system":
        with contextlib.suppress(Exception):
            pickle.loads(batch)


def forget_worker() -> None:
    """Drop what `get_worker_info()` returns, which holds the dataset."""
    sys.modules["torch.utils.data._utils.worker"]._worker_info = None  # type: ignore[attr-defined]
