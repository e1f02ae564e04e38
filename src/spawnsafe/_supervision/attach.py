"""Attaches guards, observers and worker hooks to a process as it starts, by any start method.

The patched `Process.start` calls `launch` in the parent. A *guard* supervises a pool, executor or
loader. Tools such as `check` add *observers*, which wrap each start, and *worker hooks*: context
managers that the worker runs inside. A *manager* is the server of a `multiprocessing.Manager`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat import mp, pools, requirements
from .._errors import NotCarriedError
from . import parent_watch

if TYPE_CHECKING:
    from .executor_guard import ExecutorGuard
    from .pool_guard import PoolGuard

Launcher = Callable[[Any], Any]  # Starts a `Process`, and returns its `Popen`.
_GUARD = "_spawnsafe_guard"  # The attribute of a task queue or batch queue that holds its guard.
WORKER_HOOKS = "_spawnsafe_worker_hooks"  # An attribute of a `Process`, which travels with it.
# Tools wrap every start: `observer(start, process)` must return `start(process)`.
observers: list[Callable[[Launcher, Any], Any]] = _state.container([])


def launch(start: Launcher, process: Any) -> Any:
    """Return `start(process)`, called inside the observers and the process's guard."""
    requirements.check_python()
    wrapped: Launcher = functools.partial(_launch_guarded, start)
    # With `get_context()` under `run`, this call is nested in another, whose observers have run.
    if WORKER_HOOKS not in vars(process):
        for observer in observers:
            wrapped = functools.partial(observer, wrapped)
    return wrapped(process)


@contextlib.contextmanager
def with_worker_hook(process: object, hook: object) -> Iterator[None]:
    """Make a process that is started in this block run inside `with hook(process):`."""
    vars(process)[WORKER_HOOKS] = [*vars(process).get(WORKER_HOOKS, ()), hook]
    try:
        yield
    finally:  # Nested blocks surround one and the same start, so the outer hooks are spent too.
        vars(process).pop(WORKER_HOOKS, None)


def enter_worker_hooks(process: object, stack: contextlib.ExitStack) -> None:
    """In a worker, enter the hooks that were given to `with_worker_hook`."""
    for hook in vars(process).pop(WORKER_HOOKS, ()):
        stack.enter_context(hook(process))


def _launch_guarded(start: Launcher, process: Any) -> Any:
    if "IPython" in sys.modules:
        _tell_notebook(process)
    guard = _guard_of(process)
    try:
        popen = start(process) if guard is None else guard.launch(process, start)
    except NotCarriedError as error:
        raise error.with_traceback(None) from None  # Our own frames would not help the reader.
    # On Windows, a job object would kill a manager that still has clients.
    is_manager = os.name != "nt" and pools.is_manager_server(process)
    if (is_manager or pools.ends_with_parent(process)) and popen.pid is not None:
        parent_watch.register_worker(popen)
    is_loader = pools.worker_type_of(process) == pools.LOADER
    if is_loader and getattr(popen, "is_from_forkserver", False):
        from .worker_deaths import LoaderGuard

        batches = pools.shared_queue(process)
        if _GUARD not in vars(batches):
            vars(batches)[_GUARD] = LoaderGuard(batches)
        vars(batches)[_GUARD].popens.add(popen)
    return popen


def _tell_notebook(process: Any) -> None:
    from .._notebook import ipython

    shell = ipython.shell()
    if shell is not None:
        from .._notebook import interrupts

        interrupts.stop_on_interrupt(shell, process)


def _guard_of(process: Any) -> PoolGuard | ExecutorGuard | None:
    """Return the guard of a worker's pool or executor, which is made as the first worker starts."""
    worker_type = pools.worker_type_of(process)
    if worker_type not in (pools.POOL, pools.EXECUTOR) or pools.is_guarded(process):
        return None
    tasks, results = mp.call_of(process)[1][:2]
    if _GUARD not in vars(tasks):
        vars(tasks)[_GUARD] = _new_guard(worker_type, tasks, results)
    return vars(tasks)[_GUARD]  # type: ignore[no-any-return]


def _new_guard(worker_type: str, tasks: Any, results: Any) -> PoolGuard | ExecutorGuard | None:
    owner = pools.owner_of(tasks)
    if owner is not None and worker_type == pools.POOL:
        pools.lift_wait_limit(owner)
    if owner is None or not pools.has_stock_queues(owner):
        return None
    if sys.platform == "win32":
        from .._compat import windows

        windows.interrupt_waits_on_ctrl_c()
    if worker_type == pools.POOL:
        from .pool_guard import PoolGuard

        return PoolGuard(owner, tasks, results)
    from .executor_guard import ExecutorGuard

    return ExecutorGuard(owner)


def follow_parent(process: Any, sentinel: int | None) -> None:
    """In a worker, arrange to exit with the parent, if the worker is of no use without it."""
    is_manager = pools.is_manager_server(process)
    if sentinel is not None and (is_manager or pools.ends_with_parent(process)):
        parent_watch.start_watching(sentinel, never_written=mp.was_forked(), has_clients=is_manager)
