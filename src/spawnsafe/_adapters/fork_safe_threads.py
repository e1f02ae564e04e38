"""The libraries' threads that do not make a real fork unsafe. `_launch.real_fork` asks.

A thread belongs here only if its library's source shows that a forked child never waits for it.
This file is read for every start, and so imports nothing of the other adapters.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType

from .._compat import mp

# As /proc names them. jemalloc, which Arrow brings, takes all its locks in `jemalloc_prefork`, and
# `background_thread_postfork_child` marks the thread as stopped.
NATIVE_NAMES = frozenset({"jemalloc_bg_thd"})


def _has_no_jobs(stack: list[FrameType]) -> bool:
    """With no job, a pool's threads have no callback or iterator of the program's to run."""
    return not stack[0].f_locals.get("cache", True)


def _has_no_futures(stack: list[FrameType]) -> bool:
    return not getattr(stack[0].f_locals.get("self"), "pending_work_items", True)


def _is_asleep(stack: list[FrameType]) -> bool:
    return stack[-1].f_globals.get("__name__") == "threading"


# By the module and name of the function that a thread runs: a test of the thread's stack, which
# begins at that function.
PYTHON: dict[tuple[str, str], Callable[[list[FrameType]], bool]] = {
    # `Queue._after_fork` gives a child its own buffer and condition.
    **{(f"{package}.queues", "_feed"): lambda _: True for package in mp.PACKAGES},
    **{
        (f"{package}.pool", name): _has_no_jobs
        for package in mp.PACKAGES
        for name in ("_handle_workers", "_handle_tasks", "_handle_results")
    },
    ("concurrent.futures.process", "run"): _has_no_futures,
    ("tqdm._monitor", "run"): _is_asleep,  # It takes tqdm's lock for a moment every ten seconds.
}
