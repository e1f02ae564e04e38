"""Works the measured times out into figures, and says what limits a loader or a pool.

`output` calls this for each *site*: a line of the program that makes a pool or loader. The
*consumer* is the program's own loop over the results. docs/report.md has the rules as a table.
"""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._compat import memory_usage, pools
from .._diagnose.console import size_in_words
from .._launch import process_resources
from .measuring import Memory, PoolStats, SiteStats, WorkerStats

if TYPE_CHECKING:
    from .._snapshot.manifest import Manifest

_SECOND = 1e9
_MIN_WAITING = 0.15  # A consumer that waits for a smaller share of the time is itself the limit.
_MIN_BUSY = 0.6  # The consumer is also the limit if workers are busy for a smaller share than this.
_MIN_WORK = 0.5  # Fewer seconds of loading do not pay for starting workers.
_MIN_CPU = 0.5  # Workers that use a smaller share of the CPU time on offer are mostly waiting.
_MOSTLY = 0.75  # A first start with this share of all start-up leaves little to save on the others.
_LARGE_TASK, _BYTES_A_SECOND = 1 << 20, 300e6  # Bytes; and about what pickle and a pipe can move.
_TINY_TASK, _GOOD_TASK, _MANY_TASKS = 0.0005, 0.02, 1000  # Seconds, seconds, and a count.
_MEMORY_TO_USE = 0.8  # The share of the free memory that more workers may take.


class Machine(NamedTuple):
    cores: int
    spare_memory: int

    @classmethod
    def current(cls) -> Machine:
        """Return what this process may use, within a container's limits."""
        cores = len(process_resources.cpu_affinity() or range(os.cpu_count() or 1))
        with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
            quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
            cores = min(cores, math.ceil(quota / period))
        return cls(cores, memory_usage.available_bytes())


class Figures(NamedTuple):
    """What the report shows of one site. Times are in seconds, summed over its epochs or pools."""

    kind: str
    label: str
    workers: int
    rounds: int  # Epochs, or pools.
    starts: int  # The rounds that had to start their workers.
    tasks: int
    elapsed: float
    waited: float  # By the program, start-up included.
    start_up: float  # For a loader, with the time that ending its workers has taken.
    work: float
    cpu: float
    memory: Memory | None
    manifest: Manifest | None
    first_start_up: float = 0  # The part of `start_up` that the first start has taken.
    origins: tuple[int, int, int] = (0, 0, 0)  # How many workers were new, started ahead, reused.
    moved: int = 0  # The bytes of a pool's tasks and results.
    is_persistent: bool = False  # Whether a loader has `persistent_workers=True`.

    @property
    def uptime(self) -> float:
        """The time in which the workers were up. It is never 0, so that it can be divided by."""
        return max(self.elapsed - self.start_up, 1e-9)

    @property
    def waiting(self) -> float:
        """The share of `uptime` in which the program waited."""
        return min(1.0, max(0.0, self.waited - self.start_up) / self.uptime)

    @property
    def busy(self) -> float:
        """The share of `uptime` in which a worker had a task."""
        return min(1.0, self.work / (self.uptime * max(self.workers, 1)))


def figures_of(site: SiteStats) -> Figures:
    by_pool = [(pool, pool.workers()) for pool in site.pools]
    workers = [worker for _, members in by_pool for worker in members]
    start_up = sum(_start_up_time(*pair) for pair in by_pool) + site.stopping
    first = _start_up_time(*by_pool[0]) if by_pool else 0
    is_loader = site.kind == pools.LOADER
    if is_loader:
        start_up = min(start_up, site.waited)
    elapsed = site.elapsed if is_loader else sum(_elapsed_time(*pair) for pair in by_pool)
    return Figures(
        kind=site.kind,
        label=site.label,
        workers=site.size,
        rounds=site.epochs if is_loader else len(by_pool),
        starts=len(by_pool),
        tasks=site.batches if is_loader else sum(worker.tasks for worker in workers),
        elapsed=max(elapsed, start_up, site.waited) / _SECOND,
        waited=site.waited / _SECOND,
        start_up=start_up / _SECOND,
        work=(sum(worker.busy for worker in workers) if site.size else site.waited) / _SECOND,
        cpu=sum(worker.cpu for worker in workers) / _SECOND,
        memory=site.memory,
        manifest=site.manifest,
        first_start_up=min(start_up, first + site.stopping // max(len(by_pool), 1)) / _SECOND,
        origins=site.origins(),
        moved=sum(worker.moved for worker in workers),
        is_persistent=site.is_persistent,
    )


def _mean_ready(pool: PoolStats, workers: list[WorkerStats]) -> int:
    """Return when the original workers were up, on average: work does not wait for the last."""
    moments = [worker.ready for worker in workers[: pool.site.size] if worker.ready]
    return sum(moments) // len(moments) if moments else pool.started


def _start_up_time(pool: PoolStats, workers: list[WorkerStats]) -> int:
    """A replacement worker counts in part, since the others work on while it starts."""
    replacing = sum(new.ready - new.started for new in workers[pool.site.size :] if new.ready)
    return _mean_ready(pool, workers) - pool.started + replacing // pool.site.size


def _elapsed_time(pool: PoolStats, workers: list[WorkerStats]) -> int:
    """Return the time up to a pool's last result, less the pool's wait for its first task."""
    ready = _mean_ready(pool, workers)
    first = min((worker.first_start for worker in workers if worker.first_start), default=0)
    end = max(ready, pool.last_result, *(worker.last_end for worker in workers)) if first else ready
    return end - pool.started - max(0, first - ready)


def overall(sites: list[Figures], machine: Machine) -> str:
    """Return the verdict on the site that has cost the program the most time."""
    worst = max(sites, key=lambda site: max(site.waited, site.start_up))
    where = f"For the {worst.label}: " if len(sites) > 1 else ""
    return where + verdict_on(worst, machine)


def verdict_on(site: Figures, machine: Machine) -> str:
    if not site.workers:
        return _verdict_without_workers(site, machine)
    if not site.tasks and site.kind != pools.LOADER:
        return "The workers were given no task, so there is nothing to judge."
    if site.moved > _LARGE_TASK * site.tasks and site.moved / _BYTES_A_SECOND > site.work / 2:
        each = size_in_words(site.moved / site.tasks)
        return (
            f"Sending is the limit: each task and its result come to {each}. More workers will not"
            " help. Keep the data in a global from before the pool starts, and send indexes or"
            " paths. Return as little as will do."
        )
    waited_later = site.waiting * site.uptime
    exceeds_consumer = site.start_up > site.uptime - waited_later  # The consumer's own time.
    if exceeds_consumer and site.start_up > site.work:
        return _blame_start_up(site, f"for {site.work:.2f} s of work")
    if exceeds_consumer and site.starts > 1 and site.start_up - site.first_start_up > waited_later:
        return _blame_start_up(site, "more than all other waiting")
    if site.waiting < _MIN_WAITING:
        return (
            f"The consumer is the limit: it waits {site.waiting:.0%} of the time. More workers will"
            " not help. To go faster, speed up what the loop does with the results."
        )
    task_seconds = site.work / max(site.tasks, 1)
    if site.kind != pools.LOADER and task_seconds < _TINY_TASK and site.tasks >= _MANY_TASKS:
        size = min(
            _GOOD_TASK / max(task_seconds, 1e-6), site.tasks / site.rounds / site.workers / 4
        )
        return (
            f"The tasks are too small: each takes {1000 * task_seconds:.2f} ms, so handing them out"
            f" is the limit. Give map or imap chunksize={max(2, int(size))}, or submit that many"
            " items in one call."
        )
    if site.busy < _MIN_BUSY:
        pieces = "batches" if site.kind == pools.LOADER else "tasks"
        return (
            f"The consumer is the limit: the workers are idle {1 - site.busy:.0%} of the time while"
            f" it hands out {pieces} and receives them. More workers will not help. Make the"
            f" {pieces} more even, and their data smaller."
        )
    advice = _advise_more(site, machine)
    return f"The workers are the limit: the program waits {site.waiting:.0%} of the time. {advice}"


def _blame_start_up(site: Figures, comparison: str) -> str:
    if site.kind == pools.LOADER:
        keep_workers, drop_workers = "set persistent_workers=True", "use num_workers=0"
        keep_workers = "make the loader once and keep it" if site.is_persistent else keep_workers
    else:
        keep_workers, drop_workers = "make one pool and keep it", "do the work with no pool"
    cost, advice = f"{site.start_up:.2f} s", drop_workers
    # To keep the workers saves only the later starts, which are often far quicker than the first.
    if site.starts > 1 and site.first_start_up < _MOSTLY * site.start_up:
        advice = f"{drop_workers}, or {keep_workers}" if site.start_up > site.work else keep_workers
    if site.starts > 1:
        cost += f" in {site.starts} starts"
    return f"Start-up outweighs the work: {cost}, {comparison}. {advice[0].upper()}{advice[1:]}."


def _verdict_without_workers(site: Figures, machine: Machine) -> str:
    if site.waiting < _MIN_WAITING:
        return (
            f"The consumer is the limit: loading takes {site.waiting:.0%} of the time. More workers"
            " will not help. To go faster, speed up what the loop does with the batches."
        )
    if site.work < _MIN_WORK:
        return f"Start-up would outweigh the work, which is {site.work:.2f} s. Keep num_workers=0."
    limit = f"Loading is the limit: it takes {site.waiting:.0%} of the time, with no workers."
    is_short = site.work / site.rounds < _MIN_WORK
    return f"{limit} {_advise_more(site, machine)}" + " Set persistent_workers=True too." * is_short


def _advise_more(site: Figures, machine: Machine) -> str:
    """Suggest as many workers as would keep up with the consumer, within cores and memory."""
    consumer_time = max(site.uptime * (1 - site.waiting), 1e-9)
    needed = max(site.workers + 1, math.ceil(round(site.work / consumer_time, 1)))  # 4.02 gives 4.
    needed = min(needed, math.ceil(site.tasks / site.rounds))
    each = site.memory[0] if site.memory else 0
    fitting = site.workers + int(_MEMORY_TO_USE * machine.spare_memory / each) if each else needed
    argument = {pools.LOADER: "num_workers", pools.POOL: "processes"}.get(site.kind, "max_workers")
    cores = f"{machine.cores} core{'s' * (machine.cores > 1)}"
    best = min(needed, machine.cores, fitting)
    if best > site.workers:
        memory = (
            f", and memory for {fitting} workers" if fitting < min(needed, machine.cores) else ""
        )
        return f"Try {argument}={best}: this machine has {cores}{memory}."
    if needed <= site.workers:
        return "Each has one task at most, so split the work into more."
    if fitting <= site.workers:
        return (
            "There is no memory for another, so make each one's data smaller, or its work cheaper."
        )
    if site.cpu < _MIN_CPU * min(site.work, site.uptime * machine.cores):
        best = min(needed, fitting, 2 * site.workers)
        return f"They mostly wait, and need few of the {cores}, so try {argument}={best}."
    return (
        f"They already use this machine's {cores}, so more will not help: make their work cheaper."
    )
