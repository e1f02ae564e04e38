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
from collections.abc import Iterator
from typing import Any, NoReturn

from .._cpython import mp
from .._errors import NotCarriedError
from .._pickling import graph, tombstone
from .._pickling.parcel import Arrival
from .._snapshot import choices, restore
from . import groups
from .orders import Orders

_exit = os._exit
_BUFFERED = frozenset(map(id, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)))


class Worker:
    """Stands where stock `spawn_main` expects a process object."""

    def __init__(self, orders: Orders, handles: list[Any], sentinel: int | None = None) -> None:
        self._orders = orders
        self._handles = handles
        self._arrivals: list[Arrival] = []
        if sentinel is not None:  # The parent learns of our end when this closes.
            os.set_inheritable(sentinel, False)

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        code = 1
        try:
            process = self._load()
        except BaseException as error:
            _report_failed_load(error)
        else:
            code = mp.bootstrap(process, parent_sentinel, self._before_run)
            _flush_own_files()
            tombstone.print_unread()
        finally:
            mp.flush_streams()
            _exit(code & 0xFF if sys.platform != "win32" else code)

    def _load(self) -> Any:
        orders, handles = self._orders, self._handles
        if sys.platform == "win32":
            from .windows import open_handles

            handles = open_handles(handles, orders.numbered)
        for number, place in orders.streams.items():
            os.dup2(handles[place], number)
        orders.surroundings.apply()
        mp.prepare(orders.package, orders.preparation)
        for package, place in orders.trackers.items():
            mp.adopt_tracker(package, handles[place])
            os.set_inheritable(handles[place], False)
        self._arrivals = [
            Arrival(label, [handles[n] for n in own]) for label, own in orders.parcels
        ]
        preface = self._arrivals[0].preface
        kept = set(orders.numbered)

        process = restore.restore(self._arrivals[0], orders.surroundings.apply)
        for own in self._arrivals[1:]:
            identity, arguments = own.load([])
            vars(process).update(identity)
            first = mp.call_of(process)[1]
            mp.set_arguments(process, tuple(arguments.get(n, old) for n, old in enumerate(first)))

        spent = {handles[own[n]] for label, own in orders.parcels for n in label.descriptors}
        for descriptor in spent.union(handles[n] for n in orders.streams.values()) - kept:
            if descriptor > 2:
                os.close(descriptor)
        tombstone.roots = functools.partial(_roots, process, groups.direct_parts(process), preface)
        if groups.kind_of(process) == groups.POOL:
            _guard_initializer(process)
        return process

    def _before_run(self) -> None:
        choices.run_fork_hooks("after_in_child")
        for setup in choices.setups:
            setup()
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, self._orders.signal_mask)


def _roots(process: Any, direct: list[Any], preface: Any) -> Iterator[tuple[graph.Step, object]]:
    named = itertools.chain(restore.globals_of(preface), direct, [("self", process)])
    for label, value in named:
        if label == "target" and type(value).__name__ == "method":
            label, value = "self", value.__self__
        yield ("{}", label), value


def _guard_initializer(process: Any) -> None:
    """If a tombstone stops a pool's initializer, fail each task: Pool would restart us for ever."""
    arguments = list(mp.call_of(process)[1])
    tasks, results, initializer = arguments[: groups.INITIALIZER + 1]
    if initializer is None:
        return

    def guarded(*initargs: object) -> None:
        try:
            initializer(*initargs)
        except NotCarriedError as error:
            traceback.print_exc()
            for job, place, *_ in iter(tasks.get, None):
                results.put((job, place, (False, error)))
            sys.exit(0)

    arguments[groups.INITIALIZER] = guarded
    mp.set_arguments(process, tuple(arguments))


def _flush_own_files() -> None:
    """Write out what the worker has left in buffers. Stock spawn would, though fork loses it."""
    for file in [obj for obj in gc.get_objects() if id(type(obj)) in _BUFFERED]:
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def _report_failed_load(error: BaseException) -> None:
    if isinstance(error, KeyboardInterrupt):
        return
    traceback.print_exception(error)
    print(
        f"spawnsafe.NotCarriedError: worker {os.getpid()} could not load its parent's state.\n"
        f"  Loading it raised {type(error).__name__}, shown above.\n"
        "  Leave the global that holds that object behind with spawnsafe.exclude().",
        file=sys.stderr,
    )
