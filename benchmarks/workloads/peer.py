"""Gives a workload the workers of whichever peer is being measured, used as its users would."""

import contextlib
import json
import multiprocessing
import sys
import time

# A worker of stock spawn gets its parent's arguments too.
NAME, SCALE = (sys.argv[1], float(sys.argv[2])) if sys.argv[2:] else ("spawnsafe", 1.0)


def context(*libraries):
    """Return the context to start workers from. A tuned forkserver preloads the libraries."""
    if NAME == "loky":
        from loky.backend import get_context

        return get_context("loky")
    if NAME == "tuned forkserver":
        multiprocessing.set_forkserver_preload(["multiprocessing.pool", *libraries])
        return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context(None if NAME.startswith("spawnsafe") else NAME)


@contextlib.contextmanager
def pool(size, *libraries, initializer=None, initargs=()):
    """Yield a pool's `map`, which sends one item at a time. loky keeps its workers for the next."""
    if NAME == "loky":
        from loky import get_reusable_executor

        yield get_reusable_executor(size, initializer=initializer, initargs=initargs).map
    else:
        with context(*libraries).Pool(size, initializer, initargs) as workers:
            yield workers.imap


def linger():
    """Leave the runner time to see the memory in use."""
    time.sleep(0.3)


def report(**seconds):
    print(json.dumps(seconds))
