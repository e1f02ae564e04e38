"""Runs in a worker: loads the snapshot, runs the `Process`, and exits as a forked child does.

A new interpreter, a fork of the fork server and a reusable worker all run a `Worker`. Every worker
imports this module, so it must not import the code that takes snapshots. `parent_sentinel` is a
descriptor or handle that becomes ready when the parent has gone.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from time import sleep
from types import MethodType
from typing import Any, NoReturn

from .. import _adapters
from .._compat import memory_usage, mp, pools
from .._errors import NotCarriedError
from .._inspect import graph
from .._pickling import failed_calls, files, placeholder
from .._snapshot import reporting, restore, worker_options
from .._supervision import parent_watch
from .._transport.payload_reader import PayloadReader
from .start_messages import ImportsAhead, PayloadRef, StartMessage

_POLL_SECONDS = 0.1
_close, _exit = os.close, os._exit  # Bound before the snapshot can bring the program's mocks.


class Worker:
    """What stock `spawn_main` unpickles in place of a `Process`, and calls `_bootstrap` on."""

    def __init__(
        self,
        message: StartMessage,
        handles: list[Any],
        exit_fd: int | None = None,  # The write end of the parent's `Process.sentinel`.
        ready_fd: int | None = None,  # Closed to tell a `StartLimiter` that this worker is up.
    ) -> None:
        self._message = message
        self._handles = handles
        self._exit_fd, self._ready_fd = exit_fd, ready_fd
        self._readers: list[PayloadReader] = []
        self.restoration: restore.Restoration | None = None  # A preloaded fork server sets this.
        self.on_exit: Callable[[int], object] | None = None  # Called with the exit code.

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        if sys.platform != "win32":
            from .posix_numbering import renumber

            pipes = filter(None, (parent_sentinel, self._exit_fd, self._ready_fd))
            parent_sentinel, *moved = renumber(self._message.numbering, self._handles, *pipes)
            self._ready_fd = self._ready_fd and moved[-1]
        self.run_and_exit(parent_sentinel)

    def run_and_exit(self, parent_sentinel: int) -> NoReturn:
        code = 1
        try:
            code = self.run(parent_sentinel)
        finally:
            exit_now(code, self.on_exit)

    def run(self, parent_sentinel: int) -> int:
        """Load and run the process, and return its exit code."""
        try:
            self.adopt_environment()
            self._follow_parent(parent_sentinel)
            try:
                process = self._load_process()
            except Exception as error:
                self._report_failed_load(error)
            if self._ready_fd is not None:
                _close(self._ready_fd)
            before_run = reporting_errors(process, functools.partial(self._before_run, process))
            failed_calls.noting_errors(process, is_loader=self._message.worker_type == pools.LOADER)
            code = mp.bootstrap(process, parent_sentinel, before_run)
            _save_coverage()
            files.flush_all()  # Stock spawn would, though fork loses what a worker left in them.
            placeholder.print_unread()
        except SystemExit as end:  # A function from `failure_reporter_for` has ended the worker.
            return int(end.code or 0)
        except Exception:
            import traceback

            traceback.print_exc()
            return 1
        return code

    def adopt_environment(self) -> None:
        """Take on the parent's streams, environment and resource trackers."""
        message = self._message
        if sys.platform == "win32":
            from .windows_worker import open_handles

            self._handles = open_handles(self._handles, message.numbering.passed)
        for number, index in message.streams.items():
            if number in message.notebook_streams:
                from .._notebook import output

                output.redirect_to_pipe(number, self._handles[index])
            elif number or sys.platform != "win32":  # See `windows_worker.piped_input`.
                self._adopt_stream(number)
        message.process_environment.apply()
        mp.prepare(message.package, message.preparation)
        for package, index in message.trackers.items():
            mp.adopt_tracker(package, self._handles[index])

    def _adopt_stream(self, number: int) -> None:
        passed = self._handles[self._message.streams[number]]
        os.dup2(passed, number)
        os.close(passed)

    def _follow_parent(self, parent_sentinel: int) -> None:
        if self._message.parent_pipe is not None:
            parent_pipe = self._handles[self._message.parent_pipe]
            os.dup2(parent_pipe, parent_sentinel, inheritable=False)
            os.close(parent_pipe)
            parent_watch.start_watching(parent_sentinel, never_written=True)
        is_loader = self._message.worker_type == pools.LOADER
        if is_loader and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            # torch's own handler exits with 0 too, but is set only once the snapshot has loaded.
            # If SIGTERM killed the worker before that, torch would raise as the parent exits.
            signal.signal(signal.SIGTERM, lambda *_: _exit(0))

    def load_snapshot(self) -> restore.Restoration:
        snapshot = self._open(self._message.snapshot)
        with reporting.timing("importing"):
            losses = restore.import_libraries(snapshot.header.imports, needs_memory=True)
            self._warm_up(snapshot.header.warmed_up)
        with reporting.timing("loading"):
            restoration = self._restore(snapshot)
        restoration.losses += losses
        return restoration

    def _warm_up(self, libraries: list[str]) -> None:
        """Do nothing: a worker with only one job does each set-up if it needs to."""

    def _restore(self, snapshot: PayloadReader) -> restore.Restoration:
        restoration = restore.Restoration(snapshot, self._message.process_environment.apply)
        if not restoration.has_values_to_make:
            gc.freeze()  # The snapshot is never dropped, so the collector need not dirty its pages.
        return restoration

    def _open(self, payload: PayloadRef) -> PayloadReader:
        reader = PayloadReader(payload.header, [self._handles[i] for i in payload.handle_indexes])
        self._readers.append(reader)
        return reader

    def _load_process(self) -> Any:
        restoration = self.restoration = self.restoration or self.load_snapshot()
        process = restoration.process
        if (sent := self._message.differences) is not None:
            differences = self._open(sent).load() if isinstance(sent, PayloadRef) else sent
            vars(process).update(differences.attributes)
            target, shared, _ = mp.call_of(process)
            arguments = (differences.arguments.get(i, value) for i, value in enumerate(shared))
            mp.set_call(process, target, tuple(arguments))
        with reporting.timing("changing libraries"):
            restoration.take_effect(self._message.numbering.passed)
        self.close_payload_descriptors()
        if sys.platform == "win32" and 0 in self._message.streams:
            self._adopt_stream(0)
        call = pools.target_and_arguments(process)
        placeholder.roots.value = functools.partial(_roots, restoration, call)
        return process

    def close_payload_descriptors(self) -> None:
        """Close the payloads' unnumbered descriptors. The loaded objects have duplicates."""
        message = self._message
        parts = (message.snapshot, message.differences, message.failure_reporter)
        payloads = [part for part in parts if isinstance(part, PayloadRef)]
        passed = {
            self._handles[p.handle_indexes[i]] for p in payloads for i in p.header.descriptors
        }
        for descriptor in passed - {0, 1, 2, *message.numbering.passed}:
            _close(descriptor)

    def _report_failed_load(self, cause: Exception) -> NoReturn:
        remedy = "Mend that, or leave the global concerned behind with spawnsafe.exclude()."
        error = NotCarriedError(
            "A worker could not load its parent's state.\n"
            f"  Loading it raised {placeholder.error_summary(cause)}\n"
            f"  {memory_usage.page_file_advice(cause) or remedy}"
        )
        error.__cause__ = cause
        if self._message.failure_reporter is not None:
            self._unblock_signals()
            if report := self._open(self._message.failure_reporter).load():
                report(error)
        raise error

    def _before_run(self, _process: Any) -> None:
        try:
            worker_options.run_fork_hooks("after_in_child")
            with placeholder.loading():  # A hook may belong to an object that is never used here.
                mp.run_after_fork_hooks()
            worker_options.run_setups()
        finally:
            self._unblock_signals()

    def _unblock_signals(self) -> None:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, self._message.signal_mask)


def import_common_modules() -> None:
    """Import what nearly every worker of a pool or loader would import as it loads or runs."""
    from multiprocessing import pool, queues, resource_tracker, synchronize  # noqa: F401

    from .._messages import message_pickler  # noqa: F401
    from .._supervision import worker_loops  # noqa: F401


def import_ahead(ahead: ImportsAhead, *, with_adapters: bool = True) -> None:
    """Import the parent's libraries, in a process that waits for starts."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            from .posix_numbering import low_numbers_taken

            stack.enter_context(low_numbers_taken())
        ahead.process_environment.apply()
        restore.import_libraries(ahead.imports)  # A worker repeats one that fails, and warns.
        if with_adapters:
            _adapters.load()
        _adapters.warm_up(ahead.warmed_up)


@contextlib.contextmanager
def ignoring_ctrl_c() -> Iterator[None]:
    """Surround an idle worker's wait for a job. A Ctrl-C from before the job is not for it."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":  # A signal that is blocked would stay pending, although ignored.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    yield
    signal.signal(signal.SIGINT, handler)


def exit_now(code: int, on_exit: Callable[[int], object] | None = None) -> NoReturn:
    """Exit with no destructor run, and none of the interpreter's slow teardown."""
    try:
        mp.flush_streams()
        if on_exit is not None:
            on_exit(code & 0xFF)  # An exit status on POSIX has eight bits.
    finally:
        _exit(code if sys.platform == "win32" else code & 0xFF)


def _roots(
    restoration: restore.Restoration, call: list[Any]
) -> Iterator[tuple[graph.Step, object]]:
    """Yield the named objects from which a placeholder's error works out the placeholder's path."""
    named = itertools.chain(restoration.named_values(), call, [("self", restoration.process)])
    for name, value in named:
        if name == "target" and type(value) is MethodType:
            name, value = "self", value.__self__
        yield (graph.ROOT, name), value


def _save_coverage() -> None:
    """Save coverage.py's data, in place of its `atexit` hook, which `mp.bootstrap` has cleared."""
    coverage = getattr(sys.modules.get("coverage.control"), "Coverage", None)
    running = None if coverage is None else coverage.current()
    if running is not None and getattr(running, "_auto_save", False):
        running.save()


def failure_reporter_for(process: Any) -> Callable[[Exception], NoReturn] | None:
    """Return a function that sends an error to the call that waits for a worker, and exits.

    The function holds only queues and is pickled apart, so it loads even if the snapshot does not.
    """
    worker_type, arguments = pools.worker_type_of(process), mp.call_of(process)[1]
    if pools.is_guarded(process):
        return arguments[0].report_failed_start  # type: ignore[no-any-return]
    if worker_type == pools.LOADER:
        batches = pools.loader_argument(process, pools.LOADER_RESULTS)
        done = pools.loader_argument(process, pools.LOADER_DONE)
        return functools.partial(_fail_every_batch, batches, done)
    if worker_type == pools.POOL:
        return functools.partial(_fail_every_task, *arguments[:2])
    return None


def _fail_every_batch(batches: Any, done: Any, error: Exception) -> NoReturn:
    """Send `error` until the DataLoader is done. If we exited, torch's error would hide ours."""
    from .._messages.send_errors import failing_message

    batches.cancel_join_thread()
    while not done.is_set():  # To be killed in `done.wait()` would make the loader's `set` hang.
        if batches.empty():
            batches.put(failing_message(str(error)))
        sleep(_POLL_SECONDS)
    sys.exit(0)  # For any other code, torch's SIGCHLD handler raises too.


def _fail_every_task(tasks: Any, results: Any, error: Exception) -> NoReturn:
    """Answer each task with `error`. An unsupervised pool would restart a dead worker for ever."""
    ends = pools.queue_ends(tasks)
    while True:
        with ends.read_lock:
            task_id = pools.leading_numbers(ends.reader.recv_bytes(), 2)
        if not task_id:  # The message is None, by which a pool ends a worker.
            sys.exit(0)
        results.put((*task_id, (False, error)))


def reporting_errors(process: Any, before_run: Callable[[], None]) -> Callable[[], None]:
    """Wrap `before_run` so that its error reaches the pool or executor that waits for `process`."""
    if pools.worker_type_of(process) not in (pools.POOL, pools.EXECUTOR):
        return before_run

    def set_up() -> None:
        try:
            before_run()
        except Exception as error:
            if report := failure_reporter_for(process):
                report(error)
            raise

    return set_up
