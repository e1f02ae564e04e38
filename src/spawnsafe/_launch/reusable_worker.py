"""A DataLoader worker that outlives its epoch: it drops the snapshot, and waits for the next.

That saves importing torch for every epoch where there is no fork server. The next epoch must see
nothing of the last, so a worker that cannot be reset completely exits. `idle_workers` is the
parent's side.
"""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import typing
from collections.abc import Callable, Iterator
from multiprocessing import process, reduction, util
from types import FrameType
from typing import Any, NoReturn, Protocol

from .. import _adapters
from .._compat import imports, mp, pools
from .._inspect.ownership import is_process_local, package_of
from .._libraries import importing
from .._snapshot import cached_definitions, reporting, restore
from .._supervision import parent_watch
from .._transport.payload_reader import PayloadReader
from .process_resources import ResourceUsage
from .rollback import LibraryRollback, UserCodeUnload, replace_main
from .start_messages import ImportsAhead, StartMessage
from .worker import Worker, exit_now, ignoring_ctrl_c, import_ahead, import_common_modules

_threading: Any = threading  # For their private names.
_process: Any = process
_MAIN_PROCESS = process.current_process()
_BEFORE_QUEUES_CLOSE = 20  # An `exitpriority`. A `Queue` closes at 10.
_RESET_SECONDS = 20
_DRAIN_SECONDS = 1.0  # A DataLoader waits five seconds for a worker to end.


class JobChannel(Protocol):
    """The worker's end of the connection to its parent's `IdleWorker`."""

    def begin_job(self, message: StartMessage, handles: list[Any], parent_sentinel: int) -> int:
        """Give descriptors their numbers, changing `handles`. Return the new `parent_sentinel`."""

    def end_job(self) -> None:
        """Close what is left at those numbers."""

    def report_end(self) -> None:
        """Tell the parent that the present job has ended well, unless it has been told."""

    def next_start_message(self, parent_sentinel: int) -> tuple[StartMessage, list[Any], int]:
        """Call `report_end`, and wait for the next job. EOFError if dismissed."""

    def close(self) -> int | None:
        """Take no further job. Return the present job's `exit_fd`, where there is one."""


class ReusableWorker:
    """What stock `spawn_main` unpickles in place of a `Process`. It runs an `_Epoch` per start."""

    def __init__(
        self, jobs: JobChannel, first: tuple[StartMessage, list[Any]] | ImportsAhead
    ) -> None:
        self._jobs = jobs
        self._first = first  # The first job or, in a prestarted worker, what to import meanwhile.
        self._libraries = LibraryRollback()
        self._resources = ResourceUsage()
        self._has_been_reset = False

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        code = 1
        try:
            self._pid_use = _PidUse()
            cached_definitions.may_keep.value = True
            imports.watch(importing.observe_import)
            if isinstance(self._first, ImportsAhead):
                import_common_modules()
                import_ahead(self._first)
                self._libraries.update()
                message, handles, parent_sentinel = self._wait(parent_sentinel)
            else:
                message, handles = self._first
            while True:
                code = 1
                parent_sentinel = self._jobs.begin_job(message, handles, parent_sentinel)
                epoch = _Epoch(message, handles, self._libraries, self._resources)
                with _repeatable_bootstrap() as is_repeatable:
                    code = contextvars.copy_context().run(epoch.run, parent_sentinel)
                if code != 0 or not is_repeatable():
                    break
                if (reason := self._reset(epoch)) is not None:
                    reporting.print_verbose(f"worker {os.getpid()} is not used again: {reason}")
                    break
                self._has_been_reset = True
                message, handles, parent_sentinel = self._wait(parent_sentinel)
        finally:
            exit_now(code)

    def _wait(self, parent_sentinel: int) -> tuple[StartMessage, list[Any], int]:
        if sys.platform != "win32":
            signal.alarm(0)  # See `_report_end_early`.
        with ignoring_ctrl_c():
            return self._jobs.next_start_message(parent_sentinel)

    if sys.platform != "win32":

        def _report_end_early(self) -> None:
            """Let the parent go on during the reset, if it could not tell this from an exit.

            The first reset comes before the report, so that the parent learns in time to replace
            a worker that can never be used again. Nobody waits for a later one, so it is limited.
            """
            if self._has_been_reset and self._resources.holds_nothing_named():
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                signal.alarm(_RESET_SECONDS)
                self._jobs.report_end()

    def _reset(self, epoch: _Epoch) -> str | None:
        """Drop the snapshot. Return why this process is not as good as new, or None if it is."""
        parent_watch.stop_watching()
        if len(sys._current_frames()) > 1:
            return "a thread is still running in it"
        if self._pid_use.module is not None:
            return f"{self._pid_use.module} has used its pid"
        if epoch.unvouched:
            return f"its code uses {epoch.unvouched}, whose state in C cannot be put back"
        if sys.platform != "win32":
            for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
                signal.setitimer(timer, 0)
            self._report_end_early()
        unload = UserCodeUnload()
        if (reason := self._libraries.why_irreversible()) is not None:
            return reason
        with unload.unloading():
            # What torch's `get_worker_info()` returns holds the dataset.
            sys.modules["torch.utils.data._utils.worker"]._worker_info = None  # type: ignore[attr-defined]
            _undo_bootstrap()
            self._libraries.roll_back()
            epoch.drop_references()
        if not unload.is_complete():
            return "a library still holds some of the program's objects"
        self._jobs.end_job()
        return "it has gained a file, a thread or memory" if self._resources.has_grown() else None


class _Epoch(Worker):
    """One start in a reusable worker: a `Worker` that notes what `_reset` will have to undo."""

    def __init__(
        self,
        message: StartMessage,
        handles: list[Any],
        libraries: LibraryRollback,
        usage: ResourceUsage,
    ) -> None:
        super().__init__(message, handles)
        self._libraries = libraries
        self._resources = usage
        self.unvouched: str | None = None  # From `SnapshotHeader`.

    def _warm_up(self, libraries: list[str]) -> None:
        _adapters.warm_up(libraries)  # Now, so that it is in the baseline and is never undone.

    def _restore(self, snapshot: PayloadReader) -> restore.Restoration:
        self._frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        # The libraries are imported and no user code is loaded: record this state, to return to.
        self.unvouched = snapshot.header.unvouched
        self._thread_attributes = set(vars(threading.current_thread()))
        self._resources.accept_files(self._handles)
        self._libraries.update()
        replace_main()  # After `gc.freeze()`, the old `__main__` would never be collected.
        return restore.Restoration(snapshot, self._message.process_environment.apply)

    def _before_run(self, process: Any) -> None:
        self._libraries.note_inherited_calls()
        batches = pools.loader_argument(process, pools.LOADER_RESULTS)
        done = pools.loader_argument(process, pools.LOADER_DONE)
        # This copy of the queue's read end stays open when the queue is closed.
        duplicate = getattr(reduction, "duplicate", os.dup)
        reader = type(batches._reader)(duplicate(batches._reader.fileno()), writable=False)
        util.Finalize(
            None, _end_threads, (batches, reader, done), exitpriority=_BEFORE_QUEUES_CLOSE
        )
        super()._before_run(process)

    def drop_references(self) -> None:
        """Drop the snapshot, even from frames that an exception in some import has kept alive."""
        for frame in self._frames:
            with contextlib.suppress(RuntimeError):  # The frame is still running.
                frame.clear()
        on_thread = vars(threading.current_thread())  # Programs keep a connection there, say.
        for name in on_thread.keys() - self._thread_attributes:
            del on_thread[name]
        for holder in (*self._readers, self):  # `gc.freeze()` may hide their cycles.
            vars(holder).clear()


class _PidUse:
    """Patches `os.getpid`, to notice code that may count on a new pid in each epoch."""

    def __init__(self) -> None:
        self.module: str | None = None  # The first such caller.
        stock = os.getpid

        @functools.wraps(stock)
        def getpid() -> int:
            if self.module is None and not importing.is_importing():
                self._note(sys._getframe(1))
            return stock()

        os.getpid = sys.modules[os.name].getpid = getpid  # type: ignore[attr-defined]

    def _note(self, caller: FrameType) -> None:
        if caller.f_code.co_name == "ident" and caller.f_back is not None:  # `Process.pid`.
            caller = caller.f_back
        module = str(caller.f_globals.get("__name__"))
        # The standard library and torch only check that a pid is their own, or print it.
        is_harmless = package_of(module) in ("", "torch") or mp.is_stock(module)
        if not is_harmless and not is_process_local(module):
            self.module = module


@contextlib.contextmanager
def _repeatable_bootstrap() -> Iterator[Callable[[], bool]]:
    """Surround `Process._bootstrap`. Yields a function that says whether it can be called again.

    `_bootstrap` ends with `threading._shutdown()`, which cannot be undone. So that call is skipped
    unless there is a thread to join.
    """
    stock, repeatable = _threading._shutdown, True

    def shutdown() -> None:
        nonlocal repeatable
        if any(not t.daemon and t is not threading.main_thread() for t in threading.enumerate()):
            repeatable = False
            stock()

    _threading._shutdown = shutdown
    try:
        yield lambda: repeatable
    finally:
        _threading._shutdown = stock


def _undo_bootstrap() -> None:
    """Undo what `Process._bootstrap` leaves, and let go of the parent's resource trackers."""
    _process._current_process, _process._parent_process = _MAIN_PROCESS, None
    for module in mp.loaded_submodules("util"):
        module._exiting = False
        module._finalizer_registry.clear()
    for module in mp.loaded_submodules("resource_tracker"):
        tracker = module._resource_tracker
        if tracker._fd is not None:  # The parent waits, as it ends, for every copy to be closed.
            os.close(tracker._fd)
            tracker._fd = None
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if getattr(sys.stdin, "name", 0) > 2:  # `util._close_stdin` never closes its os.devnull.
            os.close(sys.stdin.fileno())
            sys.stdin.close()
    atexit._clear()
    for clear in typing._cleanups:  # type: ignore[attr-defined]
        clear()  # The cache of `Optional[X]` and the like holds the user's classes.


def _end_threads(batches: Any, reader: Any, done: Any) -> None:
    """End the threads that send batches, which an exit would simply have killed."""
    with reader, contextlib.suppress(OSError, EOFError):  # `_reset` notices a thread that is left.
        batches.close()
        if done.is_set():  # The loader reads no more, and may have been left by `break`.
            _discard(list(_drain(batches, reader)))
        else:  # This worker's part of an IterableDataset has run out.
            batches.join_thread()
        for sharer in mp.loaded_submodules("resource_sharer"):
            sharer.stop(1)  # This also closes the tensors' descriptors that nobody has fetched.
    for thread in threading.enumerate():
        if type(thread).__module__ == "tqdm._monitor":  # tqdm starts another when it needs one.
            thread.exit()  # type: ignore[attr-defined]


def _drain(batches: Any, reader: Any) -> Iterator[bytes]:
    """Yield the batches in a queue, until its feeder thread has written the last and ended."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    while time.monotonic() < deadline:
        is_feeding = batches._thread is not None and batches._thread.is_alive()
        batch = None
        if batches._rlock.acquire(timeout=0.01):
            try:
                if reader.poll():
                    batch = reader.recv_bytes()
                elif not is_feeding:
                    return
            finally:
                batches._rlock.release()
        if batch is not None:
            yield batch
        elif is_feeding:
            batches._thread.join(0.002)


def _discard(batches: list[bytes]) -> None:
    """Free the tensors that are shared by name, which happens only once they are received."""
    if batches and sys.modules["torch"].multiprocessing.get_sharing_strategy() == "file_system":
        with contextlib.ExitStack() as stack:
            if sys.platform != "win32":
                from .posix_numbering import low_numbers_taken

                # torch keeps a socket to the sender's `torch_shm_manager`. It must not get a number
                # that the queues have just freed, since the next start would need that.
                stack.enter_context(low_numbers_taken())
            for batch in batches:
                with contextlib.suppress(Exception):  # Its sender has ended, and freed it.
                    pickle.loads(batch)
