"""The life of a worker: load the snapshot, run the process, and end as a forked child does."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NoReturn

from .._cpython import collector, kinds, mp
from .._errors import NotCarriedError
from .._guards import lifeline
from .._pickling import graph, notices, tombstone
from .._pickling.arrival import Arrival
from .._snapshot import choices, observers, restore
from . import failed_start
from .orders import Orders, Shipment

# Bound now, since the patches that a worker inherits may cover these.
_close, _exit = os.close, os._exit


class Worker:
    """Stands where stock `spawn_main` expects a process object."""

    def __init__(
        self,
        orders: Orders,
        handles: list[Any],
        sentinel: int | None = None,
        turn: int | None = None,
    ) -> None:
        self._orders = orders
        self._handles = handles
        self._arrivals: list[Arrival] = []
        self.restoration: restore.Restoration | None = None  # Set if another process has loaded it.
        if sentinel is not None:  # The parent learns of our end when this closes.
            os.set_inheritable(sentinel, False)
        self.last_words: Callable[[int], object] | None = None  # Told the exit code.
        self._turn = turn
        if turn is not None:
            os.set_inheritable(turn, False)

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        code = 1
        try:
            code = self.live(parent_sentinel)
        finally:
            leave(code, self.last_words)

    def live(self, parent_sentinel: int) -> int:
        """Do all but exit, and return the exit code."""
        try:
            self.settle_in()
            self._follow_parent(parent_sentinel)
            try:
                process = self._process()
            except Exception as error:
                self._fail(error)
            if self._turn is not None:  # The next interpreter may come up.
                _close(self._turn)
            before_run = functools.partial(self._before_run, process)
            guarded = failed_start.guard_set_up(process, before_run)
            code = mp.bootstrap(process, parent_sentinel, guarded)
            _save_coverage()
            _flush_own_files()
            notices.print_unread()
        except SystemExit as end:  # It has reported that it could not load.
            return int(end.code or 0)
        except Exception:
            traceback.print_exc()
            return 1
        return code

    def settle_in(self) -> None:
        """Take on the parent's streams, environment and resource trackers."""
        orders = self._orders
        if sys.platform == "win32":
            from .windows_handles import open_handles

            self._handles = open_handles(self._handles, orders.numbered)
        for number, place in orders.streams.items():
            if number in orders.relayed:
                from . import relay

                relay.adopt(number, self._handles[place])
            else:
                os.dup2(self._handles[place], number)
                os.close(self._handles[place])
        orders.surroundings.apply()
        mp.prepare(orders.package, orders.preparation)
        for package, place in orders.trackers.items():
            mp.adopt_tracker(package, self._handles[place])
            os.set_inheritable(self._handles[place], False)

    def lifeline(self) -> int | None:
        """Return the pipe that closes when the parent has gone, if this is to end then."""
        return None if self._orders.lifeline is None else int(self._handles[self._orders.lifeline])

    def _follow_parent(self, parent_sentinel: int) -> None:
        end = self.lifeline()
        if end is not None:
            os.dup2(end, parent_sentinel, inheritable=False)
            os.close(end)
            lifeline.tie(parent_sentinel, is_silent=True)
        if self._orders.kind == kinds.LOADER and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            # A forked one has torch's handler at once. Without it, the parent's exit would raise.
            signal.signal(signal.SIGTERM, _leave_quietly)

    def load(self) -> restore.Restoration:
        """Import the snapshot's libraries, and load it."""
        snapshot = self._open(self._orders.snapshot)
        with observers.timing("importing"):
            restore.import_libraries(snapshot.preface.imports, needs_memory=True)
        with observers.timing("loading"):
            return self._restore(snapshot)

    def _restore(self, snapshot: Arrival) -> restore.Restoration:
        restoration = restore.Restoration(snapshot, self._orders.surroundings.apply)
        if not restoration.has_values_to_make:
            gc.freeze()  # It is never dropped, so the collector need not dirty its pages.
        return restoration

    def _open(self, shipment: Shipment) -> Arrival:
        arrival = Arrival(shipment.label, [self._handles[place] for place in shipment.places])
        self._arrivals.append(arrival)
        return arrival

    def _process(self) -> Any:
        orders = self._orders
        restoration = self.restoration = self.restoration or self.load()
        process = restoration.process
        if orders.own is not None:
            own = orders.own
            identity, arguments = self._open(own).load() if isinstance(own, Shipment) else own
            vars(process).update(identity)
            target, first, _ = mp.call_of(process)
            mp.set_call(process, target, tuple(arguments.get(n, a) for n, a in enumerate(first)))
        with observers.timing("changing libraries"):
            restoration.take_effect()
        self.close_spent_handles()
        direct = kinds.direct_parts(process)
        tombstone.roots = functools.partial(_roots, restoration, direct)
        return process

    def close_spent_handles(self) -> None:
        """Close the descriptors of which all that was loaded has taken copies."""
        orders = self._orders
        parts = (orders.snapshot, orders.own, orders.reporter)
        shipments = [part for part in parts if isinstance(part, Shipment)]
        spent = {self._handles[s.places[n]] for s in shipments for n in s.label.descriptors}
        for descriptor in spent - {0, 1, 2, *orders.numbered}:
            _close(descriptor)

    def _fail(self, cause: Exception) -> NoReturn:
        from .._pickling import commit

        remedy = "Mend that, or leave the global concerned behind with spawnsafe.exclude()."
        error = NotCarriedError(
            "A worker could not load its parent's state.\n"
            f"  Loading it raised {tombstone.summary(cause)}\n  {commit.advice(cause) or remedy}"
        )
        error.__cause__ = cause
        if self._orders.reporter is None:
            raise error
        self._unblock_signals()
        failed_start.report(self._open(self._orders.reporter).load(), error)

    def _before_run(self, _process: Any) -> None:
        try:
            choices.run_fork_hooks("after_in_child")
            with tombstone.loading():  # A hook may belong to something that the worker never uses.
                mp.run_after_fork_hooks()
            choices.run_setups()
        finally:
            self._unblock_signals()

    def _unblock_signals(self) -> None:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, self._orders.signal_mask)


def leave(code: int, last_words: Callable[[int], object] | None = None) -> NoReturn:
    """Exit with no destructor run, and none of the interpreter's slow teardown."""
    try:
        mp.flush_streams()
        if last_words is not None:
            last_words(code & 0xFF)
    finally:
        _exit(code if sys.platform == "win32" else code & 0xFF)


def _leave_quietly(*_: object) -> None:
    _exit(0)


def _roots(
    restoration: restore.Restoration, direct: list[Any]
) -> Iterator[tuple[graph.Step, object]]:
    named = itertools.chain(restoration.named_values(), direct, [("self", restoration.process)])
    for label, value in named:
        if label == "target" and type(value) is MethodType:
            label, value = "self", value.__self__
        yield (graph.ROOT, label), value


def _save_coverage() -> None:
    """Coverage that began with this interpreter counts on an `atexit` hook, which is gone."""
    coverage = getattr(sys.modules.get("coverage.control"), "Coverage", None)
    running = None if coverage is None else coverage.current()
    if running is not None and getattr(running, "_auto_save", False):
        running.save()


def _flush_own_files() -> None:
    """Write out what the worker has left in buffers. Stock spawn would, though fork loses it."""
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in collector.of_types(gc.get_objects(), buffered):
        with contextlib.suppress(OSError, ValueError):
            file.flush()
