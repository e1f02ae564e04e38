"""In the parent, what has been measured of the loaders and pools that one line has made."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

from .._guards import starts
from .._snapshot import choices
from . import gauge
from .gauge import Gauge

Span = tuple[int, int]  # All times are in nanoseconds, on a clock that the processes share.

MOST_SPANS = 20_000  # For each worker of a trace.
_PATIENCE = 400  # Looking at the workers' memory may take one part of the time in so many.


class Worker(NamedTuple):
    pid: int
    started: int
    ready: int  # 0 if it has never asked for a task.
    first: int
    last: int
    busy: int
    cpu: int
    count_: int
    spans: list[Span]


def _is_running(popen: Callable[[], Any]) -> bool:
    return getattr(popen(), "returncode", 0) is None


class _Crew:
    """Workers that share a gauge. It is let go of when they have ended."""

    def __init__(self, process: Any, size: int, spans: int) -> None:
        self.gauge = Gauge(process, size, spans)
        self.members: list[tuple[int, int, int, Callable[[], Any]]] = []

    def running(self) -> list[int]:
        return [pid for pid, _, _, popen in self.members if _is_running(popen)]

    def read(self, taken: int) -> list[Worker]:
        """A pool may end a worker just after its last result, which the program has `taken`."""
        words, found = self.gauge.board.words, []
        running, now = self.running(), perf_counter_ns()
        for pid, started, slot, _ in self.members:
            ready, first, since, busy, cpu, count = words[slot : slot + gauge.SPANS]
            stamps = words[slot + gauge.SPANS : slot + self.gauge.width][: 2 * count].tolist()
            last = now if since and pid in running else max(words[gauge.LATEST], since, taken)
            busy += last - since if since else 0
            spans = list(zip(stamps[::2], stamps[1::2], strict=True)) + [(since, last)] * bool(
                since
            )
            found.append(
                Worker(pid, started, ready, first, last, busy, cpu, count + bool(since), spans)
            )
        return found


class Team:
    """The workers of one pool, or of one epoch."""

    def __init__(self, size: int, started: int) -> None:
        self.size = size
        self.started = started
        self.taken = 0  # When the program last took one of its results.
        self.crews: list[_Crew] = []
        self._ended: list[Worker] = []

    def workers(self) -> list[Worker]:
        """Return them in the order of their starts."""
        found = [*self._ended, *(worker for crew in self.crews for worker in crew.read(self.taken))]
        return sorted(found, key=lambda worker: worker.started)

    def is_running(self) -> bool:
        """Whether its newest worker is."""
        members = self.crews[-1].members if self.crews else []
        return bool(members) and _is_running(members[-1][3])

    def has_worked_since(self, moment: int) -> bool:
        for crew in self.crews:
            words = crew.gauge.board.words
            if words[gauge.LATEST] >= moment:
                return True
            for _, _, slot, popen in crew.members:
                if words[slot + gauge.SINCE] and _is_running(popen):
                    return True
        return False

    def put_away(self) -> None:
        """Close the gauges that no worker uses any more."""
        for crew in [crew for crew in self.crews if crew.members and not crew.running()]:
            with contextlib.suppress(ValueError):  # Another thread has just done so.
                self.crews.remove(crew)
                self._ended += crew.read(self.taken)


class Tally:
    """`kind` is one of `kinds`."""

    def __init__(self, kind: str, label: str, size: int, *, keeps_spans: bool) -> None:
        self.kind, self.label, self.size = kind, label, size
        self.keeps_spans = keeps_spans
        self.teams: list[Team] = []
        self.active: list[Team] = []
        self.manifest: Any = None
        self.memory: tuple[int, int | None] | None = None  # Private and shared, at most.
        self.loops = self.batches = 0
        self.elapsed = self.waited = self.stopping = 0
        self.waits: list[Span] = []
        self._next_look = 0

    def new_team(self, started: int) -> Team:
        team = Team(self.size, started)
        self.teams.append(team)
        self.active.append(team)
        return team

    def put_away(self) -> None:
        for team in self.active[:]:
            had_crews = bool(team.crews)
            team.put_away()
            if had_crews and not team.crews and team in self.active:
                self.active.remove(team)

    def start(self, team: Team, start: Callable[[Any], Any], process: Any) -> Any:
        """Start one of a team's workers."""
        started = perf_counter_ns()
        crew = team.crews[-1] if team.crews else None
        if crew is None or crew.gauge.slot_of(process) is None:
            try:
                crew = _Crew(process, team.size, MOST_SPANS * self.keeps_spans)
            except OSError:  # The worker matters more than its figures.
                return start(process)
            team.crews.append(crew)
            self.active += [team] * (team not in self.active)
        choices.listener = self._note_manifest if self.manifest is None else None
        try:
            with starts.escorted(process, crew.gauge):
                popen = start(process)
        finally:
            choices.listener = None
        slot = crew.gauge.slot_of(process)
        if popen.pid is not None and slot is not None:
            crew.members.append((popen.pid, started, slot, weakref.ref(popen)))
        return popen

    def _note_manifest(self, manifest: object) -> None:
        self.manifest = manifest

    def note_wait(self, start: int, end: int, *, is_at_work: bool = True) -> None:
        """Count a time in which the program could do nothing but wait, for workers at work."""
        self.waited += end - start
        if self.keeps_spans and len(self.waits) < 10 * MOST_SPANS:
            self.waits.append((start, end))
        if is_at_work and end >= self._next_look:
            self.look_at_memory(end)

    def look_at_memory(self, now: int) -> None:
        """Do so if it is due."""
        if now >= self._next_look and self.active:
            try:
                from . import machine
            except ImportError:  # This Python lies beneath the command, and has no psutil.
                self._next_look = sys.maxsize
                return
            begun = perf_counter_ns()
            pids = [pid for team in self.active for crew in team.crews for pid in crew.running()]
            for used in filter(None, map(machine.memory_of, pids[:4])):
                self.memory = max(used, self.memory or used, key=lambda pair: pair[0])
            if self.memory is not None:
                self._next_look = now + _PATIENCE * (perf_counter_ns() - begun)
