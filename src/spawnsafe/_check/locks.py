"""Finds a lock that the parent drops before a spawned worker could have opened it by its name."""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from .._cpython import mp
from .findings import Code, Finding, Rewrite, Site
from .refusals import Survey

_WAITS = {"acquire", "__enter__", "poll", "select", "read", "recv", "sleep", "waitpid", "wait"}
_WAITS |= {"WaitForSingleObject", "WaitForMultipleObjects", "ReadFile"}


def watch(survey: Survey, site: Site, report: Callable[[Finding], None]) -> Callable[[Any], None]:
    """Return what to give the process's `Popen`. It looks when the parent next waits."""
    kinds = [module.SemLock for module in mp.loaded("synchronize")]
    locks = [(weakref.ref(one), survey.path_of(one)) for one in survey.instances(*kinds)]

    def look(popen: Any, _frame: FrameType, event: str, function: object) -> None:
        if event != "c_call" or getattr(function, "__name__", "") not in _WAITS:
            return
        sys.setprofile(None)
        gc.collect()  # The check's own leftovers may hold a lock.
        for path in [path.partition("._")[0] for lock, path in locks if _is_dropped(lock, popen)]:
            message = (
                f"The parent keeps no reference to {path}. Under spawn on Linux and macOS, its"
                " name is then removed before the worker can open it."
            )
            rewrite = Rewrite("Keep it in a variable or an attribute until the process is joined.")
            report(Finding(Code.LOCK_DROPPED.value, site, path, message, rewrite))

    def begin(popen: Any) -> None:
        if locks and sys.getprofile() is None:
            sys.setprofile(functools.partial(look, popen))

    return begin


def _is_dropped(lock: Callable[[], object], popen: Any) -> bool:
    """Our own launchers keep a lock alive, and those references do not count."""
    held = getattr(popen, "held", None)
    pins = [] if held is None else [held[1], held[0].snapshot.parcel.pins]
    ours = sum(one is lock() for listed in pins for one in listed)
    return lock() is None or sys.getrefcount(lock()) - 1 <= ours
