"""Starts a worker on Linux and macOS: in a fresh interpreter, or forked from the template."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import sys
import threading
from multiprocessing import popen_fork, util
from typing import Any

from . import bootstrap, fresh, orders, template
from .worker import Worker

assert sys.platform != "win32"


class Popen(popen_fork.Popen):
    """The parent's end of one worker."""

    method = "spawn"

    def __init__(self, process: Any, method: str, installation: bootstrap.Installation) -> None:
        self._method = method
        self._installation = installation
        self._reaping = threading.Lock()
        self._templated = False
        self._held: object = None
        super().__init__(process)

    def _launch(self, process_obj: Any) -> None:
        start = orders.Start(process_obj)
        self._held = (start.group, start.pins)
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self.sentinel, exit_end = os.pipe()
            ours.callback(os.close, self.sentinel)
            theirs.callback(os.close, exit_end)
            orders_end, to_worker = os.pipe()
            ours.callback(os.close, to_worker)
            theirs.callback(os.close, orders_end)
            message = (
                self._fork_template(start, orders_end, exit_end)
                if self._method == "forkserver"
                else None
            )
            if message is None:
                message = self._spawn(start, orders_end, exit_end)
            ours.pop_all()
        self.finalizer = util.Finalize(self, util.close_fds, (self.sentinel, to_worker))  # type: ignore[attr-defined]
        orders.send(to_worker, message)

    def _spawn(self, start: orders.Start, orders_end: int, exit_end: int) -> bytes:
        given, handles = start.orders()
        descriptors = [handle.value for handle in handles]
        self.pid = fresh.spawn(orders_end, [exit_end, *descriptors], orders.handled_signals())
        return orders.for_spawn_main(self._installation, Worker, given, descriptors, exit_end)

    def _fork_template(self, start: orders.Start, orders_end: int, exit_end: int) -> bytes | None:
        if start.group.snapshot.numbered:  # The template may be using those numbers itself.
            return None
        given, handles = start.orders(streams=(0, 1, 2))
        descriptors = [orders_end, exit_end, *(handle.value for handle in handles)]
        pid = template.fork(self._installation, start, descriptors)
        if pid is None:
            return None
        self.pid, self._templated = pid, True
        return pickle.dumps(given)

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        # Threads race to reap a child, and the loser would report no exit code.
        if self.returncode is None and self._reaping.acquire(blocking=flag != os.WNOHANG):
            try:
                if self.returncode is None:
                    self.returncode = self._status(flag) if self._templated else super().poll(flag)
            finally:
                self._reaping.release()
        if self.returncode is not None:
            self._held = None
        return self.returncode

    def _status(self, flag: int) -> int | None:
        waiter = select.poll()
        waiter.register(self.sentinel, select.POLLIN)
        if not waiter.poll(0 if flag == os.WNOHANG else None):
            return None
        return template.read_exit_code(self.sentinel)
