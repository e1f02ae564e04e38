"""Puts the guards in place as a process starts, whichever start method it has."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import _state
from .._compat import mp, pools
from .._errors import NotCarriedError
from . import parent_watch

_GUARD = "_spawnsafe_guard"  # An attribute of the queue of tasks, or of a loader's batches.
# Each is given what starts a process, and the process, and returns the `Popen`.
observers: list[Callable[[Callable[[Any], Any], Any], Any]] = _state.own([])
_WORKER_HOOKS = "_spawnsafe_escorts"


def launch(start: Callable[[Any], Any], process: Any) -> Any:
    """Do what `start(process)` does, which is to return a `Popen`."""
    guarded: Callable[[Any], Any] = functools.partial(_launch, start)
    if _WORKER_HOOKS not in vars(
        process
    ):  # With `get_context()` under `run`, a start comes by twice.
        for observer in observers:
            guarded = functools.partial(observer, guarded)
    return guarded(process)


@contextlib.contextmanager
def with_worker_hook(process: object, escort: object) -> Iterator[None]:
    """Have a process that starts now live inside the context `escort(process)`."""
    vars(process)[_WORKER_HOOKS] = [*vars(process).get(_WORKER_HOOKS, ()), escort]
    try:
        yield
    finally:
        vars(process).pop(_WORKER_HOOKS, None)


def enter_worker_hooks(process: object, stack: contextlib.ExitStack) -> None:
    """In a new process, enter those contexts."""
    for escort in vars(process).pop(_WORKER_HOOKS, ()):
        stack.enter_context(escort(process))


def _launch(start: Callable[[Any], Any], process: Any) -> Any:
    if "IPython" in sys.modules:
        _tell_notebook(process)
    guard = _guard_of(process)
    try:
        popen = start(process) if guard is None else guard.launch(process, start)
    except NotCarriedError as error:
        raise error.with_traceback(None) from None  # How we found out is of no use to the reader.
    # A job on Windows would not wait for a manager's clients.
    is_tied = pools.ends_with_parent(process) or (
        os.name != "nt" and pools.is_manager_server(process)
    )
    if is_tied and popen.pid is not None:
        parent_watch.hold(popen)
    if pools.worker_type_of(process) == pools.LOADER and getattr(
        popen, "is_from_forkserver", False
    ):
        _lookout_of(mp.call_of(process)[1][pools.LOADER_RESULTS]).workers.add(popen)
    return popen


def _tell_notebook(process: Any) -> None:
    from .._notebook import ipython

    shell = ipython.shell()
    if shell is not None:
        from .._notebook import interrupts

        interrupts.attend(shell, process)


def _lookout_of(batches: Any) -> Any:
    from .worker_deaths import LoaderGuard

    if _GUARD not in vars(batches):
        vars(batches)[_GUARD] = LoaderGuard(batches)
    return vars(batches)[_GUARD]


def _guard_of(process: Any) -> Any:
    kind = pools.worker_type_of(process)
    if kind not in (pools.POOL, pools.EXECUTOR) or pools.is_guarded(process):
        return None
    tasks, results = mp.call_of(process)[1][:2]
    if _GUARD not in vars(tasks):
        vars(tasks)[_GUARD] = _new_guard(kind, pools.owner_of(tasks), tasks, results)
    return vars(tasks)[_GUARD]


def _new_guard(kind: str, owner: Any, tasks: Any, results: Any) -> object:
    if owner is None or not pools.has_stock_queues(owner):
        return None
    if sys.platform == "win32":
        from .._compat import windows

        windows.heed_ctrl_c()
    if kind == pools.POOL:
        from .pool_guard import PoolGuard

        return PoolGuard(owner, tasks, results)
    from .executor_guard import ExecutorGuard

    return ExecutorGuard(owner)


def follow_parent(process: Any, sentinel: int | None) -> None:
    """In a new process, tie it to its parent if it is of a kind that must not be left behind."""
    is_manager = pools.is_manager_server(process)
    if sentinel is not None and (is_manager or pools.ends_with_parent(process)):
        parent_watch.tie(sentinel, is_silent=mp.was_forked(), has_clients=is_manager)
