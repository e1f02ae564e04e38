"""Works a tally's times out into the figures that the report shows."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._cpython import kinds
from .tallies import Tally, Team, Worker

_SECOND = 1e9


class Figures(NamedTuple):
    """Times are in seconds, summed over all the epochs or pools."""

    kind: str
    label: str
    workers: int
    rounds: int  # Epochs, or pools.
    starts: int  # Those of them that had to start their workers.
    tasks: int
    elapsed: float
    waited: float  # By the program, start-up included.
    start_up: float  # With the time that ending the workers has taken.
    work: float
    cpu: float
    memory: tuple[int, int | None] | None
    manifest: Any

    @property
    def steady(self) -> float:
        """The time in which the workers were up."""
        return max(self.elapsed - self.start_up, 1e-9)

    @property
    def waiting(self) -> float:
        """The share of that time in which the program waited."""
        return min(1.0, max(0.0, self.waited - self.start_up) / self.steady)

    @property
    def busy(self) -> float:
        """The share of that time in which a worker had a task."""
        return min(1.0, self.work / (self.steady * max(self.workers, 1)))


def of(tally: Tally) -> Figures:
    teams = [(team, team.workers()) for team in tally.teams]
    workers = [worker for _, members in teams for worker in members]
    start_up = sum(_start_up(*pair) for pair in teams) + tally.stopping
    is_loader = tally.kind == kinds.LOADER
    if is_loader:
        start_up = min(start_up, tally.waited)
    elapsed = tally.elapsed if is_loader else sum(_elapsed(*pair) for pair in teams)
    return Figures(
        tally.kind,
        tally.label,
        tally.size,
        tally.loops if is_loader else len(teams),
        len(teams),
        tally.batches if is_loader else sum(worker.count_ for worker in workers),
        max(elapsed, start_up, tally.waited) / _SECOND,
        tally.waited / _SECOND,
        start_up / _SECOND,
        (sum(worker.busy for worker in workers) if tally.size else tally.waited) / _SECOND,
        sum(worker.cpu for worker in workers) / _SECOND,
        tally.memory,
        tally.manifest,
    )


def _ready(team: Team, workers: list[Worker]) -> int:
    """Return when the workers were up, on average: work begins with the first."""
    moments = [worker.ready for worker in workers[: team.size] if worker.ready]
    return sum(moments) // len(moments) if moments else team.started


def _start_up(team: Team, workers: list[Worker]) -> int:
    replacements = (one.ready - one.started for one in workers[team.size :] if one.ready)
    return _ready(team, workers) - team.started + sum(replacements) // team.size


def _elapsed(team: Team, workers: list[Worker]) -> int:
    """A pool's time runs to its last result, less that in which it waited for its first task."""
    ready = _ready(team, workers)
    first = min((worker.first for worker in workers if worker.first), default=0)
    end = max(ready, team.taken, *(worker.last for worker in workers)) if first else ready
    return end - team.started - max(0, first - ready)
