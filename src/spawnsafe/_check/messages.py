"""Looks at the functions and classes in tasks, results and queue items, as they are pickled."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType
from typing import Any

from .._cpython import layout, mp, pools
from .._pickling import messages, names, sending, unsent
from . import refusals
from .findings import Finding

judged: dict[int, object] = {}


def inspect_all(report: Callable[[Callable[[], Iterable[Finding]]], None]) -> None:
    """Do so from now on. A message is walked only if it has something wrong that is new."""

    def reducer_override(pickler: Any, obj: Any) -> Any:
        if type(obj) is FunctionType or issubclass(type(obj), type):
            key = obj.__code__ if type(obj) is FunctionType else obj
            if id(key) not in judged:
                judged[id(key)] = key
                frame = sys._getframe(1)
                report(lambda: _findings(frame) if _is_suspect(obj) else ())
        return messages.reducer_override(pickler, obj)

    mp.part(mp.PACKAGES[0], "reduction").ForkingPickler.reducer_override = reducer_override


def _is_suspect(obj: Any) -> bool:
    if names.look_up(*names.name_of(obj)) is not obj:
        return type(obj) is FunctionType or not layout.is_native(obj)
    return refusals.why_not_importable(obj) is not None


def _findings(frame: FrameType) -> list[Finding]:
    guard = frame.f_back
    caller = guard and guard.f_back
    if frame.f_code.co_name != "dumps" or caller is None:  # It is a process, which was looked at.
        return []
    message = frame.f_locals["obj"]
    is_labelled = caller.f_code is sending.dump.__code__
    role = caller.f_locals["role"] if is_labelled else pools.feeder_role(caller, message)
    parts = unsent.labelled_parts(message, role)
    ours = (names.name_of(type(value))[0].startswith("spawnsafe.") for _, value in parts)
    return [] if any(ours) else refusals.Survey(parts).findings()
