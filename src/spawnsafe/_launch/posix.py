"""Starts a worker on Linux and macOS: in a new interpreter, an idle one, or from the template."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import os
import pickle
import select
import socket
import threading
import time
from multiprocessing import popen_fork, util
from typing import Any

from .._compat import pools
from .._pickling.recipes import Call
from . import bootstrap, forkserver_client, idle_workers, posix_processes
from .posix_processes import Link, read_exit
from .start_messages import StartMessage
from .starting import Start, for_spawn_main, handled_signals, send, umask
from .worker import Worker

_UNKNOWN_EXIT = 255


class IdleWorker:
    """A process that runs a `Tenant`."""

    def __init__(self, pid: int, link: Link, key: object) -> None:
        self.pid = pid
        self.link = link
        self.key = key

    def dismiss(self) -> None:
        self.link.close()

    def is_gone(self, *, wait: bool = False) -> bool:
        with contextlib.suppress(ChildProcessError):
            deadline = time.monotonic() + (idle_workers.LONGEST_EXIT if wait else 0)
            while os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.002)
        return True


class Popen(popen_fork.Popen):
    """The parent's end of one worker."""

    method = "spawn"
    way = ""  # How it was started, in words.

    def __init__(self, process: Any, method: str, installation: bootstrap.Installation) -> None:
        self._method = method
        self._installation = installation
        self._reaping = threading.Lock()
        self.is_from_forkserver = False
        self._idle_worker: IdleWorker | None = None
        self._signalled = 0
        self.held: object = None
        super().__init__(process)

    def _launch(self, process_obj: Any) -> None:
        if self._method == "forkserver":
            forkserver_client.warm_up(self._installation)
        start = Start(process_obj)
        self.held = (start.group, start.keep_alive)
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self.sentinel, exit_end = os.pipe()
            ours.callback(os.close, self.sentinel)
            theirs.callback(os.close, exit_end)
            message_fd, to_worker = os.pipe()
            ours.callback(os.close, to_worker)
            theirs.callback(os.close, message_fd)
            kept_open = to_worker
            if pools.ends_with_parent(process_obj):
                start.lifeline, kept_open = os.pipe()
                ours.callback(os.close, kept_open)
                theirs.callback(os.close, start.lifeline)
            ways = (self._fork_template, self._use_again, self._spawn)
            message = next(filter(None, (way(start, message_fd, exit_end) for way in ways)))
            ours.pop_all()
        self.finalizer = util.Finalize(self, util.close_fds, (self.sentinel, kept_open))  # type: ignore[attr-defined]
        self._waiter = select.poll()
        self._waiter.register(self.sentinel, select.POLLIN)
        try:
            send(to_worker, message)
        except BaseException:  # With half of its orders, it would only add a traceback.
            self.kill()
            raise
        finally:
            if kept_open != to_worker:
                os.close(to_worker)

    def _fork_template(self, start: Start, message_fd: int, exit_end: int) -> bytes | None:
        # The template may itself be using the numbers by which the program knows descriptors.
        if self._method != "forkserver" or start.group.snapshot.numbered:
            return None
        given, handles = start.start_message(streams=(0, 1, 2))
        descriptors = [message_fd, exit_end, *(handle.value for handle in handles)]
        pid = forkserver_client.fork(self._installation, start, descriptors)
        if pid is None:
            return None
        self.pid, self.is_from_forkserver = pid, True
        self.way = "as a fork of the template"
        return pickle.dumps(given)

    def _use_again(self, start: Start, message_fd: int, exit_end: int) -> bytes | None:
        key = idle_workers.key_for(start, self._installation)
        if key is None:
            return None
        given, handles = start.start_message(streams=(0, 1, 2))
        descriptors = [message_fd, exit_end, *(handle.value for handle in handles)]

        def send_start_message(idle_worker: IdleWorker) -> None:
            idle_worker.link.send((handled_signals(), umask()), descriptors)
            idle_worker.link.receive()  # macOS loses descriptors that are closed on their way.

        idle_worker = idle_workers.wake(key, send_start_message)
        if idle_worker is None:
            return None
        self.pid, self._idle_worker, self.way = idle_worker.pid, idle_worker, idle_workers.REUSED
        return pickle.dumps(given)

    def _spawn(self, start: Start, message_fd: int, exit_end: int) -> bytes:
        given, handles = start.start_message()
        descriptors = [handle.value for handle in handles]
        key = idle_workers.key_for(start, self._installation)
        self.way = idle_workers.why_new(start, self._installation)
        if key is not None:
            return self._spawn_tenant(message_fd, exit_end, given, descriptors, key)
        turn_taken: Any = contextlib.nullcontext((None, None))
        if start.kind is not None and not start.group.snapshot.numbered:
            start.group.turns = start.group.turns or posix_processes.StartLimiter()
            turn_taken = start.group.turns.take()
        with turn_taken as (gate, turn):
            passed = [exit_end, *descriptors, *filter(None, [turn])]
            self.pid = posix_processes.spawn_interpreter(
                message_fd, passed, handled_signals(), gate
            )
        return for_spawn_main(self._installation, Worker, given, descriptors, exit_end, turn)

    def _spawn_tenant(
        self,
        message_fd: int,
        exit_end: int,
        given: StartMessage,
        descriptors: list[int],
        key: object,
    ) -> bytes:
        from .posix_processes import JobChannel
        from .reusable_worker import ReusableWorker

        ours, theirs = socket.socketpair()
        link = Link(ours, private=True)
        with theirs:
            passed = [exit_end, theirs.fileno(), *descriptors]
            self.pid = posix_processes.spawn_interpreter(message_fd, passed, handled_signals())
            door = Call(JobChannel, theirs.fileno(), exit_end)
        self._idle_worker = IdleWorker(self.pid, link, key)
        return for_spawn_main(self._installation, ReusableWorker, door, given, descriptors)

    def _send_signal(self, sig: int) -> None:
        self._signalled = sig
        super()._send_signal(sig)  # type: ignore[misc]

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        # Threads race to reap a child, and the loser would report no exit code.
        if self.returncode is None and self._reaping.acquire(blocking=flag != os.WNOHANG):
            try:
                if self.returncode is None:
                    reported = self.is_from_forkserver or self._idle_worker is not None
                    self.returncode = self._status(flag) if reported else super().poll(flag)
            finally:
                self._reaping.release()
        if self.returncode is not None:
            self.held = self._idle_worker = None
        return self.returncode

    def _status(self, flag: int) -> int | None:
        if not self._waiter.poll(0 if flag == os.WNOHANG else None):
            # Something that the worker has forked may hold the pipe open after its death.
            return None if self._idle_worker is None else super().poll(flag)
        code = read_exit(self.sentinel)
        idle_worker, self._idle_worker = self._idle_worker, None
        if idle_worker is None:
            # With no code, it has outlived the template, and then not ended by itself.
            return (-self._signalled or _UNKNOWN_EXIT) if code is None else code
        if code is None:  # The process has really ended.
            idle_worker.dismiss()
            return super().poll(flag)
        (idle_workers.dismiss if self._signalled else idle_workers.keep)(idle_worker)
        return code
