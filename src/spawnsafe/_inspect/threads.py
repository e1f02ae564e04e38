"""Tells whether other threads could change the program's state, by the code on their stacks.

A snapshot pauses the other threads if so. That slows it, most from Python 3.12, so it is not done
for *service* threads, which only move messages and output. A thread that waits to run callbacks is
not one of those, even while it is idle.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

from .._compat import mp
from .._compat.yielding_lock import other_frames
from .._known_libraries import SERVICE_MODULES
from .ownership import is_debugger, is_user_namespace

# A service thread runs only these modules and their submodules, or a debugger.
_SERVICE_MODULES = (
    *("threading", "selectors", "queue", "socket", "contextlib", "asyncio", *mp.PACKAGES),
    *("spawnsafe", *SERVICE_MODULES),
)
_SERVICE_PREFIXES = tuple(f"{module}." for module in _SERVICE_MODULES)
_RUN_CALLBACKS = {f"{package}.{name}" for package in mp.PACKAGES for name in ("pool", "managers")}


def others_may_change_state() -> bool:
    """Whether there is another thread that is not a service thread."""
    frames = other_frames().values()
    return not all(_is_service(list(stack_from(frame))) for frame in frames)


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_service(stack: list[FrameType]) -> bool:
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in stack}
    if "asyncio" in packages and "ipykernel" not in packages:  # An event loop of the program's.
        return False
    return all(map(_is_service_frame, stack))


def _is_service_frame(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    is_timer = module == "threading" and type(frame.f_locals.get("self")).__name__ == "Timer"
    if is_timer or module in _RUN_CALLBACKS or is_user_namespace(frame.f_globals):
        return False
    return f"{module}.".startswith(_SERVICE_PREFIXES) or is_debugger(module)
