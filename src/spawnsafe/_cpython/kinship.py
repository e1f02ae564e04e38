"""What ties a process to its parent in `multiprocessing`, and what it would leave behind."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .mp import PACKAGES, loaded


def was_forked() -> bool:
    """Whether the process whose `_bootstrap` is running came from a plain fork of its parent."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name not in ("_launch", "_main"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").endswith(".popen_fork")


def parents_ends(popen: Any) -> list[int]:
    """Return the descriptors by whose closing a worker learns that its parent has gone."""
    finalizer = getattr(popen, "finalizer", None)
    if finalizer is None or not finalizer.still_active():
        return []
    return [
        number for number in finalizer._args if type(number) is int and number != popen.sentinel
    ]


def before_temporary_folder(callback: Callable[[], None]) -> Callable[[], None]:
    """Call back when multiprocessing asks for its temporary folder. Returns what undoes this."""
    stock = {util: util.get_temp_dir for util in loaded("util")}

    def get_temp_dir(util: Any) -> Any:
        callback()
        return stock[util]()

    def undo() -> None:
        for util, function in stock.items():
            util.get_temp_dir = function

    for util in stock:
        util.get_temp_dir = functools.partial(get_temp_dir, util)
    return undo


def remove_own_files() -> None:
    """Remove the sockets and the temporary folder that multiprocessing has made in this process."""
    for util in loaded("util"):
        for finalizer in reversed(list(util._finalizer_registry.values())):
            if getattr(finalizer._callback, "__name__", "") in ("unlink", "_remove_temp_dir"):
                with contextlib.suppress(OSError):
                    finalizer()


def is_serving_clients() -> bool:
    """Whether this process is a manager to which some process is connected."""
    threads = sys.modules["threading"].enumerate()
    targets = (getattr(thread, "_target", None) for thread in threads)
    return any(getattr(target, "__name__", "") == "handle_request" for target in targets)


def has_stock_launcher(process: object) -> bool:
    """Whether a process starts in multiprocessing's way or in ours. loky has one of its own."""
    owner = next((cls for cls in type(process).__mro__ if "_Popen" in vars(cls)), object)
    return owner.__module__.partition(".")[0] in (*PACKAGES, "spawnsafe")


def stop(process: Any, grace: float) -> None:
    """Terminate a process, unless it has ended or does so in time."""
    popen = process._popen
    if popen is not None and popen.wait(grace) is None:
        popen.terminate()


def end_joined_process(frame: FrameType) -> None:
    """Terminate the process for which a frame is waiting on Windows, if it is doing that."""
    if str(frame.f_globals.get("__name__")).endswith(".popen_spawn_win32"):
        frame.f_locals["self"].terminate()
