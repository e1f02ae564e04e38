"""The context and `Process` that `install()` offers as "fork", where that is not always real.

In the parent, `method` is how a worker starts from a snapshot: "spawn" or "forkserver". `installed`
is the method that was given to `install()`, or None, with which each worker installs spawnsafe in
turn. With None, Linux uses real fork instead for each start at which that is safe.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
from typing import Any

from .._compat import interpreter, mp, signals
from .._inspect.ownership import defining_module
from .._pickling.recipes import CLASS_REDUCERS, Recipe
from . import bootstrap


def start(method: str, installed: str | None, process: Any) -> object:
    """Start a process by `method`, and return its `Popen`."""
    with signals.deferred():  # A handler's exception in an import can leave the import lock held.
        reason = _why_not_fork(installed)
    if reason is None:
        return _fork(process)
    with interpreter.prompt_switching():
        popen = _start_from_snapshot(method, installed, process)
    popen.why_not_forked = reason or None
    return popen


def _start_from_snapshot(method: str, installed: str | None, process: Any) -> Any:
    installation = bootstrap.Installation(installed, has_children=not process.daemon)
    with signals.deferred():
        from . import comparing, prestarting

        if sys.platform == "win32":
            from .windows import Popen, start_idle
        else:
            from .posix import Popen, start_idle
        method = _suitable(method)
        if not comparing.has_baseline.value:
            with contextlib.suppress(OSError):  # The real start reports it.
                prestarting.for_first_start(process, method, installation, start_idle)
        comparing.fill_baseline()
    with comparing.starting():
        return Popen(process, method, installation)


def _why_not_fork(installed: str | None) -> str | None:
    """Return None for a real fork. The reason is empty if that is no choice."""
    if sys.platform == "linux" and installed is None and bootstrap.FORK_IS_SAFE:
        from . import real_fork

        return real_fork.why_unsafe(watches_children=_handles_sigchld())
    return ""


def _fork(process: Any) -> object:
    stock = mp.submodule(mp.package_of(process), "popen_fork").Popen
    with interpreter.no_warnings():  # CPython warns of threads, which are known to be safe.
        popen = stock(process)
    popen.how_started = "by real fork, which was safe at that moment"
    return popen


def _suitable(method: str) -> str:
    """Spawn if the program may look for its workers among its children, as a server's are not."""
    if method == "forkserver" and _handles_sigchld():
        return "spawn"
    if method == "forkserver" and "psutil" in sys.modules:
        from .._snapshot.program import Program

        program = Program()
        if {"psutil", "children", "pid"} <= program.named and "recursive" not in program.strings:
            return "spawn"
    return method


def _handles_sigchld() -> bool:
    """Whether the program has a handler for SIGCHLD, which is likely to call `os.waitpid`.

    The handler that a DataLoader sets does not count: `LoaderGuard` does its work.
    """
    handler = signals.handlers().get(getattr(signal, "SIGCHLD", 0))
    return callable(handler) and not defining_module(handler).startswith("torch.utils.data")


@interpreter.prompt_switching()
def prestart_for(loader: Any) -> None:
    """Start ahead what a new DataLoader will need, if its workers are to start from a snapshot."""
    launcher = mp.launcher_of(loader.multiprocessing_context)
    if type(launcher) is functools.partial and launcher.func.__module__.startswith(__package__):
        from .._snapshot import capture
        from . import comparing, prestarting

        if sys.platform == "win32":
            from .windows import start_idle
        else:
            from .posix import start_idle
        method, installed = launcher.args
        installation = bootstrap.Installation(installed, has_children=False)
        parts = [loader.dataset, loader.collate_fn, loader.worker_init_fn]
        if _why_not_fork(installed) is None:
            return
        if prestarting.for_loader(loader, parts, _suitable(method), installation, start_idle):
            comparing.fill_baseline()
            capture.prepare_for_loader(parts)


class StartMethodName:
    """A context's `_name`. `SemLock` and executors get their own answers: see `name_for_caller`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, _context: object, _owner: object = None) -> str:
        caller = sys._getframe(1).f_back  # The caller of `get_start_method`.
        return self._name if caller is None else mp.name_for_caller(caller, self._name)


@functools.cache
def process_class(package: str, method: str, installed: str | None) -> type:
    """Return a context's `Process`. The class's name gives processes theirs: ForkProcess-1."""
    body = {
        "_start_method": None,
        "_Popen": staticmethod(functools.partial(start, method, installed)),
        "_made_from": (package, method, installed),
        "__module__": __name__,
    }
    return type("ForkProcess", (mp.submodule(package, "process").BaseProcess,), body)


def context_class(package: str, method: str, installed: str | None) -> type:
    """Return a context class whose `get_start_method()` returns "fork"."""
    body = {"_name": StartMethodName("fork"), "Process": process_class(package, method, installed)}
    return type("ForkContext", (mp.submodule(package, "context").BaseContext,), body)


def _reduce_process_class(cls: type) -> Recipe | None:
    """Pickle a class from `process_class`, which has no importable name, as a call of it."""
    made_from = vars(cls).get("_made_from") if cls.__module__ == __name__ else None
    return None if made_from is None else Recipe(process_class, made_from)


CLASS_REDUCERS.append(_reduce_process_class)
