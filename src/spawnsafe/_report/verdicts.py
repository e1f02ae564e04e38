"""Says what limits a loader or a pool, and what to do about it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._compat import pools
from .machine import Machine
from .measuring import Tally, Team, Worker

# SECTION: Works a tally's times out into the figures that the report shows.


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


def figures_of(tally: Tally) -> Figures:
    teams = [(team, team.workers()) for team in tally.teams]
    workers = [worker for _, members in teams for worker in members]
    start_up = sum(_start_up_seconds(*pair) for pair in teams) + tally.stopping
    is_loader = tally.kind == pools.LOADER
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


def _start_up_seconds(team: Team, workers: list[Worker]) -> int:
    replacements = (one.ready - one.started for one in workers[team.size :] if one.ready)
    return _ready(team, workers) - team.started + sum(replacements) // team.size


def _elapsed(team: Team, workers: list[Worker]) -> int:
    """A pool's time runs to its last result, less that in which it waited for its first task."""
    ready = _ready(team, workers)
    first = min((worker.first for worker in workers if worker.first), default=0)
    end = max(ready, team.taken, *(worker.last for worker in workers)) if first else ready
    return end - team.started - max(0, first - ready)


_NOTICEABLE = 0.15  # Of the time. Less waiting than this is not worth a change.
_FULLY_USED = 0.6
_WORTH_WORKERS = 0.5  # Seconds of loading.
_MOSTLY_WAITING = 0.5
_MEMORY_TO_USE = 0.8


def overall(everything: list[Figures], machine: Machine) -> str:
    """Return the verdict on the one that has cost the program the most time."""
    worst = max(everything, key=lambda one: max(one.waited, one.start_up))
    where = f"For the {worst.label}: " if len(everything) > 1 else ""
    return where + verdict_on(worst, machine)


def verdict_on(one: Figures, machine: Machine) -> str:
    if not one.workers:
        return _without_workers(one, machine)
    if not one.tasks and one.kind != pools.LOADER:
        return "The workers were given no task, so there is nothing to judge."
    waited_later = one.waiting * one.steady
    is_largest = one.start_up > one.steady - waited_later  # It is more than the consumer's time.
    if is_largest and one.start_up > one.work:
        return _start_up(one, f"{_how_often(one)}, for {one.work:.2f} s of work")
    if is_largest and one.starts > 1 and one.start_up > waited_later:
        return _start_up(one, f"{_how_often(one)}, more than all other waiting")
    if one.waiting < _NOTICEABLE:
        return (
            f"The consumer is the limit: it waits {one.waiting:.0%} of the time. More workers will"
            " not help. To go faster, speed up what the loop does with the results."
        )
    if one.busy < _FULLY_USED:
        pieces = "batches" if one.kind == pools.LOADER else "tasks"
        return (
            f"The consumer is the limit: the workers are idle {1 - one.busy:.0%} of the time while"
            f" it hands out {pieces} and receives them. More workers will not help. Make the"
            f" {pieces} more even, and their data smaller."
        )
    advice = _more(one, machine)
    return f"The workers are the limit: the program waits {one.waiting:.0%} of the time. {advice}"


def _how_often(one: Figures) -> str:
    return f"{one.start_up:.2f} s" + (f" in {one.starts} starts" if one.starts > 1 else "")


def _start_up(one: Figures, evidence: str) -> str:
    if one.kind == pools.LOADER:
        ways = ["set persistent_workers=True", "use num_workers=0"]
    else:
        ways = ["make one pool and keep it", "do the work with no pool"]
    ways = ways[1:] if one.starts == 1 else ways[::-1] if one.start_up > one.work else ways[:1]
    advice = ", or ".join(ways)
    return f"Start-up outweighs the work: {evidence}. {advice[0].upper()}{advice[1:]}."


def _without_workers(one: Figures, machine: Machine) -> str:
    if one.waiting < _NOTICEABLE:
        return (
            f"The consumer is the limit: loading takes {one.waiting:.0%} of the time. More workers"
            " will not help. To go faster, speed up what the loop does with the batches."
        )
    if one.work < _WORTH_WORKERS:
        return f"Start-up would outweigh the work, which is {one.work:.2f} s. Keep num_workers=0."
    limit = f"Loading is the limit: it takes {one.waiting:.0%} of the time, with no workers."
    is_short = one.work / one.rounds < _WORTH_WORKERS
    return f"{limit} {_more(one, machine)}" + " Set persistent_workers=True too." * is_short


def _more(one: Figures, machine: Machine) -> str:
    consumer = max(one.steady * (1 - one.waiting), 1e-9)
    needed = max(one.workers + 1, math.ceil(round(one.work / consumer, 1)))
    needed = min(needed, math.ceil(one.tasks / one.rounds))
    each = one.memory[0] if one.memory else 0
    room = one.workers + int(_MEMORY_TO_USE * machine.spare_memory / each) if each else needed
    argument = {pools.LOADER: "num_workers", pools.POOL: "processes"}.get(one.kind, "max_workers")
    cores = f"{machine.cores} core{'s' * (machine.cores > 1)}"
    best = min(needed, machine.cores, room)
    if best > one.workers:
        memory = (
            f", and memory for {room} workers" if room < needed and room < machine.cores else ""
        )
        return f"Try {argument}={best}: this machine has {cores}{memory}."
    if needed <= one.workers:
        return "Each has one task at most, so split the work into more."
    if room <= one.workers:
        return (
            "There is no memory for another, so make each one's data smaller, or its work cheaper."
        )
    is_waiting = one.cpu < _MOSTLY_WAITING * min(one.work, one.steady * machine.cores)
    if is_waiting:
        best = min(needed, room, 2 * one.workers)
        return f"They mostly wait, and need few of the {cores}, so try {argument}={best}."
    return (
        f"They already use this machine's {cores}, so more will not help: make their work cheaper."
    )
