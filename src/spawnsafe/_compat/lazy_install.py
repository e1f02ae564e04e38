"""Waits for one of some modules to be imported. Every program pays for this, so it is tiny."""

import os
import sys

# SECTION: What decides whether spawnsafe comes on in a process at all.


DISABLE = "SPAWNSAFE_DISABLE"
# The code stands just before its arguments.
_CODE = "".join(sys.orig_argv[-len(sys.argv) :][:1]) if sys.argv[:1] == ["-c"] else ""


def is_disabled() -> bool:
    """Whether the user has turned everything off."""
    return os.environ.get(DISABLE, "") not in ("", "0")


def given_code() -> str:
    """Return what followed python's `-c`, if anything."""
    return _CODE


def is_helper_process() -> bool:
    """Whether multiprocessing has started this interpreter, whose parent then says what to do."""
    entries = ("spawn import spawn_main", "resource_tracker import main", "forkserver import main")
    return any(f"from multiprocess{end}.{at}" in _CODE for end in ("ing", "") for at in entries)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import FrameType
    from typing import Any

_machinery: "Any" = sys.modules["_frozen_importlib"]
_waiting: "list[tuple[tuple[str, ...], Callable[[], object]]]" = []
_endings: "dict[int, Callable[[], object]]" = {}  # By the id of a spec.
stock_load = _machinery._load_unlocked


def _load(spec: "ModuleSpec") -> object:
    if _waiting and spec.name in _waiting[0][0]:
        wake()
        if _machinery._load_unlocked is not _load:
            return _machinery._load_unlocked(spec)
    try:
        return stock_load(spec)
    finally:
        if id(spec) in _endings:
            _endings.pop(id(spec))()


# Tracebacks, and the stack level of a warning, skip importlib's frames by their file name.
_load.__code__ = _load.__code__.replace(co_filename=stock_load.__code__.co_filename)


def wait_for(names: "tuple[str, ...]", callback: "Callable[[], object]") -> None:
    """Call back just before the first of these modules is loaded, or now if one has been."""
    _waiting[:] = [(names, callback)]
    _machinery._load_unlocked = _load
    if not sys.modules.keys().isdisjoint(names):
        wake()


def wake() -> None:
    """Call back now, if that is still to happen."""
    if _waiting:
        callback = _waiting[0][1]
        cancel()
        callback()


def cancel() -> None:
    """Stop waiting."""
    _waiting.clear()
    if _machinery._load_unlocked is _load:
        _machinery._load_unlocked = stock_load


def under_way() -> "list[ModuleSpec]":
    """Return the imports in this thread that began during the wait, outermost first."""
    found: list[ModuleSpec] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is _load.__code__ and frame.f_locals["spec"].name in sys.modules:
            found.insert(0, frame.f_locals["spec"])
        frame = frame.f_back
    return found


def at_end_of(spec: "ModuleSpec", callback: "Callable[[], object]") -> None:
    """Call back when one of those imports ends."""
    _endings[id(spec)] = callback
