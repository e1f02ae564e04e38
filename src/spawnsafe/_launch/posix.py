"""The parent's `Popen` on Linux and macOS: uses the fork server, an idle worker, or exec.

Each start has two pipes. The start message goes to the worker's `message_fd`. The other pipe, from
the worker's `exit_fd` to the parent's `sentinel`, closes when the worker ends. Where `waitpid`
cannot give the exit code, since the worker is the fork server's child or lives on to be used again,
the code is written to `exit_fd` first.
"""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import connection, popen_fork, util
from typing import Any

from .._compat import pools, signals
from .._compat.polling import poller_for
from .._pickling.placeholder import print_notice
from .._pickling.recipes import Call
from .._supervision import parent_watch
from . import bootstrap, forkserver_client, idle_workers, posix_processes, prestarting
from .posix_processes import Channel, new_channel, spawn_interpreter
from .start_messages import ImportsAhead
from .starting import SnapshotHolder, Start, for_spawn_main, handled_signals, send, umask
from .worker import Worker

_UNKNOWN_EXIT = 255  # As in the stock `popen_forkserver`.


class IdleWorker:
    """Implements `idle_workers.IdleWorker`."""

    def __init__(self, pid: int, channel: Channel, key: idle_workers.Key, has_run: bool) -> None:
        self.pid = pid
        self.channel = channel
        self.key = key
        self.has_run = has_run
        self.kept_open: Channel | None = None  # Until the first job.

    def dismiss(self) -> None:
        self.channel.close()
        if not self.has_run and not self.is_gone():
            os.kill(self.pid, signal.SIGKILL)

    def is_gone(self, *, wait: bool = False) -> bool:
        with contextlib.suppress(ChildProcessError):
            deadline = time.monotonic() + (idle_workers.EXIT_SECONDS if wait else 0)
            while os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.002)
        return True


def start_idle(
    key: idle_workers.Key, installation: bootstrap.Installation, ahead: ImportsAhead
) -> IdleWorker:
    """Implements `prestarting.StartIdle`."""
    from .prestarted_worker import PrestartedWorker

    channel, theirs = new_channel()
    kept_open, watched = new_channel()  # On Linux, closing ends even an import that hangs.
    with theirs, watched:
        passed = [theirs.fileno(), watched.fileno()]
        jobs = Call(posix_processes.JobChannel.ahead, *passed)
        arguments = (jobs, ahead, key.is_reusable, key.is_bare)
        message = for_spawn_main(installation, PrestartedWorker, *arguments)
        pid = posix_processes.spawn_reading(message, passed, [signal.SIGINT])
    worker = IdleWorker(pid, channel, key, has_run=False)
    worker.kept_open = kept_open
    return worker


@contextlib.contextmanager
def helper_process(
    installation: bootstrap.Installation, seed: str, entry: Callable[..., Any], request: object
) -> Iterator[connection.Connection[Any, Any]]:
    """Run `entry(connection, request)._bootstrap` in a new interpreter, until the block ends."""
    ours, theirs = connection.Pipe()
    with ours, _hiding_sigchld():
        with theirs:
            for end in (ours, theirs):  # gevent's sockets never block.
                os.set_blocking(end.fileno(), True)
            to_parent = Call(connection.Connection, theirs.fileno())
            message = for_spawn_main(installation, entry, to_parent, request)
            pid = posix_processes.spawn_reading(message, [theirs.fileno()], [signal.SIGINT], seed)
        try:
            yield ours
        finally:
            with contextlib.suppress(ChildProcessError):  # The program has reaped it.
                if os.waitpid(pid, os.WNOHANG)[0] == 0:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


@contextlib.contextmanager
def _hiding_sigchld() -> Iterator[None]:
    """Drop the signal for a child that is reaped in the block, unless another has ended too."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        yield
    finally:
        # `sigwait` would hang if another thread took the signal first. macOS has nothing else.
        take_signal = vars(signal).get("sigtimedwait")
        if take_signal and signal.SIGCHLD not in mask and not _has_unreaped_child():
            take_signal([signal.SIGCHLD], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _has_unreaped_child() -> bool:
    waitid = vars(os)["waitid"]  # To mypy, macOS has none.
    with contextlib.suppress(ChildProcessError):
        return waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    return False


class Popen(popen_fork.Popen, SnapshotHolder):
    method = "spawn"

    def __init__(self, process: Any, method: str, installation: bootstrap.Installation) -> None:
        self._method = method
        self._installation = installation
        self._reaping = threading.RLock()  # A signal's handler may wait inside another wait.
        self.is_from_forkserver = False
        self._reusable: IdleWorker | None = None  # Set while a reusable worker runs.
        self._demand: prestarting.Demand | None = None
        self._signal_sent = 0
        self._is_pooled = pools.worker_type_of(process) is not None
        super().__init__(process)

    def _launch(self, process_obj: Any) -> None:
        if self._method == "forkserver":
            with signals.deferred():
                forkserver_client.warm_up(self._installation)
        start = Start(process_obj)
        if start.bare:  # A number in the program's data may happen to be that of a pipe of ours.
            start.bare -= {*parent_watch.parent_ends(), *posix_processes.parent_channels()}
        self.held, self.bare = (start.shared, start.keep_alive), start.bare
        with contextlib.ExitStack() as worker_ends, contextlib.ExitStack() as parent_ends:
            self.sentinel, exit_fd = os.pipe()
            parent_ends.callback(os.close, self.sentinel)
            worker_ends.callback(os.close, exit_fd)
            message_fd, to_worker = os.pipe()
            parent_ends.callback(os.close, to_worker)
            worker_ends.callback(os.close, message_fd)
            kept_open = to_worker  # The other end of the worker's `parent_process().sentinel`.
            if pools.ends_with_parent(process_obj):  # `parent_watch` needs a pipe with no writes.
                start.parent_pipe, kept_open = os.pipe()
                parent_ends.callback(os.close, kept_open)
                worker_ends.callback(os.close, start.parent_pipe)
            parent_ends.callback(self._abandon)
            with signals.deferred():
                message = self._get_process(start, message_fd, exit_fd)
            parent_ends.pop_all()
        self.finalizer = util.Finalize(self, util.close_fds, (self.sentinel, kept_open))  # type: ignore[attr-defined]
        try:
            send(to_worker, message)
        except BaseException:  # With half a message, the worker would only add a traceback.
            self.kill()
            raise
        finally:
            if kept_open != to_worker:
                os.close(to_worker)

    def _abandon(self) -> None:
        """End the process, if there is one, of a start that has failed before its message."""
        if hasattr(self, "pid"):
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)

    def _get_process(self, start: Start, message_fd: int, exit_fd: int) -> bytes:
        """Set `pid` in the quickest way that works, and return what to send that process."""
        if self._method == "forkserver" and (message := self._fork(start, message_fd, exit_fd)):
            return message
        key = idle_workers.key_for(start, self._installation)
        message = None if key is None else self._wake(start, message_fd, exit_fd, key)
        if message is None:
            self.how_started = idle_workers.why_new(start)
            if key is not None and key.is_reusable:
                message = self._spawn_reusable(start, message_fd, exit_fd, key)
            else:
                message = self._spawn(start, message_fd, exit_fd)
        if key is not None:
            self._demand = prestarting.Demand.join(start, key, self._installation, start_idle)
        return message

    def _fork(self, start: Start, message_fd: int, exit_fd: int) -> bytes | None:
        forked = forkserver_client.fork(self._installation, start, message_fd, exit_fd)
        if forked is None:
            return None
        self.pid, message = forked
        self.is_from_forkserver, self.how_started = True, "as a fork of the fork server"
        return pickle.dumps(message)

    def _wake(
        self, start: Start, message_fd: int, exit_fd: int, key: idle_workers.Key
    ) -> bytes | None:
        message, handles = start.message(streams=(0, 1, 2))
        descriptors = [message_fd, exit_fd, *(handle.value for handle in handles)]

        def send_job(worker: IdleWorker) -> None:
            worker.channel.send((handled_signals(), umask(), message.numbering), descriptors)
            worker.channel.receive()  # Wait: macOS loses descriptors that are closed in transit.

        worker = idle_workers.wake(key, send_job)
        if worker is None:
            return None
        self.pid, self.how_started = worker.pid, idle_workers.how_woken(worker)
        worker.has_run, worker.kept_open = True, None
        if key.is_reusable:
            self._reusable = worker
        else:
            worker.channel.close()
        return pickle.dumps(message)

    def _spawn(self, start: Start, message_fd: int, exit_fd: int) -> bytes:
        message, handles = start.message()
        descriptors = [handle.value for handle in handles]
        with contextlib.ExitStack() as stack:
            wait_fd = ready_fd = None
            if start.worker_type is not None:
                shared = start.shared
                shared.start_limiter = shared.start_limiter or posix_processes.StartLimiter()
                wait_fd, ready_fd = stack.enter_context(shared.start_limiter.next_pipes())
            passed = [exit_fd, *descriptors, *filter(None, [ready_fd])]
            self.pid = spawn_interpreter(message_fd, passed, handled_signals(), wait_fd)
        return for_spawn_main(self._installation, Worker, message, descriptors, exit_fd, ready_fd)

    def _spawn_reusable(
        self, start: Start, message_fd: int, exit_fd: int, key: idle_workers.Key
    ) -> bytes:
        from .reusable_worker import ReusableWorker

        message, handles = start.message()
        descriptors = [handle.value for handle in handles]
        channel, theirs = new_channel()
        with theirs:
            passed = [exit_fd, theirs.fileno(), *descriptors]
            self.pid = spawn_interpreter(message_fd, passed, handled_signals())
            jobs = Call(posix_processes.JobChannel, theirs.fileno(), exit_fd)
        self._reusable = IdleWorker(self.pid, channel, key, has_run=True)
        return for_spawn_main(self._installation, ReusableWorker, jobs, (message, descriptors))

    def _send_signal(self, sig: int) -> None:
        self._signal_sent = sig
        super()._send_signal(sig)  # type: ignore[misc]

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        # Threads race to reap a child, and the loser would report no exit code.
        if self.returncode is None and self._reaping.acquire(blocking=flag != os.WNOHANG):
            try:
                if self.returncode is None:
                    reported = self.is_from_forkserver or self._reusable is not None
                    code = self._poll_sentinel(flag) if reported else super().poll(flag)
                    if code is not None:
                        self.returncode = code
                        self._report_withheld_handler()
            finally:
                self._reaping.release()
        if self.returncode is not None:
            self.held = self._reusable = None
            if (ended := vars(self).pop("_demand", None)) is not None:  # One thread gets it.
                ended.leave()
        return self.returncode

    def _report_withheld_handler(self) -> None:
        """Say if the worker died for want of a signal handler, unless its pool sent the signal."""
        number = -(self.returncode or 0)
        if self.held is None or (self._is_pooled and number == self._signal_sent):
            return
        if text := self.held[0].snapshot.withheld_handlers.get(number):
            print_notice(f"process {self.pid} was killed by {text}")

    def _poll_sentinel(self, flag: int) -> int | None:
        """Return the exit code that was written to the sentinel, or None if the worker runs on."""
        is_ready = poller_for(self.sentinel).poll(0 if flag == os.WNOHANG else None)
        if self.returncode is not None:  # A signal's handler has read it meanwhile.
            return self.returncode
        if not is_ready:
            # A process that the worker has forked may hold the pipe open after the worker's death.
            return None if self._reusable is None else super().poll(flag)
        code = posix_processes.read_exit(self.sentinel)
        worker, self._reusable = self._reusable, None
        if worker is None:  # With no code, the worker was killed after its fork server had gone.
            return (-self._signal_sent or _UNKNOWN_EXIT) if code is None else code
        if code is None:  # The reusable worker has exited, instead of becoming idle.
            worker.dismiss()
            return super().poll(flag)
        (idle_workers.dismiss if self._signal_sent else idle_workers.keep)(worker)
        return code
