"""Adjusts the interpreter while spawnsafe works: its collector, warnings, recursion and threads.

The parent uses these blocks to take a snapshot, and a worker some of them to load it.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import itertools
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from .. import _state

# Levels of recursion for which the C stack has room. Stacks are smaller on Windows and macOS.
_SAFE_DEPTH = 2000 if sys.platform != "linux" else 10_000
# A warning filter. The tuple of categories tells it from any of the program's.
_IGNORE_ALL = ("ignore", None, (Warning,), None, 0)
_PROMPT_SWITCH = 20e-6  # Seconds.

_collector_is_paused = _state.Value(False)
_programs_interval: _state.Value[float | None] = _state.Value(None)  # Set by `prompt_switching`.


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would walk a growing pile of new objects many times."""
    was_on = gc.isenabled()
    try:
        _collector_is_paused.value |= was_on
        gc.disable()
        yield
    finally:
        if was_on:
            _collector_is_paused.value = False
            gc.enable()


def collector_is_enabled() -> bool:
    """Whether the program has the collector on, whatever `collector_paused` has done."""
    return _collector_is_paused.value or gc.isenabled()


@contextlib.contextmanager
def prompt_switching() -> Iterator[None]:
    """Shorten the wait for the GIL, if there is another thread.

    A first start makes thousands of system calls. After each, a thread that computes would keep the
    GIL for the switch interval of 5 ms, or far longer if it often drops and retakes it.
    """
    interval = sys.getswitchinterval()
    is_changed = interval > 2 * _PROMPT_SWITCH and len(sys._current_frames()) > 1
    try:
        if is_changed:
            _programs_interval.value = interval
            sys.setswitchinterval(_PROMPT_SWITCH)
        yield
    finally:
        if is_changed:
            _end_prompt_switching()


@_state.on(_state.AFTER_FORK)
def _end_prompt_switching() -> None:
    if _programs_interval.value is not None:
        sys.setswitchinterval(switch_interval() + 1e-7)  # It rounds down to microseconds.
        _programs_interval.value = None


def switch_interval() -> float:
    """Return the program's switch interval, whatever `prompt_switching` has done."""
    present = sys.getswitchinterval()
    return present if present > 2 * _PROMPT_SWITCH else _programs_interval.value or present


def instances_of_types(objects: list[Any], kinds: Iterable[object]) -> list[Any]:
    """Return the objects of exactly these types. `map` and `compress` keep the loop in C."""
    wanted = set(map(id, kinds))
    return list(itertools.compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))


class ObjectsByType:
    """Sorts a long list once, for several searches like `instances_of_types`."""

    def __init__(self, objects: list[Any]) -> None:
        self.all = objects
        groups: dict[int, list[Any]] = collections.defaultdict(list)
        kind, group = None, objects
        for obj in objects:
            if type(obj) is not kind:  # Objects of one type tend to come together.
                kind, group = type(obj), groups[id(type(obj))]
            group.append(obj)
        self._groups = groups
        self.kinds: list[type] = [type(group[0]) for group in groups.values()]

    def of(self, kinds: Iterable[object]) -> list[Any]:
        """Return the objects of exactly these types."""
        groups = (self._groups.get(key, ()) for key in dict.fromkeys(map(id, kinds)))
        return list(itertools.chain.from_iterable(groups))


@contextlib.contextmanager
def bounded_recursion() -> Iterator[None]:
    """Lower a raised recursion limit, so that the C pickler raises before its stack overflows."""
    limit = sys.getrecursionlimit()
    if sys.version_info >= (3, 12) or limit <= _SAFE_DEPTH:  # From 3.12, C has a limit of its own.
        yield
        return
    import traceback

    stacks = map(traceback.walk_stack, sys._current_frames().values())
    deepest = 2 * max(sum(1 for _ in stack) for stack in stacks)  # Doubled for calls through C.
    try:
        sys.setrecursionlimit(min(limit, deepest + _SAFE_DEPTH))
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """Hide warnings about calls that we make, and the program does not.

    `catch_warnings` would also make every warning that the program has shown once show again.
    """
    filters = warning_filters()
    try:
        filters.insert(0, _IGNORE_ALL)
        yield
    finally:
        with contextlib.suppress(ValueError):  # The block has reset the filters.
            filters.remove(_IGNORE_ALL)


@_state.on(_state.AFTER_FORK)
def _show_warnings() -> None:
    """A child that is forked during `no_warnings` never reaches the end of that block."""
    while _IGNORE_ALL in warning_filters():
        warning_filters().remove(_IGNORE_ALL)


def warning_filters() -> list[Any]:
    """Return the list that is in force. In free-threaded 3.14, `catch_warnings` has its own."""
    module: Any = warnings
    active: list[Any] = module._get_filters() if hasattr(module, "_get_filters") else module.filters
    return active
