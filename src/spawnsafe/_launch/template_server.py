"""The template process, and the private socket over which its parent asks it for workers."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from .._snapshot.muting import muted
from .._snapshot.restore import import_libraries
from .orders import Surroundings
from .worker import Worker

assert sys.platform != "win32"

EXIT_CODE = struct.Struct("q")
_HEADER = struct.Struct("QQ")
_AT_A_TIME = 200  # Linux passes at most 253 descriptors in one message.
# These start native threads, or open devices, that do not survive a fork.
_UNFORKABLE = ("jax", "jaxlib", "tensorflow", "grpc", "mpi4py.MPI")


class Request(NamedTuple):
    """Asks for one worker. The descriptors come with it: orders, exit code, then its handles."""

    surroundings: Surroundings
    libraries: list[str]
    blocked: set[int]
    umask: int


class Link:
    """One end of a socket pair that carries pickles and descriptors."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)
        end.set_inheritable(False)
        self._end = end
        self.fileno = end.fileno
        self.close = end.close

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message)
        self._end.sendall(_HEADER.pack(len(body), len(descriptors)) + body)
        for start in range(0, len(descriptors), _AT_A_TIME):
            socket.send_fds(self._end, [b"d"], descriptors[start : start + _AT_A_TIME])

    def receive(self) -> tuple[Any, list[int]]:
        size, count = _HEADER.unpack(self._read(_HEADER.size))
        message = pickle.loads(self._read(size))
        descriptors: list[int] = []
        for _ in range(0, count, _AT_A_TIME):
            descriptors += socket.recv_fds(self._end, 1, _AT_A_TIME)[1]
        if len(descriptors) != count:
            raise EOFError
        return message, descriptors

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self._end.recv(size - len(data))
            if not more:
                raise EOFError
            data += more
        return data

    def __del__(self) -> None:
        self.close()


class Server:
    """Stands where stock `spawn_main` expects a process object."""

    def __init__(self, descriptor: int) -> None:
        self._link = Link(socket.socket(fileno=descriptor))
        self._exit_ends: dict[int, int] = {}  # By pid.
        self._tried: set[str] = set()
        self._woken, self._waker = os.pipe()

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        try:
            os.close(parent_sentinel)
            with open(os.devnull, "r+b") as nowhere:  # Each worker is given the parent's own.
                for number in range(3):
                    os.dup2(nowhere.fileno(), number)
            self._serve()
        finally:
            os._exit(0)

    def _serve(self) -> None:
        os.set_blocking(self._waker, False)
        waiter = select.poll()
        waiter.register(self._link.fileno(), select.POLLIN)
        waiter.register(self._woken, select.POLLIN)
        retired = False
        while self._exit_ends or not retired:
            signal.signal(signal.SIGCHLD, lambda *_: None)  # An import may have replaced it.
            signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            for descriptor, _ in waiter.poll():
                if descriptor == self._woken:
                    os.read(self._woken, 4096)
                    self._reap()
                    continue
                request, descriptors = self._link.receive()  # Raises once the parent is gone.
                if request is None:
                    retired = True
                else:
                    self._link.send(self._fork(request, descriptors))

    def _reap(self) -> None:
        for pid in list(self._exit_ends):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                exit_end = self._exit_ends.pop(pid)
                with contextlib.suppress(BrokenPipeError):
                    os.write(exit_end, EXIT_CODE.pack(os.waitstatus_to_exitcode(status)))
                os.close(exit_end)

    def _fork(self, request: Request, descriptors: list[int]) -> int | None:
        orders_end, exit_end, *handles = descriptors
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        pid = None
        if self._preload(request):
            with contextlib.suppress(OSError):
                pid = os.fork()
        if pid == 0:
            self._become_worker(request, orders_end, exit_end, handles)
        for descriptor in (orders_end, *handles):
            os.close(descriptor)
        if pid is None:
            os.close(exit_end)
        else:
            self._exit_ends[pid] = exit_end
        return pid

    def _preload(self, request: Request) -> bool:
        """Import the libraries that are new; say whether it is still safe to fork."""
        new = [name for name in request.libraries if name not in self._tried]
        if any(
            name.startswith(_UNFORKABLE) and name.partition(".")[0] in _UNFORKABLE for name in new
        ):
            return False
        if new:
            self._tried.update(new)
            request.surroundings.apply()
            with muted():
                import_libraries(new)
        cuda = sys.modules.get("torch.cuda")
        if cuda is not None and cuda.is_initialized():
            return False
        return threading.active_count() == 1 and not any(
            name in sys.modules for name in _UNFORKABLE
        )

    def _become_worker(
        self, request: Request, orders_end: int, exit_end: int, handles: list[int]
    ) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked)
            os.umask(request.umask)
            self._link.close()
            for descriptor in (self._woken, self._waker, exit_end, *self._exit_ends.values()):
                os.close(descriptor)
            with open(orders_end, "rb", closefd=False) as pipe:
                orders = pickle.load(pipe)
            _report_true_parent(orders.parent)
            Worker(orders, handles)._bootstrap(orders_end)
        finally:
            os._exit(1)


def _report_true_parent(parent: int) -> None:
    """Make `os.getppid` name the process that started this worker, for as long as that lives."""
    stock, template, worker = os.getppid, os.getppid(), os.getpid()

    def getppid() -> int:
        actual = stock()
        return parent if actual == template and os.getpid() == worker else actual

    os.getppid = getppid
