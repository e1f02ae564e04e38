"""Switches the check on in a process, and looks at each start."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from .. import _install, _state
from .._compat import mp, pools
from .._compat.imports import when_imported
from .._supervision import attach
from . import forks, imports, scope
from .findings import NOWHERE, Finding, FindingStore, Site, Watches

_ESCORT = "_spawnsafe_checked"  # An attribute of a pool's or loader's queue.
_tray: _state.Value[FindingStore | None] = _state.Value(None)
_busy = threading.local()


def begin(folder: str, *, from_start: bool) -> None:
    """Check this process from now on. `from_start` says that `__main__` is yet to run."""
    is_new = _tray.value is None
    _join(folder)
    if is_new:
        imports.follow(from_start=from_start)


def _join(folder: str) -> None:
    if _tray.value is None:
        attach.observers.append(_observe)
        forks.listen_to_os(_put)
        _install.keep_patched(_patch)
    _tray.value = FindingStore(folder)


def _patch() -> None:
    for package in mp.PACKAGES:
        when_imported(package, functools.partial(forks.listen, package, _put))
    when_imported(mp.PACKAGES[0], _inspect_messages)


def _inspect_messages() -> None:
    from . import pickling

    pickling.inspect_all(lambda find: _guarded(lambda: list(map(_put, find()))))


def _put(finding: Finding) -> None:
    if _tray.value is not None:
        _tray.value.put(finding)


def _fail(error: Exception, *, is_tracing: bool = True) -> None:
    """The program must go on, but the check must not pass for complete."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if is_tracing and any(scope.is_own(frame.f_globals) for frame in frames):
        raise error  # It is from a signal's handler, which has interrupted the tracer.
    if _tray.value is not None and not isinstance(error, RecursionError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        _tray.value.note_failure(f"{type(error).__name__} at {place.filename}:{place.lineno}")


def _guarded(action: Callable[[], Any]) -> Any:
    if getattr(_busy, "is_set", False):
        return None
    tracer, _busy.is_set = sys.gettrace(), True
    sys.settrace(None)  # This process may be a worker that is being watched.
    try:
        return action()
    except Exception as error:
        _fail(error, is_tracing=False)
        return None
    finally:
        _busy.is_set = False
        sys.settrace(tracer)


class Escort:
    """Goes with a process, and watches it from the inside."""

    def __init__(self, folder: str, watched: Watches | None, site: Site) -> None:
        self._folder = folder
        self._watched = watched
        self._site = site

    @contextlib.contextmanager
    def __call__(self, process: object) -> Iterator[None]:
        _join(self._folder)
        tracer = _guarded(lambda: self._tracer(process))
        with tracer.running() if tracer else contextlib.nullcontext():
            yield

    def _tracer(self, process: object) -> Any:
        from .tracing import Tracer

        watched = self._watched
        if watched is None:
            return None

        def report(finding: Finding) -> None:
            _put(finding.with_site("started", self._site))

        return Tracer(watched, process, report, _fail) if any(watched[1:]) else None


def _observe(start: Callable[[Any], Any], process: Any) -> Any:
    assert _tray.value is not None
    method = _method_of(process)
    if method is None:
        return start(process)
    _tray.value.note_start()
    kind = pools.worker_type_of(process)
    shared = vars(pools.shared_queue(process)) if kind else {}
    after: list[Callable[[Any], None]] = []
    if _ESCORT not in shared:
        from .start import inspect

        site = scope.own_site(sys._getframe()) or NOWHERE
        watched = _guarded(lambda: inspect(process, method != "fork", site, after, _put))
        shared[_ESCORT] = Escort(_tray.value.folder, watched, site)
    with attach.with_worker_hook(process, shared[_ESCORT]):
        popen = start(process)
    for action in after:
        action(popen)
    return popen


def _method_of(process: Any) -> str | None:
    """Return None for a process that no stock start method starts, such as loky's."""
    from .._launch.public_context import ForkServerProcess, SpawnProcess

    if type(process) in (SpawnProcess, ForkServerProcess):
        return None
    method = getattr(process, "_start_method", None)
    launcher = next(base for base in type(process).__mro__ if "_Popen" in vars(base))
    if launcher.__name__ == "Process":
        method = mp.submodule(mp.package_of(process), "context")._default_context.get_start_method()
    return (method or "fork") if method in (None, "fork", "spawn", "forkserver") else None
