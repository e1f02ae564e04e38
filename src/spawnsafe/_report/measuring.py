"""Times the parent: where it starts workers, and where it waits for them.

`session` makes a `Recorder`, which patches those places. It keeps a `SiteStats` for each *site*: a
line of the program that makes a pool or loader. A site has a `PoolStats` for each pool or epoch,
which reads its workers' times from `task_timer`. All times are in nanoseconds.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from .._compat import dependencies, imports, monkeypatch, mp, pools
from .._inspect.ownership import is_user_namespace
from .._launch.bootstrap import STARTED_AHEAD, USED_AGAIN
from .._notebook import ipython
from .._snapshot import worker_options
from .._supervision import attach
from .task_timer import LATEST_END, SPAN_WORDS, SPANS, TASK_START, TaskTimer, name_in

if TYPE_CHECKING:
    from .._snapshot.manifest import Manifest

Span = tuple[int, int]  # A start and an end.
Memory = tuple[int, int | None]  # Private and shared bytes, or the resident size and None.
_Function = Callable[..., Any]

_MAX_SPANS = 20_000  # For each worker of a trace. The parent gets ten times as many.
_SAMPLING_PAUSE = 400  # After reading workers' memory, pause for 400 times as long as that took.
_MILLISECOND = 1_000_000
# An attribute: of a loader or executor, the line that made it; of a task queue, its `PoolStats`.
_MARK = "_spawnsafe_report"
_NAMES = {pools.LOADER: "DataLoader", pools.POOL: "Pool", pools.EXECUTOR: "ProcessPoolExecutor"}


class WorkerStats(NamedTuple):
    pid: int
    started: int
    ready: int  # When it first asked for a task, or 0.
    first_start: int  # Of its first task, or 0.
    last_end: int  # Of the latest task of any worker with the same timer.
    busy: int
    cpu: int
    tasks: int
    moved: int  # Bytes.
    spans: list[Span]
    names: list[str]  # For each span, its function's.


class _Worker(NamedTuple):
    pid: int
    started: int
    slot: int
    popen: weakref.ref[Any]

    def is_running(self) -> bool:
        return getattr(self.popen(), "returncode", 0) is None


class _TimerGroup(NamedTuple):
    """Workers that share a timer. A pool needs more than one when it replaces workers."""

    timer: TaskTimer
    workers: list[_Worker]

    def running_pids(self) -> list[int]:
        return [worker.pid for worker in self.workers if worker.is_running()]

    def read(self, last_result: int) -> list[WorkerStats]:
        words, stats = self.timer.table.words, []
        running, now = self.running_pids(), perf_counter_ns()
        for pid, started, slot, _ in self.workers:
            own = words[slot : slot + self.timer.slot_width]
            ready, first, task_start, busy, cpu, count, moved = own[:SPANS]
            times = own[SPANS:][: SPAN_WORDS * count].tolist()
            spans = list(zip(times[::SPAN_WORDS], times[1::SPAN_WORDS], strict=True))
            end = max(words[LATEST_END], task_start, last_result)
            if task_start:  # The worker is in a task, or was ended just after sending a result.
                end = now if pid in running else end
                busy, count = busy + end - task_start, count + 1
                spans.append((task_start, end))
            names = [name_in(own, index) for index in range(len(spans))]
            totals = (busy, cpu, count, moved)
            stats.append(WorkerStats(pid, started, ready, first, end, *totals, spans, names))
        return stats


class PoolStats:
    """The workers of one pool or executor, or those that a loader starts for an epoch."""

    def __init__(self, site: SiteStats, started: int) -> None:
        self.site, self.started = site, started
        self.last_result = 0  # When the program last took a result.
        self.groups: list[_TimerGroup] = []
        self._ended: list[WorkerStats] = []
        site.pools.append(self)

    def start_worker(self, start: _Function, process: Any) -> Any:
        """Return `start(process)`, which is a `Popen`, with a timer in the new worker."""
        site, started = self.site, perf_counter_ns()
        group = self.groups[-1] if self.groups else None
        if group is None or group.timer.slot_of(process) is None:
            try:
                group = _TimerGroup(TaskTimer(process, site.size, site.max_spans), [])
            except OSError:  # There is no room for a timer, and the worker must start anyway.
                return start(process)
            self.groups.append(group)
            if self not in site.active_pools:
                site.active_pools.append(self)
        worker_options.manifest_listener.value = (
            site.note_manifest if site.manifest is None else None
        )
        try:
            with attach.with_worker_hook(process, group.timer):
                popen = start(process)
        finally:
            worker_options.manifest_listener.value = None
        slot = group.timer.slot_of(process)
        site.ways_started[getattr(popen, "how_started", "")] += 1
        if popen.pid is not None and slot is not None:
            group.workers.append(_Worker(popen.pid, started, slot, weakref.ref(popen)))
        return popen

    def workers(self) -> list[WorkerStats]:
        """Return the times of all its workers, in the order of their starts."""
        current = [worker for group in self.groups for worker in group.read(self.last_result)]
        return sorted(self._ended + current, key=lambda worker: worker.started)

    def newest_is_running(self) -> bool:
        workers = self.groups[-1].workers if self.groups else []
        return bool(workers) and workers[-1].is_running()

    def has_worked_since(self, moment: int) -> bool:
        """Whether a task has ended since `moment`, or one is running."""
        for timer, workers in self.groups:
            words = timer.table.words
            if words[LATEST_END] >= moment:
                return True
            for worker in workers:
                if words[worker.slot + TASK_START] and worker.is_running():
                    return True
        return False

    def release_timers(self) -> None:
        """Read and drop the timers whose workers have all ended, since each holds descriptors."""
        for group in [group for group in self.groups if group.workers and not group.running_pids()]:
            with contextlib.suppress(ValueError):  # Another thread has just removed the group.
                self.groups.remove(group)
                self._ended += group.read(self.last_result)


class SiteStats:
    """Totals for the pools or loaders of `size` workers that one line of the program has made."""

    def __init__(self, kind: str, label: str, size: int, max_spans: int) -> None:
        self.kind, self.label, self.size, self.max_spans = kind, label, size, max_spans
        self.pools: list[PoolStats] = []
        self.active_pools: list[PoolStats] = []  # Those that still have a timer.
        self.manifest: Manifest | None = None  # Of the first snapshot.
        self.memory: Memory | None = None  # The most that was seen in a worker.
        self.epochs = self.batches = self.elapsed = self.stopping = 0  # For loaders only.
        self.waited = self._next_sample = 0
        self.waits: list[Span] = []
        self.is_persistent = False
        self.ways_started: collections.Counter[str] = collections.Counter()

    def origins(self) -> tuple[int, int, int]:
        """Return how many of its workers were new, were started ahead, and were used again."""
        ahead, again = self.ways_started[STARTED_AHEAD], self.ways_started[USED_AGAIN]
        return self.ways_started.total() - ahead - again, ahead, again

    def release_timers(self) -> None:
        for pool in self.active_pools[:]:
            pool.release_timers()
            if not pool.groups and pool in self.active_pools:
                self.active_pools.remove(pool)

    def note_manifest(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def note_wait(self, start: int, end: int, *, workers_are_up: bool = True) -> None:
        """Count a time in which the program could do nothing but wait for these workers."""
        self.waited += end - start
        if len(self.waits) < 10 * self.max_spans:
            self.waits.append((start, end))
        if workers_are_up:
            self.sample_memory_if_due(end)

    def sample_memory_if_due(self, now: int) -> None:
        """Update `memory` from up to four running workers."""
        if now < self._next_sample or not self.active_pools:
            return
        if not import_psutil():
            self._next_sample = sys.maxsize
            return
        began = perf_counter_ns()
        groups = [group for pool in self.active_pools for group in pool.groups]
        pids = [pid for group in groups for pid in group.running_pids()]
        for used in filter(None, map(_memory_of, pids[:4])):
            self.memory = max(used, self.memory or used, key=lambda memory: memory[0])
        if self.memory is not None:
            self._next_sample = now + _SAMPLING_PAUSE * (perf_counter_ns() - began)


def import_psutil() -> bool:
    """Return False if psutil is missing, as it may be in another Python than the command's."""
    return "psutil" in sys.modules or dependencies.try_import("psutil")


def _memory_of(pid: int) -> Memory | None:
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        with contextlib.suppress(psutil.AccessDenied, OSError):  # macOS refuses this.
            used = process.memory_full_info()
            if used.uss:
                return used.uss, max(0, used.rss - used.uss)
        resident = process.memory_info().rss
        return (resident, None) if resident else None
    return None


class _Epoch:
    """One pass over a loader. `pool` stays None if the pass starts no workers."""

    def __init__(self, site: SiteStats) -> None:
        self.site = site
        self.pool: PoolStats | None = None
        self.started = self._last_call_end = perf_counter_ns()

    def note_call(self, start: int, *, workers_are_up: bool) -> int:
        """Count an `iter()` or `next()` that has just ended as waiting, and return its length."""
        end = perf_counter_ns()
        self.site.note_wait(start, end, workers_are_up=workers_are_up)
        self.site.elapsed += end - self._last_call_end
        self._last_call_end = end
        return end - start


class Recorder:
    """Owns the patches that measure, and the `sites` that they fill."""

    def __init__(self, *, keeps_spans: bool) -> None:
        self.sites: dict[tuple[str, str, int], SiteStats] = {}
        self._max_spans = _MAX_SPANS if keeps_spans else 0
        self._starting: dict[int, _Epoch] = {}  # By the thread that is in `DataLoader.__iter__`.
        self._epochs: dict[int, _Epoch] = {}  # By the id of a loader's iterator.
        self._pools: dict[int, list[PoolStats]] = {}  # By the thread that made them.
        self._waits_are_patched = False

    def install(self) -> None:
        """Patch torch and the executor, now or once they are imported."""
        self._waits_are_patched = False
        imports.when_imported("torch.utils.data.dataloader", self._patch_loader)
        imports.when_imported("concurrent.futures.process", _patch_executor)

    def clear(self) -> None:
        for site in self.sites.values():  # End the cycles, so that the timers close at once.
            site.pools, site.active_pools = [], []
        for table in (self.sites, self._starting, self._epochs, self._pools):
            table.clear()

    def _site_stats(self, kind: str, owner: object, size: int) -> SiteStats:
        """Return the totals for the line that made `owner`, a pool, executor or loader."""
        line = vars(owner).get(_MARK) or _calling_line()
        for site in list(self.sites.values()):
            site.release_timers()
        key = (kind, line, size)
        if key not in self.sites:
            self.sites[key] = SiteStats(kind, f"{_NAMES[kind]} at {line}", size, self._max_spans)
        return self.sites[key]

    def start_worker(self, kind: str, start: _Function, process: Any) -> Any:
        """Return `start(process)` for a worker of a loader, pool or executor, and measure it."""
        thread, now = get_ident(), perf_counter_ns()
        if kind == pools.LOADER:
            epoch = self._starting.get(thread)
            if epoch is None:
                return start(process)
            epoch.pool = epoch.pool or PoolStats(epoch.site, epoch.started)
            return epoch.pool.start_worker(start, process)
        queue = pools.shared_queue(process)
        pool: PoolStats | None = vars(queue).get(_MARK)
        if pool is None:
            owner = pools.owner_of(queue)
            if owner is None:
                return start(process)
            site = self._site_stats(kind, owner, pools.size_of(owner))
            pool = vars(queue)[_MARK] = PoolStats(site, now)
            unfinished = [older for older in self._pools.get(thread, ()) if older.groups]
            self._pools[thread] = [*unfinished, pool]
            self._patch_waits()
        pool.site.release_timers()
        popen = pool.start_worker(start, process)
        if pool in self._pools.get(thread, ()):  # A replacement starts in the pool's own thread.
            pool.site.note_wait(now, perf_counter_ns(), workers_are_up=False)
        return popen

    def _patch_waits(self) -> None:
        """Every call that blocks on a pool ends up in `Condition.wait` or in `Thread.join`."""
        if self._waits_are_patched:
            return
        self._waits_are_patched = True
        _patch(threading.Condition, "wait", self._wrap_wait)
        _patch(threading.Thread, "join", self._wrap_join)

        def patch_getter(module: str, cls: str, method: str) -> None:
            _patch(getattr(sys.modules[module], cls), method, self._wrap_result_getter)

        def patch_on_import(*getter: str) -> None:
            imports.when_imported(getter[0], functools.partial(patch_getter, *getter))

        mp.when_imported(lambda name: patch_on_import(f"{name}.pool", "IMapIterator", "__next__"))
        patch_on_import("concurrent.futures._base", "Future", "result")

    def _wrap_wait(self, stock: _Function) -> _Function:
        """A thread's wait counts for each of its pools that was at work in that time."""

        def wait(obj: object, timeout: float | None = None) -> Any:
            thread_pools = self._pools.get(get_ident())
            if not thread_pools:
                return stock(obj, timeout)
            start = perf_counter_ns()
            result = stock(obj, timeout)
            end = perf_counter_ns()
            for pool in thread_pools:
                if pool.has_worked_since(start):
                    pool.last_result = end
                    pool.site.note_wait(start, end)
            return result

        return wait

    def _wrap_join(self, stock: _Function) -> _Function:
        wait = self._wrap_wait(stock)

        def join(thread: object, timeout: float | None = None) -> Any:
            now = perf_counter_ns()
            for pool in self._pools.get(get_ident(), ()):
                if pool.has_worked_since(now):  # Its workers may have ended when `join` returns.
                    pool.site.sample_memory_if_due(now)
            return wait(thread, timeout)

        return join

    def _wrap_result_getter(self, stock: _Function) -> _Function:
        """Note when the program takes a result, since a slow loop never waits for its pool."""

        def get_result(obj: object, timeout: float | None = None) -> Any:
            result = stock(obj, timeout)
            if thread_pools := self._pools.get(get_ident()):
                pool, now = thread_pools[-1], perf_counter_ns()
                if now - pool.last_result > _MILLISECOND and pool.newest_is_running():
                    pool.last_result = now
            return result

        return get_result

    def _patch_loader(self) -> None:
        module = sys.modules["torch.utils.data.dataloader"]
        _patch(module.DataLoader, "__init__", _wrap_init)
        _patch(module.DataLoader, "__iter__", self._wrap_loader_iter)
        _patch(module._BaseDataLoaderIter, "__next__", self._wrap_loader_next)

    def _wrap_loader_iter(self, stock: _Function) -> _Function:
        def start_epoch(loader: Any) -> Any:
            site = self._site_stats(pools.LOADER, loader, loader.num_workers)
            epoch = self._starting[get_ident()] = _Epoch(site)
            try:
                iterator = stock(loader)
            finally:
                self._starting.pop(get_ident(), None)
            site.epochs += 1
            site.is_persistent = bool(loader.persistent_workers)
            epoch.note_call(epoch.started, workers_are_up=False)
            if id(iterator) not in self._epochs:  # `persistent_workers` keeps one iterator.
                weakref.finalize(iterator, self._epochs.pop, id(iterator), None).atexit = False
            self._epochs[id(iterator)] = epoch
            return iterator

        return start_epoch

    def _wrap_loader_next(self, stock: _Function) -> _Function:
        def next_batch(iterator: object) -> Any:
            epoch = self._epochs.get(id(iterator))
            if epoch is None:
                return stock(iterator)
            start = perf_counter_ns()
            try:
                batch = stock(iterator)
            except StopIteration:  # torch has shut the workers down in this call.
                length = epoch.note_call(start, workers_are_up=False)
                epoch.site.stopping += length if epoch.pool else 0
                raise
            epoch.site.batches += 1
            epoch.note_call(start, workers_are_up=True)
            return batch

        return next_batch


def _patch(cls: type, name: str, wrap: Callable[[_Function], _Function]) -> None:
    stock = vars(cls)[name]
    monkeypatch.replace(cls, name, functools.wraps(stock)(wrap(stock)))


def _patch_executor() -> None:
    _patch(sys.modules["concurrent.futures.process"].ProcessPoolExecutor, "__init__", _wrap_init)


def _wrap_init(stock: _Function) -> _Function:
    """Note the line that makes a loader or an executor, whose workers start at another line."""

    def init(obj: object, *args: Any, **kwargs: Any) -> None:
        vars(obj).setdefault(_MARK, _calling_line())
        stock(obj, *args, **kwargs)

    return init


def _calling_line() -> str:
    """Return the innermost line of user code on the stack, such as "train.py:13"."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_user_namespace(frame.f_globals):
        frame = frame.f_back
    if frame is None:
        return "a library's own line"
    path = frame.f_code.co_filename
    if (cell := ipython.cell_numbers().get(path)) is not None:
        return f"cell {cell}, line {frame.f_lineno}"
    with contextlib.suppress(OSError):  # The current folder may have been removed.
        path = os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))
    return f"{path}:{frame.f_lineno}"
