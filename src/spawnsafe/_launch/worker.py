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
from time import sleep
from types import MethodType
from typing import Any, NoReturn

from .._compat import interpreter, mp, pools
from .._errors import NotCarriedError
from .._inspect import graph
from .._pickling import placeholder
from .._snapshot import reporting, restore, worker_options
from .._supervision import parent_watch
from .._transport.payload_reader import PayloadReader
from .start_messages import PayloadRef, StartMessage

# SECTION: How a worker that cannot start tells the call that waits for it, and prints nothing itself.


_TICK = 0.1


def way_to_report(process: Any) -> tuple[str | None, Any]:
    """Return what `report` needs, which is small and sure to load."""
    kind, arguments = pools.worker_type_of(process), mp.call_of(process)[1]
    if pools.is_guarded(process):
        return "desk", arguments[0]
    if kind == pools.LOADER:
        return kind, (arguments[pools.LOADER_RESULTS], arguments[pools.LOADER_DONE])
    return kind, arguments[:2]


def report_failed_start(way: tuple[str | None, Any], error: Exception) -> NoReturn:
    """Send an error to the parent, and exit."""
    kind, channel = way
    if kind == "desk":
        channel.report_failed_start(error)
    elif kind == pools.LOADER:
        _fail_every_batch(*channel, error=error)
    elif kind == pools.POOL:
        _fail_every_task(*channel, error=error)
    raise error


def _fail_every_batch(batches: Any, done: Any, *, error: Exception) -> NoReturn:
    """A loader that finds a worker dead raises its own error, so this waits to be dismissed."""
    from .._messages.send_errors import failure

    batches.cancel_join_thread()
    while not done.is_set():  # To be killed in `wait` would make the loader's `set` hang.
        if batches.empty():
            batches.put(failure(str(error)))
        sleep(_TICK)
    sys.exit(0)  # For any other code, the loader's signal handler raises too.


def _fail_every_task(tasks: Any, results: Any, *, error: Exception) -> NoReturn:
    """A pool with queues of its own has no supervisor, and would replace this worker for ever."""
    ends = pools.ends_of(tasks)
    while True:
        with ends.read_lock:
            address = pools.leading_numbers(ends.reader.recv_bytes(), 2)
        if not address:  # It is None, by which a pool dismisses a worker.
            sys.exit(0)
        results.put((*address, (False, error)))


def guard_set_up(process: Any, before_run: Callable[[], None]) -> Callable[[], None]:
    """Report an error in the fork hooks and setup functions too, where a call is waiting."""
    if pools.worker_type_of(process) not in (pools.POOL, pools.EXECUTOR):
        return before_run

    def set_up() -> None:
        try:
            before_run()
        except Exception as error:
            report_failed_start(way_to_report(process), error)

    return set_up


# Bound now, since the patches that a worker inherits may cover these.
_close, _exit = os.close, os._exit


class Worker:
    """Stands where stock `spawn_main` expects a process object."""

    def __init__(
        self,
        start_message: StartMessage,
        handles: list[Any],
        sentinel: int | None = None,
        turn: int | None = None,
    ) -> None:
        self._start_message = start_message
        self._handles = handles
        self._arrivals: list[PayloadReader] = []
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
            guarded = guard_set_up(process, before_run)
            code = mp.bootstrap(process, parent_sentinel, guarded)
            _save_coverage()
            _flush_own_files()
            placeholder.print_unread()
        except SystemExit as end:  # It has reported that it could not load.
            return int(end.code or 0)
        except Exception:
            traceback.print_exc()
            return 1
        return code

    def settle_in(self) -> None:
        """Take on the parent's streams, environment and resource trackers."""
        start_message = self._start_message
        if sys.platform == "win32":
            from .windows_worker import open_handles

            self._handles = open_handles(self._handles, start_message.numbered)
        for number, place in start_message.streams.items():
            if number in start_message.relayed:
                from .._notebook import output

                output.adopt(number, self._handles[place])
            else:
                os.dup2(self._handles[place], number)
                os.close(self._handles[place])
        start_message.process_environment.apply()
        mp.prepare(start_message.package, start_message.preparation)
        for package, place in start_message.trackers.items():
            mp.adopt_tracker(package, self._handles[place])
            os.set_inheritable(self._handles[place], False)

    def lifeline(self) -> int | None:
        """Return the pipe that closes when the parent has gone, if this is to end then."""
        return (
            None
            if self._start_message.lifeline is None
            else int(self._handles[self._start_message.lifeline])
        )

    def _follow_parent(self, parent_sentinel: int) -> None:
        end = self.lifeline()
        if end is not None:
            os.dup2(end, parent_sentinel, inheritable=False)
            os.close(end)
            parent_watch.tie(parent_sentinel, is_silent=True)
        if (
            self._start_message.kind == pools.LOADER
            and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        ):
            # A forked one has torch's handler at once. Without it, the parent's exit would raise.
            signal.signal(signal.SIGTERM, _leave_quietly)

    def load(self) -> restore.Restoration:
        """Import the snapshot's libraries, and load it."""
        snapshot = self._open(self._start_message.snapshot)
        with reporting.timing("importing"):
            restore.import_libraries(snapshot.header.imports, needs_memory=True)
        with reporting.timing("loading"):
            return self._restore(snapshot)

    def _restore(self, snapshot: PayloadReader) -> restore.Restoration:
        restoration = restore.Restoration(snapshot, self._start_message.process_environment.apply)
        if not restoration.has_values_to_make:
            gc.freeze()  # It is never dropped, so the collector need not dirty its pages.
        return restoration

    def _open(self, shipment: PayloadRef) -> PayloadReader:
        arrival = PayloadReader(shipment.label, [self._handles[place] for place in shipment.places])
        self._arrivals.append(arrival)
        return arrival

    def _process(self) -> Any:
        start_message = self._start_message
        restoration = self.restoration = self.restoration or self.load()
        process = restoration.process
        if start_message.own is not None:
            own = start_message.own
            identity, arguments = self._open(own).load() if isinstance(own, PayloadRef) else own
            vars(process).update(identity)
            target, first, _ = mp.call_of(process)
            mp.set_call(process, target, tuple(arguments.get(n, a) for n, a in enumerate(first)))
        with reporting.timing("changing libraries"):
            restoration.take_effect()
        self.close_spent_handles()
        direct = pools.target_and_arguments(process)
        placeholder.roots.value = functools.partial(_roots, restoration, direct)
        return process

    def close_spent_handles(self) -> None:
        """Close the descriptors of which all that was loaded has taken copies."""
        start_message = self._start_message
        parts = (start_message.snapshot, start_message.own, start_message.reporter)
        shipments = [part for part in parts if isinstance(part, PayloadRef)]
        spent = {self._handles[s.places[n]] for s in shipments for n in s.label.descriptors}
        for descriptor in spent - {0, 1, 2, *start_message.numbered}:
            _close(descriptor)

    def _fail(self, cause: Exception) -> NoReturn:
        from .._compat import memory_usage

        remedy = "Mend that, or leave the global concerned behind with spawnsafe.exclude()."
        error = NotCarriedError(
            "A worker could not load its parent's state.\n"
            f"  Loading it raised {placeholder.error_summary(cause)}\n  {memory_usage.page_file_advice(cause) or remedy}"
        )
        error.__cause__ = cause
        if self._start_message.reporter is None:
            raise error
        self._unblock_signals()
        report_failed_start(self._open(self._start_message.reporter).load(), error)

    def _before_run(self, _process: Any) -> None:
        try:
            worker_options.run_fork_hooks("after_in_child")
            with (
                placeholder.loading()
            ):  # A hook may belong to something that the worker never uses.
                mp.run_after_fork_hooks()
            worker_options.run_setups()
        finally:
            self._unblock_signals()

    def _unblock_signals(self) -> None:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, self._start_message.signal_mask)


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
    for file in interpreter.of_types(gc.get_objects(), buffered):
        with contextlib.suppress(OSError, ValueError):
            file.flush()
