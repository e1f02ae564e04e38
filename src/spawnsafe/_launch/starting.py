"""The parent's part of a start on any platform: takes the snapshot and builds the start message.

`posix.Popen` and `windows.Popen` make a `Start` for each worker. The workers that one pool,
executor or DataLoader starts together share a snapshot, and are recognised by a queue that they
have in common. All but the first are also sent their `Differences` from the first.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import gc
import io
import itertools
import os
import pickle
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat import descriptor_table, mp, pools, signals
from .._compat.layout import SCALARS
from .._inspect import graph
from .._messages import peers
from .._pickling.recipes import Call, Handle
from .._snapshot import capture, worker_options
from .._supervision.attach import WORKER_HOOKS
from .._transport.payloads import Payload
from . import bootstrap, process_resources, string_hashes, worker
from .start_messages import Differences, Numbering, PayloadRef, ProcessEnvironment, StartMessage

if TYPE_CHECKING and sys.platform != "win32":
    from .posix_processes import Channel, StartLimiter

_MOST_WRITTEN = 1 << 24  # Bytes in one `os.write`.
_by_queue: weakref.WeakValueDictionary[int, SharedSnapshot]  # By the id of the common queue.
_by_queue = _state.container(weakref.WeakValueDictionary())
_umask_lock = _state.Lock()


class SharedSnapshot:
    """A snapshot, with the arguments that it was taken for. The workers' `Popen`s keep it alive."""

    def __init__(self, snapshot: capture.Snapshot, arguments: tuple[Any, ...]) -> None:
        self.snapshot = snapshot
        self.arguments = arguments
        self.attributes: dict[str, Any] = {}  # Of the first `Process`, if others are to follow.
        self.thread = threading.get_ident()
        self.failure_reporter: Payload | None = None
        self.open_files = {} if sys.platform == "win32" else descriptor_table.open_files()
        # Set by `keep_snapshot`: the environment, and duplicates of the standard streams, as they
        # were when the snapshot was taken.
        self.environment: ProcessEnvironment | None = None
        self.streams: dict[int, int] = {}
        if sys.platform != "win32":
            self.start_limiter: StartLimiter | None = None
            self.preloaded_server: Channel | None = None

    @functools.cached_property
    def startup_key(self) -> object:
        return process_resources.startup_key()


def _snapshot_for(process: object) -> tuple[SharedSnapshot, Payload | Differences | None]:
    """Return the snapshot for a process and, if it is shared, how this process differs."""
    worker_type, arguments = pools.worker_type_of(process), mp.call_of(process)[1]
    key = None if worker_type is None else id(pools.shared_queue(process))
    shared = None if key is None else _by_queue.get(key)
    # A pool replaces workers from another thread, and fork gives those the state of that moment.
    if shared is not None and (shared.environment or shared.thread == threading.get_ident()):
        changed = _changed_arguments(process, shared.arguments, arguments)
        attributes = _changed_attributes(process, shared.attributes)
        if changed is not None and attributes is not None:
            differences = Differences(attributes, changed)
            is_plain = graph.is_plain(tuple(differences))
            return shared, differences if is_plain else capture.pack(differences)
    if not worker_options.is_from_start.value:
        string_hashes.warn_if_they_differ()
    worker_options.run_fork_hooks("before")
    try:
        call, is_loader = pools.target_and_arguments(process), worker_type == pools.LOADER
        snapshot = capture.capture(process, call, pooled=key is not None, fixed_code=is_loader)
    finally:
        worker_options.run_fork_hooks("after_in_parent")
    shared = SharedSnapshot(snapshot, arguments if worker_type else ())
    if key is not None:
        shared.failure_reporter = capture.pack(worker.failure_reporter_for(process))
        if snapshot.shareable and _starts_with_siblings(worker_type, arguments):
            _by_queue[key], shared.attributes = shared, vars(process).copy()
    return shared, None


def _starts_with_siblings(worker_type: str | None, arguments: tuple[Any, ...]) -> bool:
    if any(hooks.keys() - {"after_in_child"} for hooks in worker_options.fork_hooks):
        return False  # Such a hook runs in the parent for each worker, and may change its state.
    if worker_type == pools.EXECUTOR:  # Given `max_tasks_per_child`, it starts workers on demand.
        return type(arguments[-1]) is not int and pools.forks_workers_together()
    return not mp.is_pool_supervisor(threading.current_thread())


def _changed_arguments(
    process: object, first: tuple[Any, ...], arguments: tuple[Any, ...]
) -> dict[int, object] | None:
    """Return the arguments that differ from `first`, or None if any needs a new snapshot."""
    changed = {}
    for position, (old, new) in enumerate(zip(first, arguments, strict=True)):
        if new is not old and not pools.is_same_holder(process, position, old):
            # Only a number or string, such as a worker's id, or a loader's queue may differ.
            if id(type(new)) not in SCALARS and position != pools.task_queue_position(process):
                return None
            changed[position] = new
    return changed


def _changed_attributes(process: object, first: dict[str, Any]) -> dict[str, Any] | None:
    """Do the same for attributes, which a pool's own class of process may give each worker."""
    changed, arguments = mp.identity_of(process), mp.call_of(process).args
    for name, new in vars(process).items():
        old = first.get(name)
        if id(type(new)) in SCALARS:
            changed[name] = new
        elif type(new) is dict and type(old) is dict:
            if list(new) != list(old) or any(new[key] is not old[key] for key in new):
                return None
        elif new is not old and new is not arguments and name not in (*changed, WORKER_HOOKS):
            return None
    return changed


class Start:
    """What one worker needs of its parent. Making one raises if the process cannot be carried."""

    @signals.deferred()
    def __init__(self, process: Any) -> None:
        self._package = mp.package_of(process)
        self.worker_type = pools.worker_type_of(process)
        self.parent_pipe: int | None = None  # The worker's end of the pipe for `parent_watch`.
        self.notebook_pipes: dict[int, int] = {}  # By the standard stream that each replaces.
        if "ipykernel" in sys.modules:
            from .._notebook import output

            self.notebook_pipes = output.worker_output_pipes()
        mp.flush_streams()
        self._preparation = mp.preparation(self._package)
        self.shared, self._differences = _snapshot_for(process)
        self.snapshot = self.shared.snapshot
        self.is_first = self._differences is None  # Of the workers that share the snapshot.
        self.process_environment = self.shared.environment or ProcessEnvironment.current()
        self._trackers = mp.tracker_descriptors(self._package)
        self.bare = self.snapshot.bare.difference(self._trackers.values())
        self.keep_alive = list(self.snapshot.payload.keep_alive)
        if isinstance(self._differences, Payload):
            self.keep_alive += self._differences.keep_alive
        if self.keep_alive:
            mp.unlink_locks_after_children(self._package)
        peers.note_start(self.snapshot.header.names, self.snapshot.classes)

    def message(
        self, streams: tuple[int, ...] = (), *, is_preloaded: bool = False
    ) -> tuple[StartMessage, list[Handle]]:
        """Return the message and its handles. `streams` says which of 0, 1, 2 to pass too.

        A child of a preloaded fork server (`is_preloaded`) has the snapshot's descriptors already.
        """
        open_streams = filter(descriptor_table.is_open, streams)
        sources = {number: number for number in open_streams}
        for number, earlier in self.shared.streams.items():
            if not (os.isatty(number) and os.isatty(earlier)):  # A console cannot be replaced.
                sources[number] = earlier
        sources |= self.notebook_pipes
        handles = [Handle("fd", source) for source in sources.values()]
        descriptor_indexes: dict[int, int] = {}

        def add(handle: Handle) -> int:
            """Return a handle's index in `handles`. A descriptor is passed only once."""
            index = len(handles)
            if handle.kind == "fd":
                index = descriptor_indexes.setdefault(handle.value, index)
            if index == len(handles):
                handles.append(handle)
            return index

        def refer_to(payload: Payload) -> PayloadRef:
            return PayloadRef(payload.label, [add(handle) for handle in payload.handles])

        differences, reporter = self._differences, self.shared.failure_reporter
        message = StartMessage(
            package=self._package,
            worker_type=self.worker_type,
            process_environment=self.process_environment,
            preparation=self._preparation,
            snapshot=refer_to(self.snapshot.payload),
            differences=refer_to(differences) if isinstance(differences, Payload) else differences,
            failure_reporter=refer_to(reporter) if reporter else None,
            trackers={name: add(Handle("fd", number)) for name, number in self._trackers.items()},
            streams=dict(zip(sources, itertools.count())),
            notebook_streams=list(self.notebook_pipes),
            numbering=Numbering({}, set(), []) if is_preloaded else self._numbering(add),
            signal_mask=_signal_mask(),
            parent_pid=os.getpid(),
            parent_pipe=None if self.parent_pipe is None else add(Handle("fd", self.parent_pipe)),
        )
        return message, handles

    def _numbering(self, add: Callable[[Handle], int]) -> Numbering:
        numbers, files = sorted(self.snapshot.numbered | self.bare), self.shared.open_files
        # Since a shared snapshot was taken, the program may have closed a file and opened another.
        if sys.platform != "win32":
            numbers = [n for n in numbers if descriptor_table.identity_of(n) == files.get(n, ())]
        passed = {number: add(Handle("fd", number)) for number in numbers}
        inheritable = set(filter(os.get_inheritable, numbers))
        return Numbering(passed, inheritable, sorted({*files, *self.snapshot.numbered} - {*passed}))


class SnapshotHolder:
    """A base of both `Popen`s, which keep the snapshot's handles open until the worker ends."""

    held: tuple[SharedSnapshot, list[Any]] | None = None  # With `Start.keep_alive`.
    bare: Collection[int] = ()  # `Start.bare`.
    how_started = ""  # In words, for `run --verbose`.
    why_not_forked: str | None = None  # The same, where real fork was considered.

    def keep_snapshot(self) -> bool:
        """Let this worker's siblings start from its snapshot at any later time, from any thread.

        Returns False if such a worker could differ from one that starts now: the snapshot has one
        of the program's handles, which may be closed meanwhile, or runs some of its code.
        """
        if self.held is None:
            return False
        shared = self.held[0]
        snapshot, reporter = shared.snapshot, shared.failure_reporter
        queue_handles = _borrowed_handles(reporter) if reporter else set()
        numbered = {Handle("fd", number) for number in (*snapshot.numbered, *self.bare)}
        has_handles = (_borrowed_handles(snapshot.payload) | numbered) - queue_handles
        runs_code = snapshot.header.reruns or worker_options.setups or worker_options.fork_hooks
        if has_handles or runs_code or not snapshot.shareable:
            return False
        shared.environment = ProcessEnvironment.current()
        for number in filter(descriptor_table.is_open, (1, 2)):
            shared.streams[number] = os.dup(number)
            weakref.finalize(shared, os.close, shared.streams[number])
        return True

    def count_kept_references(self, obj: object) -> int:
        """Return how many references to `obj`, a lock say, this `Popen` holds, for `check`."""
        if self.held is None:
            return 0
        shared, keep_alive = self.held
        return sum(kept is obj for kept in (*keep_alive, *shared.snapshot.payload.keep_alive))


def _borrowed_handles(payload: Payload) -> set[Handle]:
    """Return a payload's handles, less the files that it owns, which come last."""
    owned = len(payload.label.segments) + (payload.label.inline is None)
    return set(payload.handles[: len(payload.handles) - owned])


def handled_signals() -> set[int]:
    """Return the signals to block until a worker has the handlers that fork would give at once."""
    handlers = signals.handlers()
    return {number for number, handler in handlers.items() if callable(handler)}


def umask() -> int:
    """Return the umask. Only Linux can tell it without setting it, which other threads see."""
    with contextlib.suppress(OSError, IndexError), io.FileIO("/proc/self/status") as status:
        return int(status.readall().partition(b"Umask:")[2].split()[0], 8)
    with _umask_lock:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


def _signal_mask() -> set[int]:
    if sys.platform == "win32":
        return set()
    return set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))


def for_spawn_main(
    installation: bootstrap.Installation, entry: Callable[..., Any], *args: Any
) -> bytes:
    """Return the two pickles that make stock `spawn_main` run `entry(*args)._bootstrap`."""
    # `spawn.prepare` ignores these keys: the values act as they are unpickled. Garbage collection
    # would slow the imports, and the snapshot later brings the parent's `gc` setting.
    preparation = {"collector": Call(gc.disable), "spawnsafe": installation}
    return pickle.dumps(preparation) + pickle.dumps(Call(entry, *args))


def send(descriptor: int, message: bytes) -> None:
    """Write to a worker's pipe. If the worker has died, its exit code will say so."""
    view = memoryview(message)
    try:
        while view:
            view = view[os.write(descriptor, view[:_MOST_WRITTEN]) :]
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows has EINVAL for a broken pipe.
            raise
