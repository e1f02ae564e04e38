"""Puts the guards in place as a process starts, whichever start method it has."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._cpython import kinds, kinship, mp, pools
from .._errors import NotCarriedError
from . import lifeline

_GUARD = "_spawnsafe_guard"  # An attribute of the queue of tasks, or of a loader's batches.
# Each ends the processes that wait to be used again.
dismissals: list[Callable[[], None]] = []
# Each is given what starts a process, and the process, and returns the `Popen`.
observers: list[Callable[[Callable[[Any], Any], Any], Any]] = []
_ESCORTS = "_spawnsafe_escorts"


def launch(start: Callable[[Any], Any], process: Any) -> Any:
    """Do what `start(process)` does, which is to return a `Popen`."""
    guarded: Callable[[Any], Any] = functools.partial(_launch, start)
    if _ESCORTS not in vars(process):  # With `get_context()` under `run`, a start comes by twice.
        for observer in observers:
            guarded = functools.partial(observer, guarded)
    return guarded(process)


@contextlib.contextmanager
def escorted(process: object, escort: object) -> Iterator[None]:
    """Have a process that starts now live inside the context `escort(process)`."""
    vars(process)[_ESCORTS] = [*vars(process).get(_ESCORTS, ()), escort]
    try:
        yield
    finally:
        vars(process).pop(_ESCORTS, None)


def enter_escorts(process: object, stack: contextlib.ExitStack) -> None:
    """In a new process, enter those contexts."""
    for escort in vars(process).pop(_ESCORTS, ()):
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
    is_tied = kinds.ends_with_parent(process) or (os.name != "nt" and kinds.is_manager(process))
    if is_tied and popen.pid is not None:
        lifeline.hold(popen)
    if kinds.kind_of(process) == kinds.LOADER and getattr(popen, "is_templated", False):
        _lookout_of(mp.call_of(process)[1][kinds.LOADER_RESULTS]).workers.add(popen)
    return popen


def _tell_notebook(process: Any) -> None:
    from .._cpython import notebook

    shell = notebook.shell()
    if shell is not None:
        from . import cells

        cells.attend(shell, process)


def _lookout_of(batches: Any) -> Any:
    from .loader import Lookout

    if _GUARD not in vars(batches):
        vars(batches)[_GUARD] = Lookout(batches)
    return vars(batches)[_GUARD]


def _guard_of(process: Any) -> Any:
    kind = kinds.kind_of(process)
    if kind not in (kinds.POOL, kinds.EXECUTOR) or kinds.is_guarded(process):
        return None
    tasks, results = mp.call_of(process)[1][:2]
    if _GUARD not in vars(tasks):
        vars(tasks)[_GUARD] = _new_guard(kind, pools.owner_of(tasks), tasks, results)
    return vars(tasks)[_GUARD]


def _new_guard(kind: str, owner: Any, tasks: Any, results: Any) -> object:
    if owner is None or not pools.has_stock_queues(owner):
        return None
    if sys.platform == "win32":
        from .._cpython import console

        console.heed_ctrl_c()
    if kind == kinds.POOL:
        from .pool import Supervisor

        return Supervisor(owner, tasks, results)
    from .executor import Overseer

    return Overseer(owner)


def follow_parent(process: Any, sentinel: int | None) -> None:
    """In a new process, tie it to its parent if it is of a kind that must not be left behind."""
    is_manager = kinds.is_manager(process)
    if sentinel is not None and (is_manager or kinds.ends_with_parent(process)):
        lifeline.tie(sentinel, is_silent=kinship.was_forked(), has_clients=is_manager)
