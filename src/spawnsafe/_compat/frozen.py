"""Supports *bundles*: programs that PyInstaller or cx_Freeze has frozen into an executable.

Such an executable ignores `-c`, and always runs its script, so it must be diverted when it is
started as a worker or as the resource tracker. It also has no site-packages by which to tell the
libraries from the user's modules.
"""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Callable
from types import FrameType

LIBRARY_LIST = "spawnsafe-libraries.txt"  # Our hook puts this file in PyInstaller's bundles.
# The last argument of our workers. `freeze_support()` accepts it, and stock spawn never writes it.
WORKER_MARK = "tracker_fd=None"
_TRACKER = "from multiprocessing.resource_tracker import main;main("
_PYINSTALLER_FOLDER: str | None = getattr(sys, "_MEIPASS", None)

IS_BUNDLE = bool(getattr(sys, "frozen", False))


def divert_at_script() -> None:
    """For PyInstaller's runtime hook: divert as the script begins, after all other hooks."""

    def is_script(frame: FrameType, event: str) -> bool:
        is_hook = os.path.basename(frame.f_code.co_filename).startswith("pyi_rth")
        is_outermost = frame.f_back is None and frame.f_code.co_name == "<module>"
        return event == "call" and is_outermost and not is_hook

    _divert_when(is_script)


def divert_after_import(frame: FrameType) -> None:
    """Divert once the import that runs `frame` has ended, and so has released its lock.

    cx_Freeze has no hook for a package, so `import spawnsafe` is the first chance.
    """
    while frame.f_back is not None and frame.f_back.f_code.co_filename.startswith("<frozen "):
        frame = frame.f_back
    if _PYINSTALLER_FOLDER is None:
        _divert_when(lambda other, event: other is frame and event == "return")


def _divert_when(is_due: Callable[[FrameType, str], bool]) -> None:
    is_worker = sys.argv[-1:] == [WORKER_MARK]

    def divert(frame: FrameType, event: str, _argument: object) -> None:
        if is_due(frame, event):
            sys.setprofile(None)
            from multiprocessing import resource_tracker, spawn

            if is_worker:
                spawn.freeze_support()  # It runs the worker, and exits.
            resource_tracker.main(int(sys.argv[-1][len(_TRACKER) : -1]))  # type: ignore[attr-defined,unused-ignore]
            os._exit(0)

    if is_worker or (sys.argv[-2:-1] == ["-c"] and sys.argv[-1].startswith(_TRACKER)):
        sys.setprofile(divert)


@functools.cache
def is_library(package: str) -> bool:
    """Whether a top-level module of the bundle was a library when the bundle was built."""
    if package in sys.stdlib_module_names:
        return True
    if package in ("__main__", "__mp_main__"):
        return False
    if _PYINSTALLER_FOLDER is not None:
        return package in _listed_libraries(_PYINSTALLER_FOLDER) or package.startswith("pyi")
    # cx_Freeze keeps the path that each file had, unless it is told to `replace_paths`. Where the
    # path does not tell, a module counts as a library, whose state is carried too.
    path = _path_when_built(package)
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or not os.path.isabs(path) or package.startswith(("__", "BUILD_CONSTANTS"))


@functools.cache
def _listed_libraries(folder: str) -> frozenset[str]:
    with io.FileIO(os.path.join(folder, LIBRARY_LIST)) as file:  # `open` may have been mocked.
        return frozenset(file.readall().decode().split())


def _path_when_built(package: str) -> str:
    from importlib.machinery import PathFinder

    get_code = getattr(getattr(PathFinder.find_spec(package), "loader", None), "get_code", None)
    return str(getattr(get_code and get_code(package), "co_filename", ""))
