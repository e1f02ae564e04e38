"""Decides whether spawnsafe comes on in a process, and can wait until multiprocessing is imported.

After `spawnsafe enable`, every Python program in the environment imports this file as it starts. So
it must import nothing that is not loaded already: neither `typing`, `__future__` nor `_state`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import FrameType
    from typing import Any

DISABLE = "SPAWNSAFE_DISABLE"
# What multiprocessing has the interpreters that it starts import from it.
HELPER_IMPORTS = (
    "spawn import spawn_main",
    "resource_tracker import main",
    "forkserver import main",
)
# After `python -c CODE a b`, sys.argv is ["-c", "a", "b"] and sys.orig_argv ends [CODE, "a", "b"].
_CODE = "".join(sys.orig_argv[-len(sys.argv) :][:1]) if sys.argv[:1] == ["-c"] else ""

importlib_bootstrap: "Any" = sys.modules["_frozen_importlib"]
stock_load = importlib_bootstrap._load_unlocked  # CPython executes each new module through this.
# Empty, or one item: the arguments of the pending `wait_for`.
_waiting: "list[tuple[tuple[str, ...], Callable[[], object]]]" = []
_after_import: "dict[int, Callable[[], object]]" = {}  # By the id of a spec.


def is_disabled() -> bool:
    """Whether the user has turned everything off."""
    return os.environ.get(DISABLE, "") not in ("", "0")


def given_code() -> str:
    """Return what followed python's `-c`, if anything."""
    return _CODE


def is_helper_process() -> bool:
    """Whether multiprocessing started this interpreter. If so, the parent installs spawnsafe."""
    packages = ("multiprocessing", "multiprocess")
    return any(f"from {p}.{entry}" in _CODE for p in packages for entry in HELPER_IMPORTS)


def is_main_interpreter() -> bool:
    """A subinterpreter cannot import ctypes, nor register a fork hook."""
    return bool(getattr(sys.modules["_thread"], "_is_main_interpreter", lambda: True)())


def _load(spec: "ModuleSpec") -> object:
    if _waiting and spec.name in _waiting[0][0]:
        call_back_now()
        if importlib_bootstrap._load_unlocked is not _load:  # The callback may have set a new hook.
            return importlib_bootstrap._load_unlocked(spec)
    try:
        return stock_load(spec)
    finally:
        if id(spec) in _after_import:
            _after_import.pop(id(spec))()


# Tracebacks, and the stack level of a warning, skip importlib's frames by their file name.
_load.__code__ = _load.__code__.replace(co_filename=stock_load.__code__.co_filename)


def wait_for(names: "tuple[str, ...]", callback: "Callable[[], object]") -> None:
    """Call back just before the first of these modules is loaded, or now if one has been."""
    _waiting[:] = [(names, callback)]
    importlib_bootstrap._load_unlocked = _load
    if not sys.modules.keys().isdisjoint(names):
        call_back_now()


def call_back_now() -> None:
    """Call the callback given to `wait_for`, unless it has been called or cancelled."""
    if _waiting:
        _, callback = _waiting[0]
        cancel()
        callback()


def cancel() -> None:
    """Undo `wait_for`."""
    _waiting.clear()
    if importlib_bootstrap._load_unlocked is _load:
        importlib_bootstrap._load_unlocked = stock_load


def imports_in_progress() -> "list[ModuleSpec]":
    """Return this thread's unfinished imports that began since `wait_for`, outermost first."""
    specs: list[ModuleSpec] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:  # Reading the stack now spares `_load` from recording every import.
        if frame.f_code is _load.__code__ and frame.f_locals["spec"].name in sys.modules:
            specs.insert(0, frame.f_locals["spec"])
        frame = frame.f_back
    return specs


def after_import(spec: "ModuleSpec", callback: "Callable[[], object]") -> None:
    """Call back when one of the `imports_in_progress` ends."""
    _after_import[id(spec)] = callback
