"""Finds a lock that the parent drops before a spawned worker could have opened it by its name."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import FrameType

from .._cpython import mp
from .findings import Code, Finding, Rewrite, Site
from .refusals import Survey

_WAITS = {"acquire", "__enter__", "poll", "select", "read", "recv", "sleep", "waitpid", "wait"}
_WAITS |= {"WaitForSingleObject", "WaitForMultipleObjects", "ReadFile"}


def watch(survey: Survey, site: Site, report: Callable[[Finding], None]) -> Callable[[], None]:
    """Return what to call once the process has started. It watches until the parent next waits."""
    kinds = [module.SemLock for module in mp.loaded("synchronize")]
    locks = [(weakref.ref(one), survey.path_of(one)) for one in survey.instances(*kinds)]

    def look(frame: FrameType, event: str, function: object) -> None:
        dropped = next((path for lock, path in locks if lock() is None), None)
        if dropped is not None:
            path = dropped.partition("._")[0]
            message = (
                f"The parent keeps no reference to {path}. Under spawn on Linux and macOS, its"
                " name is then removed before the worker can open it."
            )
            rewrite = Rewrite("Keep it in a variable or an attribute until the process is joined.")
            report(Finding(Code.LOCK_DROPPED.value, site, path, message, rewrite))
        if dropped or (event == "c_call" and getattr(function, "__name__", "") in _WAITS):
            sys.setprofile(None)

    def begin() -> None:
        if locks and sys.getprofile() is None:
            sys.setprofile(look)

    return begin
