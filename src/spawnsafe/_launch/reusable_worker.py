"""A DataLoader worker that outlives its epoch: it drops the snapshot, and waits for the next."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import gc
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

from .._compat import imports, mp, pools
from .._inspect.ownership import is_process_local, package_of
from .._libraries import importing
from .._snapshot import reporting, restore
from .._supervision import parent_watch
from .._transport.payload_reader import PayloadReader
from .process_resources import ResourceUsage
from .rollback import LibraryRollback, UserCodeUnload, new_main
from .start_messages import StartMessage
from .worker import Worker, leave

# SECTION: Lets one interpreter run several `Process`es in turn, which the standard library never does.


_threading: Any = threading
_process: Any = process
_MAIN_PROCESS = process.current_process()


@contextlib.contextmanager
def repeatable_bootstrap() -> Iterator[Callable[[], bool]]:
    """Surround `_bootstrap`. Yields a function that says whether it can be called again.

    It ends by shutting `threading` down for good. That is left out where no thread needs it.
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


def forget_process() -> None:
    """Undo what `_bootstrap` leaves, and let go of the parent's resource trackers."""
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
        if getattr(sys.stdin, "name", 0) > 2:  # It has opened os.devnull, for good.
            os.close(sys.stdin.fileno())
            sys.stdin.close()
    atexit._clear()
    for clear in typing._cleanups:  # type: ignore[attr-defined]
        clear()


def own_reader(queue: Any) -> Any:
    """Return a copy of a queue's read end, which stays open when the queue is closed."""
    reader = queue._reader
    duplicate = getattr(reduction, "duplicate", os.dup)
    return type(reader)(duplicate(reader.fileno()), writable=False)


def drain(queue: Any, reader: Any, discard: Callable[[bytes], object], seconds: float) -> None:
    """Take out of a queue that nobody reads what is in it, and all that this process has put."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        is_feeding = queue._thread is not None and queue._thread.is_alive()
        message = None
        if queue._rlock.acquire(timeout=0.01):
            try:
                if reader.poll():
                    message = reader.recv_bytes()
                elif not is_feeding:
                    return
            finally:
                queue._rlock.release()
        if message is not None:
            discard(message)
        elif is_feeding:
            queue._thread.join(0.002)


def stop_sharing_descriptors() -> None:
    """End the thread that hands out descriptors, and close those that nobody has fetched."""
    for sharer in mp.loaded_submodules("resource_sharer"):
        sharer.stop(1)


# SECTION: Ends a DataLoader worker's epoch so that nothing of it stays in a process that lives on.


_BEFORE_QUEUES_CLOSE = 20  # A finaliser's priority.
_PATIENCE = 1.0  # The loader waits five seconds for a worker to end.


def wind_down_at_exit(process: Any) -> None:
    """Arrange for the threads that send batches to end. Exiting would simply have killed them."""
    arguments = mp.call_of(process)[1]
    results, done = arguments[pools.LOADER_RESULTS], arguments[pools.LOADER_DONE]
    parts = (results, own_reader(results), done)
    util.Finalize(None, _wind_down, parts, exitpriority=_BEFORE_QUEUES_CLOSE)


def _wind_down(results: Any, reader: Any, done: Any) -> None:
    with reader, contextlib.suppress(OSError, EOFError):  # A thread that is left ends the worker.
        results.close()
        if done.is_set():  # The loader reads no more, and may have been left by `break`.
            drain(results, reader, _discard, _PATIENCE)
        else:  # This worker's part of an IterableDataset has run out.
            results.join_thread()
        stop_sharing_descriptors()
    for thread in threading.enumerate():
        if type(thread).__module__ == "tqdm._monitor":  # tqdm starts another when it needs one.
            thread.exit()  # type: ignore[attr-defined]


def _discard(batch: bytes) -> None:
    """Where tensors are shared by name, their memory is freed only once they have been received."""
    if sys.modules["torch"].multiprocessing.get_sharing_strategy() == "file_system":
        with contextlib.suppress(Exception):
            pickle.loads(batch)


def forget_worker() -> None:
    """Drop what `get_worker_info()` returns, which holds the dataset."""
    sys.modules["torch.utils.data._utils.worker"]._worker_info = None  # type: ignore[attr-defined]


# SECTION: Notices whether code asks for this worker's pid. Under fork, each epoch's would be another.


class PidUse:
    """Stands in for `os.getpid` from now on."""

    def __init__(self) -> None:
        self.user: str | None = None  # The module that has asked.
        stock = os.getpid

        @functools.wraps(stock)
        def getpid() -> int:
            if self.user is None and not importing.is_importing():
                self._note(sys._getframe(1))
            return stock()

        os.getpid = sys.modules[os.name].getpid = getpid  # type: ignore[attr-defined]

    def _note(self, caller: FrameType) -> None:
        if caller.f_code.co_name == "ident" and caller.f_back is not None:  # `Process.pid`.
            caller = caller.f_back
        module = str(caller.f_globals.get("__name__"))
        # The standard library and torch only check that a pid is their own, or print it.
        if package_of(module) not in ("", "torch", "multiprocess") and not is_process_local(module):
            self.user = module


class JobChannel(Protocol):
    """The way by which orders come."""

    def next_start_message(self, parent_sentinel: int) -> tuple[StartMessage, list[Any], int]:
        """Report a clean end; return the next orders, their handles, and the parent's sentinel."""


class ReusableWorker:
    """Stands where stock `spawn_main` expects a process object."""

    def __init__(self, door: JobChannel, start_message: StartMessage, handles: list[Any]) -> None:
        self._door = door
        self._first = (start_message, handles)
        self._baseline = LibraryRollback()
        self._footprint = ResourceUsage()

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        code = 1
        try:
            self._pid_use = PidUse()
            imports.watch(importing.observe_setters)
            start_message, handles = self._first
            while True:
                code = 1
                life = _Run(start_message, handles, self._note_libraries, self._baseline)
                with repeatable_bootstrap() as is_repeatable:
                    code = contextvars.copy_context().run(life.live, parent_sentinel)
                if code != 0 or not is_repeatable():
                    break
                if (reason := self._move_out(life)) is not None:
                    reporting.print_verbose(f"worker {os.getpid()} is not used again: {reason}")
                    break
                interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
                start_message, handles, parent_sentinel = self._door.next_start_message(
                    parent_sentinel
                )
                signal.signal(signal.SIGINT, interrupt)
        finally:
            leave(code)

    def _note_libraries(self, handles: list[Any]) -> None:
        """Record the state to come back to. None of the user's code is loaded just now."""
        self._footprint.accept_files(handles)
        if self._baseline.update():
            gc.freeze()
        new_main()  # What is frozen is never collected.

    def _move_out(self, life: _Run) -> str | None:
        """Drop a snapshot. Return why this process is not as good as new, if it is not."""
        parent_watch.untie()
        if len(sys._current_frames()) > 1:
            return "a thread is still running in it"
        if self._pid_use.user is not None:
            return f"{self._pid_use.user} has used its pid"
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
        eviction = UserCodeUnload()
        if (reason := self._baseline.obstacle()) is not None:
            return reason
        with eviction.under_way():
            forget_worker()
            forget_process()
            self._baseline.roll_back()
            life.let_go()
        if not eviction.is_complete():
            return "a library still holds some of the program's objects"
        return "it has gained a file, a thread or memory" if self._footprint.has_grown() else None


class _Run(Worker):
    def __init__(
        self,
        start_message: StartMessage,
        handles: list[Any],
        note_libraries: Callable[[list[Any]], None],
        baseline: LibraryRollback,
    ) -> None:
        super().__init__(start_message, handles)
        self._note_libraries = note_libraries
        self._baseline = baseline

    def _restore(self, snapshot: PayloadReader) -> restore.Restoration:
        self._frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        self._note_libraries(self._handles)
        return restore.Restoration(snapshot, self._start_message.process_environment.apply)

    def _before_run(self, process: Any) -> None:
        self._baseline.note_inherited_calls()
        wind_down_at_exit(process)
        super()._before_run(process)

    def let_go(self) -> None:
        """Drop all, even from the frames that an exception in some import has kept alive."""
        for frame in self._frames:
            with contextlib.suppress(RuntimeError):  # It is still running.
                frame.clear()
        for holder in (*self._arrivals, self):  # These may be frozen, and so hide a cycle.
            vars(holder).clear()
