"""Times the program's side: where it starts workers, and where it waits for them."""

from __future__ import annotations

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
from typing import Any, NamedTuple

from .._compat import imports, monkeypatch, mp, pools
from .._inspect.ownership import is_user_namespace
from .._notebook import ipython
from .._snapshot import worker_options
from .._supervision import attach
from . import task_timer
from .task_timer import Gauge

# SECTION: In the parent, what has been measured of the loaders and pools that one line has made.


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
            ready, first, since, busy, cpu, count = words[slot : slot + task_timer.SPANS]
            stamps = words[slot + task_timer.SPANS : slot + self.gauge.width][: 2 * count].tolist()
            last = now if since and pid in running else max(words[task_timer.LATEST], since, taken)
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
            if words[task_timer.LATEST] >= moment:
                return True
            for _, _, slot, popen in crew.members:
                if words[slot + task_timer.SINCE] and _is_running(popen):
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
        worker_options.listener.value = self._note_manifest if self.manifest is None else None
        try:
            with attach.with_worker_hook(process, crew.gauge):
                popen = start(process)
        finally:
            worker_options.listener.value = None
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


_MARK = "_spawnsafe_report"  # An attribute of a loader, an executor, or a pool's queue.
_COARSE = 1_000_000  # Nanoseconds.
_NAMES = {pools.LOADER: "DataLoader", pools.POOL: "Pool", pools.EXECUTOR: "ProcessPoolExecutor"}


class _Loop:
    """One pass over a loader."""

    def __init__(self, tally: Tally, started: int) -> None:
        self.tally = tally
        self.team: Team | None = None
        self.started = self.last = started


class Probes:
    """`tallies` has what they have measured."""

    def __init__(self, *, keeps_spans: bool) -> None:
        self.tallies: dict[tuple[str, str, int], Tally] = {}
        self._keeps_spans = keeps_spans
        self._opening: dict[int, _Loop] = {}  # By thread.
        self._loops: dict[int, _Loop] = {}  # By the id of an iterator.
        self._pools: dict[int, list[tuple[Tally, Team]]] = {}  # By the thread that made them.
        self._follows_waits = False

    def install(self) -> None:
        """Patch torch and the executor, now or once they are imported."""
        self._follows_waits = False
        imports.when_imported("torch.utils.data.dataloader", self._patch_loader)
        imports.when_imported("concurrent.futures.process", self._patch_executor)

    def forget(self) -> None:
        """Begin anew, as a forked child does."""
        for table in (self.tallies, self._opening, self._loops, self._pools):
            table.clear()

    def _tally(self, kind: str, site: str, size: int) -> Tally:
        for tally in list(self.tallies.values()):
            tally.put_away()
        key = (kind, site, size)
        if key not in self.tallies:
            label = f"{_NAMES[kind]} at {site}"
            self.tallies[key] = Tally(kind, label, size, keeps_spans=self._keeps_spans)
        return self.tallies[key]

    def observe(self, start: Callable[[Any], Any], process: Any) -> Any:
        """Start a worker of a loader, pool or executor."""
        kind, thread, now = pools.worker_type_of(process), get_ident(), perf_counter_ns()
        loop = self._opening.get(thread)
        if kind == pools.LOADER and loop is not None:
            loop.team = loop.team or loop.tally.new_team(loop.started)
            return loop.tally.start(loop.team, start, process)
        if kind is None or kind == pools.LOADER:
            return start(process)
        queue = pools.shared_queue(process)
        if _MARK not in vars(queue):
            owner = pools.owner_of(queue)
            if owner is None:
                return start(process)
            tally = self._tally(kind, vars(owner).get(_MARK) or _site(), pools.size_of(owner))
            vars(queue)[_MARK] = pair = (tally, tally.new_team(now))
            mine = [one for one in self._pools.get(thread, ()) if one[1].crews]
            self._pools[thread] = [*mine, pair]
            self._follow_waits()
        tally, team = vars(queue)[_MARK]
        tally.put_away()
        popen = tally.start(team, start, process)
        if (tally, team) in self._pools.get(thread, ()):
            tally.note_wait(now, perf_counter_ns(), is_at_work=False)
        return popen

    def _patch_executor(self) -> None:
        _note_site_of(sys.modules["concurrent.futures.process"].ProcessPoolExecutor)

    def _follow_waits(self) -> None:
        """Every call that waits for a pool's results ends up in one of the first two."""
        if self._follows_waits:
            return
        self._follows_waits = True
        _wrap(threading.Condition, "wait", self._waiting)
        _wrap(threading.Thread, "join", self._joining)
        for package in mp.PACKAGES:
            imports.when_imported(
                f"{package}.pool", functools.partial(self._patch_results, package)
            )
        imports.when_imported("concurrent.futures._base", self._patch_futures)

    def _patch_results(self, package: str) -> None:
        _wrap(mp.submodule(package, "pool").IMapIterator, "__next__", self._taking)

    def _patch_futures(self) -> None:
        _wrap(sys.modules["concurrent.futures._base"].Future, "result", self._taking)

    def _waiting(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        pools_of = self._pools.get

        def wait(waited: object, timeout: float | None = None) -> Any:
            mine = pools_of(get_ident())
            if not mine:
                return stock(waited, timeout)
            start = perf_counter_ns()
            result = stock(waited, timeout)
            end = perf_counter_ns()
            for tally, team in mine:
                if team.has_worked_since(start):
                    team.taken = end
                    tally.note_wait(start, end)
            return result

        return wait

    def _joining(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        wait = self._waiting(stock)

        def join(thread: object, timeout: float | None = None) -> Any:
            now = perf_counter_ns()
            for tally, team in self._pools.get(get_ident(), ()):
                if team.has_worked_since(now):  # They will have ended by the time this returns.
                    tally.look_at_memory(now)
            return wait(thread, timeout)

        return join

    def _taking(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        pools_of = self._pools.get

        def take(holder: object, timeout: float | None = None) -> Any:
            result = stock(holder, timeout)
            if mine := pools_of(get_ident()):
                team, now = mine[-1][1], perf_counter_ns()
                if now - team.taken > _COARSE and team.is_running():
                    team.taken = now
            return result

        return take

    def _patch_loader(self) -> None:
        module = sys.modules["torch.utils.data.dataloader"]
        _note_site_of(module.DataLoader)
        _wrap(module.DataLoader, "__iter__", self._opening_loop)
        _wrap(module._BaseDataLoaderIter, "__next__", self._fetching)

    def _opening_loop(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        def open_loop(loader: Any) -> Any:
            tally = self._tally(
                pools.LOADER, vars(loader).get(_MARK) or _site(), loader.num_workers
            )
            thread = get_ident()
            loop = self._opening[thread] = _Loop(tally, perf_counter_ns())
            try:
                iterator = stock(loader)
            finally:
                self._opening.pop(thread, None)
            tally.loops += 1
            _note_step(loop, loop.started, is_at_work=False)
            if id(iterator) not in self._loops:
                weakref.finalize(iterator, self._loops.pop, id(iterator), None).atexit = False
            self._loops[id(iterator)] = loop
            return iterator

        return open_loop

    def _fetching(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        def fetch(iterator: object) -> Any:
            loop = self._loops.get(id(iterator))
            if loop is None:
                return stock(iterator)
            start = perf_counter_ns()
            try:
                batch = stock(iterator)
            except StopIteration:
                took = _note_step(loop, start, is_at_work=False) - start
                loop.tally.stopping += took if loop.team else 0
                raise
            loop.tally.batches += 1
            _note_step(loop, start)
            return batch

        return fetch


def _note_step(loop: _Loop, start: int, *, is_at_work: bool = True) -> int:
    end = perf_counter_ns()
    loop.tally.note_wait(start, end, is_at_work=is_at_work)
    loop.tally.elapsed += end - loop.last
    loop.last = end
    return end


def _wrap(cls: type, name: str, wrapper_for: Callable[[Any], Any]) -> None:
    stock = vars(cls)[name]
    monkeypatch.replace(cls, name, functools.wraps(stock)(wrapper_for(stock)))


def _note_site_of(cls: type) -> None:
    def noting(stock: Callable[..., None]) -> Callable[..., None]:
        def initialise(made: object, *args: Any, **kwargs: Any) -> None:
            vars(made).setdefault(_MARK, _site())
            stock(made, *args, **kwargs)

        return initialise

    _wrap(cls, "__init__", noting)


def _site() -> str:
    """Return the line of the program's that has led here."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_user_namespace(frame.f_globals):
        frame = frame.f_back
    if frame is None:
        return "a library's own line"
    path, shell = frame.f_code.co_filename, ipython.shell()
    cell = shell and getattr(shell.compile, "_filename_map", {}).get(path)
    if cell is not None:
        return f"cell {cell}, line {frame.f_lineno}"
    with contextlib.suppress(OSError):
        path = os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))
    return f"{path}:{frame.f_lineno}"
