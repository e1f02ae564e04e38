"""Decides which of the user's globals stay behind."""

from __future__ import annotations

import functools
import io
from types import FunctionType, ModuleType
from typing import Any

from .._cpython import layout
from .._cpython.layout import SCALARS
from .._pickling import files, graph, names
from .._pickling.recipes import SIZES, find
from .._pickling.survey import Survey
from .._pickling.tombstone import Obstacle
from . import choices
from .preface import path_of_global
from .program import Program
from .reach import Reach
from .source import source_of

LIGHT = 256 * 1024
_MOST_PARTS = 12_000
_CHANNELS = {("connection", "_ConnectionBase"), ("_socket", "socket")}
_SELF_CONTAINED = {("queues", "Queue"), ("queues", "SimpleQueue"), ("managers", "BaseProxy")}


class Pruner:
    """Keeps a global back if it is heavy or ties up a channel, and no worker code names it."""

    def __init__(self, program: Program, survey: Survey, roots: object, closed: bool) -> None:
        self._program = program
        self._survey = survey
        self._roots = roots
        self.sent_anyway: set[int] = set()
        self.heavy: list[object] = []  # The heavy globals that travel.
        self.closed = closed  # Whether the worker runs nothing but what it is started with.

    @functools.cached_property
    def likely(self) -> Reach:
        """What the worker's code is expected to name."""
        return self._reach(likely_only=True)

    @functools.cached_property
    def possible(self) -> Reach:
        """What the worker's code could name."""
        return self.likely if self.closed else self._reach(likely_only=False)

    def forget_reach(self) -> None:
        """Let go of the objects that were reached. They are found again if need be."""
        for name in ("likely", "possible"):
            vars(self).pop(name, None)

    def _reach(self, *, likely_only: bool) -> Reach:
        reach = Reach(self._program, self._survey)
        kept = [
            self._program.globals.get(m, {}).get(n)
            for (m, n), on in choices.overrides.items()
            if on
        ]
        reach.wanted.update(name for (_, name), on in choices.overrides.items() if on)
        reach.add_objects([self._roots, *kept])
        if not self.closed:
            reach.add_tasks(likely_only=likely_only)
        return reach

    def obstacle(self, module: str, name: str, value: object) -> Obstacle | None:
        """Return why a global stays behind, or None if it travels."""
        path = path_of_global(module, name)
        override = choices.overrides.get((module, name))
        if override is not None:
            remedy = "Remove that call, or create the value in the worker."
            return None if override else Obstacle("spawnsafe.exclude() named it.", remedy, path)
        if (module, name) in self._program.shells_own:
            return self._program.shells_own[module, name]
        verdict = None if id(value) in self.sent_anyway else weigh(value, self._survey)
        if verdict is None:
            return None
        reach = self.likely if verdict == "channel" else self.possible
        if reach.wants(module, name) or (
            verdict == "heavy" and self._has_it_under_spawn(module, name)
        ):
            self.heavy.append(value)
            return None
        reason = "large" if verdict == "heavy" else "a channel, which a worker would hold open"
        return Obstacle(
            f"It is {reason}, and no code that the worker was expected to run names it.",
            f"Call spawnsafe.keep({path!r}) before starting the worker.",
            path,
        )

    def _has_it_under_spawn(self, module: str, name: str) -> bool:
        """Any library may look such a global up by a computed name, and find it there."""
        made = source_of(self._program.globals[module]).made_by_import
        return name in made and self._program.is_guarded


def weigh(value: object, survey: Survey) -> str | None:
    """Return "heavy", "channel" if a value holds one end of a pipe or socket, or None."""
    kind = type(value)
    if kind is FunctionType or issubclass(kind, (type, ModuleType)):
        return None
    if id(kind) in SCALARS:
        return "heavy" if size_of(value) > LIGHT else None

    def stop(part: object) -> bool:
        return survey.is_shut(part) or _is_queue(part)

    total = count = 0
    for count, (_, part) in enumerate(graph.nearby([value], stop, _MOST_PARTS), 1):  # noqa: B007
        if id(type(part)) not in SCALARS and survey.is_libraries(part):
            continue
        if _is_channel(part):
            return "channel"
        total += size_of(part)
        if total > LIGHT:
            return "heavy"
    return "heavy" if count >= _MOST_PARTS else None


def size_of(obj: Any) -> int:
    """Return the bytes that an object takes, less its parts."""
    try:
        return int(_measure(type(obj))(obj))
    except Exception:  # Its library cannot say, so it counts as small.
        return 0


@layout.per_class
def _measure(cls: type) -> Any:
    if issubclass(cls, type):
        return lambda _: 0
    return find(SIZES, cls) or layout.native_base(cls).__sizeof__


@layout.per_class
def _ancestry(cls: type) -> set[tuple[str, str]]:
    bases = map(names.name_of, layout.class_field(cls, "__mro__"))
    return {(module.rpartition(".")[2], name) for module, name in bases}


def _is_queue(obj: object) -> bool:
    """A queue holds both ends of its pipe, so nobody waits for it to be closed."""
    return not _ancestry(type(obj)).isdisjoint(_SELF_CONTAINED)


def _is_channel(obj: Any) -> bool:
    if type(obj) is io.FileIO:
        return not obj.closed and obj.fileno() > 2 and not files.is_regular(obj)
    return not _ancestry(type(obj)).isdisjoint(_CHANNELS)
