"""POSIX tools for the parent, fork server and reusable workers: exec, sockets and exit codes."""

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
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing import spawn as stock
from multiprocessing import util
from typing import Any

from .. import _state
from .._compat import descriptor_table
from .._supervision import parent_watch
from . import bootstrap, posix_numbering, process_resources
from .start_messages import StartMessage

_HEADER = struct.Struct("QQ")  # The size of a pickle, and how many descriptors follow it.
_EXIT_CODE = struct.Struct("q")
_NO_JOB = -1  # The `exit_fd` of a worker before its first job, or between jobs.
_AT_A_TIME = 200  # Linux passes at most 253 descriptors in one message.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # The program may have restored SIGPIPE.
_LONGEST_WAIT_MS = 400  # `StartLimiter`'s longest delay: an earlier worker may be stuck on a disk.
_FEW_CORES = 8  # Limit starts only up to here: pools seldom outnumber more cores than this.
_closed_after_fork: weakref.WeakSet[Channel] = _state.container(weakref.WeakSet())


class Channel:
    """One end of a socket pair that carries pickles and descriptors."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)
        end.set_inheritable(False)
        self._end = end
        self._identity = descriptor_table.identity_of(end.fileno())
        self.fileno = end.fileno
        self.detach = end.detach

    def _forget_if_closed(self) -> None:
        """After the program's `os.closerange`, the number may be that of one of its files."""
        if descriptor_table.identity_of(self.fileno()) != self._identity:
            self.detach()

    def close(self) -> None:
        self._forget_if_closed()
        self._end.close()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        self._forget_if_closed()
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

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            more = self._end.recv(size - len(data))
            if not more:
                raise EOFError
            data += more
        return data

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # Modules' globals may be gone, and the exit closes it.
            self.detach()
        else:
            self.close()


def new_channel() -> tuple[Channel, socket.socket]:
    """Return the parent's `Channel` to a new process, and the end that is to be passed to that."""
    ours, theirs = socket.socketpair()
    channel = Channel(ours)
    _closed_after_fork.add(channel)  # A forked child's copy would keep `theirs` from seeing EOF.
    return channel, theirs


def parent_channels() -> list[int]:
    """Return the descriptors of the channels that no other process may hold."""
    return [channel.fileno() for channel in list(_closed_after_fork)]


@_state.on(_state.AFTER_FORK)
def _close_channels() -> None:
    for channel in list(_closed_after_fork):
        channel.close()


def report_exit(exit_fd: int, code: int) -> None:
    """Tell the parent the exit code of a worker that it cannot wait for, and close the pipe."""
    with contextlib.suppress(BrokenPipeError):
        os.write(exit_fd, _EXIT_CODE.pack(code))
    os.close(exit_fd)


def read_exit(sentinel: int) -> int | None:
    """Return the code that was reported, or None if the pipe was closed without one."""
    written = os.read(sentinel, _EXIT_CODE.size)
    return int(_EXIT_CODE.unpack(written)[0]) if written else None


class JobChannel:
    """Implements `reusable_worker.JobChannel`. Each job brings new message and exit pipes."""

    def __init__(self, channel_fd: int, exit_fd: int = _NO_JOB) -> None:
        self._channel = Channel(socket.socket(fileno=channel_fd))
        self._exit_fd = exit_fd
        self._numbered: dict[int, descriptor_table.FileIdentity | None] = {}
        self._watched_fd: int | None = None

    @classmethod
    def ahead(cls, channel_fd: int, watched_fd: int) -> JobChannel:
        """Return that of a worker with no job yet, which until then ends with `watched_fd`."""
        self = cls(channel_fd)
        self._watched_fd = watched_fd
        parent_watch.kill_on_close(watched_fd)
        return self

    def begin_job(self, message: StartMessage, handles: list[Any], parent_sentinel: int) -> int:
        numbering = posix_numbering.with_spare_numbers(message.numbering)
        ours = (self._channel.detach(), self._exit_fd, parent_sentinel)
        of_libraries = descriptor_table.open_files().keys() - {*ours, *handles}
        moved = posix_numbering.renumber(numbering, handles, *ours)
        channel_fd, self._exit_fd, parent_sentinel = moved
        self._channel = Channel(socket.socket(fileno=channel_fd))
        numbers = {*numbering.passed, *numbering.reserved} - of_libraries
        self._numbered = {number: descriptor_table.identity_of(number) for number in numbers}
        return parent_sentinel

    def end_job(self) -> None:
        while self._numbered:
            number, file = self._numbered.popitem()
            # An object may have closed the descriptor, and a library may have reused its number.
            if file is not None and descriptor_table.identity_of(number) == file:
                os.close(number)

    def report_end(self) -> None:
        if self._exit_fd != _NO_JOB:
            report_exit(self._exit_fd, 0)
            self._exit_fd = _NO_JOB

    def next_start_message(self, parent_sentinel: int) -> tuple[StartMessage, list[Any], int]:
        process_resources.release_streams(range(3))
        os.close(parent_sentinel)
        if self._watched_fd is not None:
            os.close(self._watched_fd)
            self._watched_fd = None
        self.report_end()
        (blocked, umask, numbering), received = self._channel.receive()
        if not posix_numbering.has_room_for(numbering, [self._channel.fileno(), *received]):
            raise EOFError  # The parent sees this process exit, and starts another.
        message_fd, self._exit_fd, *handles = received
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.umask(umask)
        self._channel.send(None)  # The parent may close its copies of the descriptors.
        with open(message_fd, "rb", closefd=False) as pipe:
            return pickle.load(pipe), handles, message_fd

    def close(self) -> int | None:
        self._channel.close()
        return self._exit_fd


def spawn_reading(
    message: bytes, descriptors: Iterable[int], blocked: Iterable[int], seed: str | None = None
) -> int:
    """As `spawn_interpreter`, with the message in a file: a full pipe would make us wait."""
    from .._compat import anonymous_files

    file = anonymous_files.write([message])
    if file is None:
        message_fd, to_interpreter = os.pipe()
        with open(to_interpreter, "wb") as pipe:
            try:
                pid = spawn_interpreter(message_fd, descriptors, blocked, seed=seed)
            finally:
                os.close(message_fd)
            pipe.write(message)
        return pid
    with file:
        file.seek(0)
        return spawn_interpreter(file.fileno(), descriptors, blocked, seed=seed)


def spawn_interpreter(
    message_fd: int,
    descriptors: Iterable[int],
    blocked: Iterable[int],
    wait_fd: int | None = None,
    seed: str | None = None,
) -> int:
    """Start an interpreter that runs stock `spawn_main`, and return its pid.

    The interpreter begins with the signals in `blocked` blocked, and has our hash seed unless given
    another. It first waits for the pipe `wait_fd` to close, for at most `_LONGEST_WAIT_MS`.
    """
    command = bootstrap.worker_command(pipe_handle=message_fd)
    passed = {message_fd, *descriptors}
    if "-c" in command:  # A frozen program has no such option.
        prelude = "import gc; gc.disable(); "
        if wait_fd is not None:
            prelude += f"import posix, select; poller = select.poll(); poller.register({wait_fd}); "
            prelude += f"poller.poll({_LONGEST_WAIT_MS}); posix.close({wait_fd}); "
            passed.add(wait_fd)
        command[command.index("-c") + 1] = prelude + command[command.index("-c") + 1]
    os.putenv("PYTHONHASHSEED", seed or bootstrap.hash_seed.value)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        return util.spawnv_passfds(stock.get_executable(), command, list(passed))  # type: ignore[arg-type,unused-ignore]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.putenv("PYTHONHASHSEED", os.environ.get("PYTHONHASHSEED", bootstrap.hash_seed.value))


class StartLimiter:
    """Lets only as many of a pool's interpreters come up at once as there are cores.

    The last worker is ready no later, and the first can take tasks much sooner. With two cores,
    worker 3 waits for a pipe that worker 1 closes once it has loaded, and worker 4 for worker 2's.
    """

    def __init__(self) -> None:
        self._cores = process_resources.count_cores()
        self._readers: list[io.FileIO] = []

    @contextlib.contextmanager
    def next_pipes(self) -> Iterator[tuple[int | None, int | None]]:
        """Yield the descriptor that a new worker waits for, and the one that it closes when up."""
        if self._cores > _FEW_CORES:
            yield None, None
            return
        with contextlib.ExitStack() as stack:
            wait_fd = None
            if len(self._readers) >= self._cores:
                wait_fd = stack.enter_context(self._readers.pop(0)).fileno()
            reader, ready_fd = os.pipe()
            stack.callback(os.close, ready_fd)
            self._readers.append(io.FileIO(reader))
            yield wait_fd, ready_fd

    def __del__(self) -> None:
        for reader in self._readers:
            reader.close()
