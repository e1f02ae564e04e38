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
from typing import Any

from .. import _patches
from .._cpython import imports, kinds, mp, notebook, pools
from .._ownership import is_user_namespace
from .tallies import Tally, Team

_MARK = "_spawnsafe_report"  # An attribute of a loader, an executor, or a pool's queue.
_COARSE = 1_000_000  # Nanoseconds.
_NAMES = {kinds.LOADER: "DataLoader", kinds.POOL: "Pool", kinds.EXECUTOR: "ProcessPoolExecutor"}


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
        kind, thread, now = kinds.kind_of(process), get_ident(), perf_counter_ns()
        loop = self._opening.get(thread)
        if kind == kinds.LOADER and loop is not None:
            loop.team = loop.team or loop.tally.new_team(loop.started)
            return loop.tally.start(loop.team, start, process)
        if kind is None or kind == kinds.LOADER:
            return start(process)
        queue = kinds.shared_queue(process)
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
        _wrap(mp.part(package, "pool").IMapIterator, "__next__", self._taking)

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
                kinds.LOADER, vars(loader).get(_MARK) or _site(), loader.num_workers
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
    _patches.replace(cls, name, functools.wraps(stock)(wrapper_for(stock)))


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
    path, shell = frame.f_code.co_filename, notebook.shell()
    cell = shell and getattr(shell.compile, "_filename_map", {}).get(path)
    if cell is not None:
        return f"cell {cell}, line {frame.f_lineno}"
    with contextlib.suppress(OSError):
        path = os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))
    return f"{path}:{frame.f_lineno}"
