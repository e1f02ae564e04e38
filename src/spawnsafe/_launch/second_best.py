"""Recognises a library that asks for spawn only because of the platform.

Its users wrote their programs on Linux, where the same line gave them fork.
"""

from __future__ import annotations

import dis
import re
from types import FrameType

from .._cpython import mp
from .._ownership import is_user_namespace

_PLATFORM = re.compile(
    r"windows|win32|^nt$|darwin|macos|osx|^(is|on)_?(win|mac|linux)|^linux$", re.I
)
_NEARBY = 3  # Lines.


def would_rather_fork(frame: FrameType | None) -> bool:
    """Whether the code that is asking names fork, spawn and a platform around that line."""
    while frame is not None and _package_of(frame) in mp.PACKAGES:
        frame = frame.f_back
    if frame is None or is_user_namespace(frame.f_globals):
        return False
    code, line = frame.f_code, frame.f_lineno
    if "fork" not in code.co_consts:
        return False
    spans = [(a, b) for a, b, at in code.co_lines() if at and abs(at - line) <= _NEARBY]
    near = (i for i in dis.get_instructions(code) if any(a <= i.offset < b for a, b in spans))
    words = {instruction.argval for instruction in near if type(instruction.argval) is str}
    return {"fork", "spawn"} <= words and any(map(_PLATFORM.search, words))


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
