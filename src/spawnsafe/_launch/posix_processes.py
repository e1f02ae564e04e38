"""Starts an interpreter on POSIX that runs stock `spawn_main`, with our hash seed."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import io
import os
import pickle
import signal
import socket
import struct
import weakref
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing import spawn as stock
from multiprocessing import util
from typing import Any

from .. import _state
from . import bootstrap, process_resources
from .start_messages import StartMessage

# SECTION: A private socket between a parent and a process that it has started, on POSIX.


_HEADER = struct.Struct("QQ")
_EXIT_CODE = struct.Struct("q")
_AT_A_TIME = 200  # Linux passes at most 253 descriptors in one message.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # The program may have restored SIGPIPE.


class Link:
    """One end of a socket pair that carries pickles and descriptors.

    A `private` one is closed in a forked child, which must not keep the other end alive.
    """

    def __init__(self, end: socket.socket, *, private: bool = False) -> None:
        if private:
            _private.add(self)
        end.settimeout(None)
        end.set_inheritable(False)
        self._end = end
        self.fileno = end.fileno
        self.close = end.close

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message)
        self._end.sendall(_HEADER.pack(len(body), len(descriptors)) + body, _NO_SIGNAL)
        for start in range(0, len(descriptors), _AT_A_TIME):
            socket.send_fds(self._end, [b"d"], descriptors[start : start + _AT_A_TIME])

    def receive(self) -> tuple[Any, list[int]]:
        size, count = _HEADER.unpack(self._read(_HEADER.size))
        message = pickle.loads(self._read(size))
        descriptors: list[int] = []
        for _ in range(0, count, _AT_A_TIME):
            descriptors += socket.recv_fds(self._end, 1, _AT_A_TIME)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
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


_private: weakref.WeakSet[Link] = _state.own(weakref.WeakSet())


@_state.on(_state.AFTER_FORK)
def _close_private() -> None:
    for link in list(_private):
        link.close()


def report_exit(exit_end: int, code: int) -> None:
    """Tell the parent the exit code of a worker that it cannot wait for, and close the pipe."""
    with contextlib.suppress(BrokenPipeError):
        os.write(exit_end, _EXIT_CODE.pack(code))
    os.close(exit_end)


def read_exit(sentinel: int) -> int | None:
    """Return the code that was reported, or None if the pipe was closed without one."""
    written = os.read(sentinel, _EXIT_CODE.size)
    return int(_EXIT_CODE.unpack(written)[0]) if written else None


# SECTION: How a worker that is used again reports its end, and gets its next orders, on POSIX.


class JobChannel:
    """Each life has pipes of its own for orders and exit code, as any other worker has."""

    def __init__(self, link: int, exit_end: int) -> None:
        self._link = Link(socket.socket(fileno=link))
        self._exit_end = exit_end
        os.set_inheritable(exit_end, False)

    def next_start_message(self, parent_sentinel: int) -> tuple[StartMessage, list[Any], int]:
        """Report a clean end, and wait. Raises EOFError if there is no more work."""
        process_resources.release_streams(range(3))
        os.close(parent_sentinel)
        report_exit(self._exit_end, 0)
        (blocked, umask), (message_fd, self._exit_end, *handles) = self._link.receive()
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.umask(umask)
        self._link.send(None)
        with open(message_fd, "rb", closefd=False) as pipe:
            return pickle.load(pipe), handles, message_fd


_LONGEST_WAIT_MS = 400
_FEW_CORES = 8  # With more, a pool is seldom larger, and each gate would cost a descriptor.


def spawn_interpreter(
    message_fd: int, descriptors: Iterable[int], blocked: Iterable[int], gate: int | None = None
) -> int:
    """Start the interpreter, with some signals blocked, and return its pid.

    It first waits a while for `gate`, if that is given, to reach its end.
    """
    command = bootstrap.worker_command(pipe_handle=message_fd)
    passed = {message_fd, *descriptors}
    if "-c" in command:  # A frozen program has no such option.
        first = "import gc; gc.disable(); "
        if gate is not None:
            first += "import posix, select; gate = select.poll(); "
            first += f"gate.register({gate}); gate.poll({_LONGEST_WAIT_MS}); posix.close({gate}); "
            passed.add(gate)
        command[command.index("-c") + 1] = first + command[command.index("-c") + 1]
    os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        return util.spawnv_passfds(stock.get_executable(), command, list(passed))  # type: ignore[arg-type,unused-ignore]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if "PYTHONHASHSEED" in os.environ:
            os.putenv("PYTHONHASHSEED", os.environ["PYTHONHASHSEED"])


class StartLimiter:
    """Lets only as many of a pool's interpreters come up at once as there are cores.

    The last is up no later for that, and the first can take tasks much sooner. None waits for
    long, since the one before it may itself be waiting for a disk.
    """

    def __init__(self) -> None:
        self._cores = len(process_resources.processors() or range(os.cpu_count() or 1))
        self._gates: list[io.FileIO] = []

    @contextlib.contextmanager
    def take(self) -> Iterator[tuple[int | None, int | None]]:
        """Yield the gate at which a new worker waits, and the end that it closes once it is up."""
        if self._cores > _FEW_CORES:
            yield None, None
            return
        with contextlib.ExitStack() as stack:
            gate = None
            if len(self._gates) >= self._cores:
                gate = stack.enter_context(self._gates.pop(0)).fileno()
            next_gate, turn = os.pipe()
            stack.callback(os.close, turn)
            self._gates.append(io.FileIO(next_gate))
            yield gate, turn

    def __del__(self) -> None:
        for gate in self._gates:
            gate.close()
