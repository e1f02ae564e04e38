"""Serves the parent's starts that take no snapshot: real fork, and spawn asked for by name.

`patches` calls this to tell `peers` which globals and classes such a child has, so that messages
can send the rest by value. A class's *token* is a random id by which two processes recognise it.
"""

from __future__ import annotations

import dis
import os
import re
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from .._compat import layout, mp
from .._compat.layout import module_name_of, namespace_of
from .._inspect.ownership import is_user_namespace, user_modules
from .._inspect.source_files import source_of
from .._messages import peers
from .._pickling import definitions

_PLATFORM = re.compile(r"(?i)windows|win32|^nt$|darwin|macos|osx|^(is|on)_?(win|mac|linux)|^linux$")
_NEARBY_LINES = 3  # How far from the call `is_platform_fallback` looks for a test of the platform.


def note_fork() -> None:
    """Record that a forked child has every name and class. Classes get their tokens beforehand."""
    peers.load_deferred.value(None)  # If we are a worker, load the rest of our own snapshot.
    modules = user_modules()
    inherited = [
        cls
        for cls in _all_classes()
        if module_name_of(cls) in modules or "<" in layout.class_field(cls, "__qualname__")
    ]
    for cls in inherited:
        definitions.token_of(cls)
    peers.note_start({name: set(namespace_of(m)) for name, m in modules.items()}, inherited)


def _all_classes() -> Iterator[type]:
    pending: list[type] = [object]
    seen = set()
    for cls in pending:
        for subclass in layout.subclasses(cls):
            if id(subclass) not in seen:
                seen.add(id(subclass))
                pending.append(subclass)
                yield subclass


def note_fresh_import(preparation: dict[str, Any]) -> None:
    """Record that a spawned child has what importing gives it: nothing under the main guard."""
    if not os.path.exists(preparation.get("init_main_from_path", os.curdir)):
        del preparation["init_main_from_path"]  # Such as "<stdin>", which the child cannot run.
    # `spawn._fixup_main_from_name` skips a package's `__main__`, and `..._from_path` skips IPython.
    by_name = preparation.get("init_main_from_name", "__main__").rpartition(".")[2] != "__main__"
    by_path = os.path.basename(preparation.get("init_main_from_path", "ipython")) != "ipython"
    names: dict[str, Collection[str]] = {}
    for name, module in user_modules().items():
        namespace = namespace_of(module)
        if name == "__main__" and (by_name or by_path):
            names[name] = set(namespace) - source_of(namespace).bound_under_guard_only
        else:
            names[name] = set(namespace) if name != "__main__" and peers.is_importable(name) else ()
    peers.note_start(names, ())


def is_platform_fallback(frame: FrameType | None) -> bool:
    """Whether a library's call is like `get_context("spawn" if ON_WINDOWS else "fork")`.

    Its users wrote their programs on Linux, where the same line gave them fork.
    """
    while frame is not None and mp.is_stock(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    if frame is None or is_user_namespace(frame.f_globals):
        return False
    code, line = frame.f_code, frame.f_lineno
    if "fork" not in code.co_consts:
        return False
    spans = [(a, b) for a, b, at in code.co_lines() if at and abs(at - line) <= _NEARBY_LINES]
    near = (i for i in dis.get_instructions(code) if any(a <= i.offset < b for a, b in spans))
    words = {instruction.argval for instruction in near if type(instruction.argval) is str}
    return {"fork", "spawn"} <= words and any(map(_PLATFORM.search, words))
