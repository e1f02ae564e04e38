"""In a worker, decides whether a line depends on a place that would hold something else."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType, ModuleType
from typing import Any

from .._cpython import layout
from .._libraries import paths
from .._ownership import namespace_of
from . import following, origins, outlines, scope, uses, watches
from .findings import Code, Finding
from .following import UNKNOWN, Hop, Trail
from .uses import Use
from .watches import Slot

_CHANGERS = origins.MUTATORS | origins.RESETTERS


class SlotWatch:
    """Each slot is settled once: it is reported, or the worker is seen to set it itself."""

    def __init__(self, report: Callable[[Finding, FrameType], None]) -> None:
        self.words: set[object] = set()  # Those by which code can get to a slot.
        self.libraries: set[str] = set()  # The modules that have slots.
        self._report = report
        self._open: dict[int, Slot] = {}
        self._at: dict[Hop, list[Slot]] = collections.defaultdict(list)
        self._through: dict[Hop, list[Slot]] = collections.defaultdict(list)
        self._within: dict[int, list[Slot]] = collections.defaultdict(list)
        self._aliased: dict[int, Slot] = {}
        self._sides: dict[int, set[tuple[bool, bool]]] = collections.defaultdict(set)
        self._kept: list[object] = []

    def add(self, slot: Slot) -> None:
        """Find a slot in this process. One that is not here cannot be used."""
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            holders = _holders(slot)
            self._kept.append(holders)
            self._open[id(slot)] = slot
            hops = [following.hop_for(*pair) for pair in zip(holders, slot.route, strict=True)]
            self._at[hops[-1]].append(slot)
            for hop, holder in zip(hops, holders, strict=True):
                self._through[hop].append(slot)
                self._within[id(holder)].append(slot)
            if slot.when == watches.ALIAS:
                self._aliased[id(namespace_of(holders[0])[slot.route[0][1]])] = slot
            self.words.update(hop[2] for hop in hops)
            if slot.is_in_library:
                self.words.update(key for _, key in slot.start[1:] if type(key) is str)
                self.libraries.add(slot.start[0])

    def dismiss(self, is_cured: Callable[[Slot], object]) -> None:
        """Settle the slots that turn out to be right under spawn too."""
        self._close([slot for slot in self._open.values() if is_cured(slot)])

    def _close(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self._open.pop(id(slot), None)

    def _still_open(self, slots: Iterable[Slot], trail: Trail) -> list[Slot]:
        return [s for s in slots if id(s) in self._open and (trail.is_global or not s.is_sent)]

    def see(self, use: Use, trail: Trail, frame: FrameType, is_setting_up: bool) -> bool:
        """Judge one use. Say whether it came near a slot, so that its line is worth more looks."""
        method, is_store = use.method(), use.mode == uses.STORE
        is_write = use.mode in (uses.STORE, uses.CHANGE) or method in _CHANGERS
        is_reset = method in origins.RESETTERS or (is_write and is_setting_up)
        self._see_aliases(trail, frame, is_write, is_reset)
        if is_store and not trail.rest:
            self._close(slot for hop in trail.last[:1] for slot in self._through.get(hop, ()))
        at = self._still_open((s for hop in trail.hops for s in self._at.get(hop, ())), trail)
        subject = _subject(trail, method)
        if (method or trail.rest) if is_write else _is_whole_use(use, subject, frame):
            inside = self._still_open(self._within.get(id(subject), ()), trail)
            at += (slot for slot in inside if slot.when == watches.READ or not is_write)
        read = [slot for slot in at if slot.when == watches.READ]
        hit = [slot for slot in at if slot.when == watches.TOUCH]
        if use.is_lazy and not any(slot.is_assigned for slot in at):
            self._close(slot for slot in read + hit if slot.finding.code != Code.MADE_AGAIN.value)
        elif is_reset or (is_store and trail.rest[:1] == ((uses.COMPUTED, None),)):
            self._close(read)
        elif not is_store and method not in origins.MUTATORS:
            hit += read
        if (use.mode == uses.COMPARE or type(subject) is object) and not use.steps[1:]:
            hit += (slot for slot in at if slot.when == watches.COMPARE)
        self._flag(hit, frame)
        return any(id(value) in self._within and not namespace_of(value) for value in trail.values)

    def see_loose(self, attributes: set[str], frame: FrameType) -> None:
        """Judge attributes of unknown objects, such as a new instance."""
        of_classes = (
            s for s in self._open.values() if s.finding.code == Code.CLASS_ATTRIBUTE.value
        )
        self._flag([slot for slot in of_classes if slot.route[-1][1] in attributes], frame)

    def _see_aliases(self, trail: Trail, frame: FrameType, is_write: bool, is_reset: bool) -> None:
        for slot in filter(None, (self._aliased.get(id(value)) for value in trail.values)):
            self._close([slot] * is_reset)
            sides = self._sides[id(slot)]
            sides.add((trail.is_global, is_write))
            if (not trail.is_global, True) in sides and not is_write:
                self._flag([slot], frame)

    def _flag(self, slots: list[Slot], frame: FrameType) -> None:
        for slot in slots:
            if self._open.pop(id(slot), None) is not None:
                self._report(slot.finding, frame)


def _holders(slot: Slot) -> list[Any]:
    if slot.start[0] is None:
        return [slot.start[1]]
    if slot.is_in_library:
        return [paths.follow(slot.start) if slot.start[1:] else sys.modules[slot.start[0]]]
    holders: list[Any] = [sys.modules[slot.start[0]]]
    for step in slot.route[:-1]:
        is_first = len(holders) == 1
        held = (
            namespace_of(holders[0])[step[1]]
            if is_first
            else dict(outlines.parts_of(holders[-1]))[step]
        )
        holders.append(held)
    return holders


def _subject(trail: Trail, method: object) -> Any:
    """Return the object that a line acts on: for a method's call, its owner."""
    values = trail.values
    if method is not None and len(trail.rest) == 1 and not namespace_of(values[-2]):
        is_held = len(trail.last) == 1 and not issubclass(type(values[-2]), type)
        return values[-1] if is_held else values[-2]
    if values[-1] is UNKNOWN and len(values) > 1 and trail.last[0][1]:  # A __getattr__ may answer.
        return values[-2] if layout.defining_class(type(values[-2]), "__getattr__") else UNKNOWN
    return values[-1]


def _is_whole_use(use: Use, subject: Any, frame: FrameType) -> bool:
    """Whether code that is not watched gets to see all that the subject holds."""
    method = use.method()
    if use.mode == uses.COMPARE:
        return False
    if use.mode == uses.PASS and not use.is_called():
        callee = use.callee and following.value_of(use.callee, frame)
        is_blind = any(callee is one for one in (isinstance, type, super))
        if use.callee is None or is_blind or _is_watched_code(callee):
            return False
    if issubclass(type(subject), ModuleType | type):
        return False
    owner = layout.defining_class(type(subject), str(method)) if method else None
    if owner is not None:
        return not _is_watched_code(layout.class_dict(owner)[str(method)])
    return not use.is_called() or not scope.is_own_code(type(subject))


def _is_watched_code(obj: object) -> bool:
    return (type(obj) is FunctionType or issubclass(type(obj), type)) and scope.is_own_code(obj)
