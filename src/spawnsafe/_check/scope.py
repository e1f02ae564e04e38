"""Tells the code that is being checked from the libraries that it uses."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from .._compat.layout import module_name_of, namespace_of
from .._inspect.ownership import is_library_file, is_user_namespace
from .findings import Site

_PLUMBING = {"spawnsafe", "multiprocessing", "multiprocess", "concurrent", "importlib", "runpy"}


def is_own_file(name: str, path: str) -> bool:
    """Whether a module's file is the program's, by the snapshot's own rule."""
    return not is_library_file(name, path)


def is_own(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of one of the program's modules."""
    name, path = namespace.get("__name__"), namespace.get("__file__")
    if type(name) is str and type(path) is str:
        return is_own_file(name, path)
    return is_user_namespace(namespace)


def is_own_code(obj: Any) -> bool:
    """Whether a function or class is the program's."""
    if type(obj) is FunctionType:
        return is_own(obj.__globals__)
    home = module_name_of(obj) if issubclass(type(obj), type) else ""
    return is_own(namespace_of(sys.modules.get(home)))


def own_modules() -> dict[str, dict[str, Any]]:
    """Return the globals of the program's modules, in the order in which their imports ended."""
    found = {}
    for name, module in sys.modules.copy().items():
        namespace = namespace_of(module)
        if namespace.get("__name__") == name and is_own(namespace):
            found[name] = namespace
    if "__main__" in found:
        found["__main__"] = found.pop("__main__")
    return found


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and those that called it, less ours and multiprocessing's."""
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _PLUMBING:
            yield frame
        frame = frame.f_back


def site_of(frame: FrameType) -> Site:
    """Return the line that a frame has got to."""
    return frame.f_code.co_filename, frame.f_lineno or 0


def own_site(frame: FrameType | None) -> Site | None:
    """Return the program's line that has led to a frame."""
    return next((site_of(one) for one in callers(frame) if is_own(one.f_globals)), None)
