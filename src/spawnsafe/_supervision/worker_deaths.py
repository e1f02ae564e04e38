"""For the parent's supervision of workers: reads that cannot hang, and errors that say why.

Stock `Connection.recv` waits for ever for the rest of a message whose writer has died, since other
processes keep the pipe open. `MessageReader` asks its caller whether to give up.
"""

from __future__ import annotations

import functools
import os
import signal
import struct
import sys
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._compat import memory_usage, pools
from .._compat.polling import poller_for
from .._errors import NotCarriedError, WorkerLostError
from .._pickling.placeholder import error_summary

_STALL_MS = 50  # A message that makes no progress for this long may have lost its writer.
_POLL_SECONDS = 0.25
_READ_AHEAD = 1 << 16  # What a pipe holds on Linux.
# `Connection` sends a message's size first. For 2 GiB or more, that is -1, and the size follows.
_SIZE, _LARGE_SIZE = struct.Struct("!i"), struct.Struct("!Q")

_MEMORY = (
    "That is how the system ends a process when memory runs out. Use fewer workers or smaller"
    " tasks, unless something else sent the signal."
)
_CRASH = "That is a crash in C code. Set PYTHONFAULTHANDLER=1 to see where."
_BY_SIGNAL = {
    "SIGKILL": _MEMORY,
    "SIGBUS": "A mapped file has shrunk, or /dev/shm is full. In Docker, raise --shm-size.",
    **dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"), _CRASH),
}
_BY_STATUS = {  # Windows' NTSTATUS codes.
    0xC0000005: ("an access violation", _CRASH),
    0xC00000FD: ("a stack overflow", _CRASH),
    0xC0000409: ("an abort", _CRASH),
    0xC0000374: ("a corrupt heap", _CRASH),
    0xC0000017: ("a lack of memory", "Use fewer workers, or a larger page file."),
    0xC000012D: ("a full page file", "Use fewer workers, or a larger page file."),
    0xC000013A: ("Ctrl-C", "Nothing needs mending."),
}


class _Abandoned(Exception):
    """The rest of a message will never come."""


class MessageReader:
    """Reads whole messages from a connection, which it does not keep alive.

    `read_ahead` is quicker, but buffers messages where a poll of the connection cannot see them.
    The caller must then call `receive` until it returns None, before it polls.
    """

    def __init__(self, reader: Any, *, read_ahead: bool) -> None:
        self._reader = weakref.proxy(reader)
        self._read_size = _READ_AHEAD if read_ahead else _SIZE.size
        self._buffer = b""
        self._offset = 0
        if sys.platform != "win32":
            self._descriptor = reader.fileno()
            os.set_blocking(self._descriptor, False)

    def receive(self, gives_up: Callable[[], bool]) -> Any:
        """Return a message, or None if there is none, or if one stalls and `gives_up()` is true."""
        if sys.platform == "win32":  # A named pipe carries whole messages.
            try:
                return self._reader.recv_bytes() if self._reader.poll() else None
            except AssertionError:  # The writer was killed, and Windows has dropped the rest.
                return None
        try:
            if self._offset == len(self._buffer):
                self._buffer, self._offset = os.read(self._descriptor, self._read_size), 0
            (size,) = _SIZE.unpack(self._take(_SIZE.size, gives_up))
            if size < 0:
                (size,) = _LARGE_SIZE.unpack(self._take(_LARGE_SIZE.size, gives_up))
            return self._take(size, gives_up)
        except (BlockingIOError, _Abandoned):
            return None

    def _take(self, size: int, gives_up: Callable[[], bool]) -> bytes | bytearray:
        start = self._offset
        if start + size <= len(self._buffer):
            self._offset += size
            return self._buffer[start : self._offset]
        whole, buffered = bytearray(size), len(self._buffer) - start
        whole[:buffered] = self._buffer[start:]
        self._buffer, self._offset = b"", 0
        if sys.platform != "win32":
            _fill(self._descriptor, memoryview(whole)[buffered:], gives_up)
        return whole


if sys.platform != "win32":

    def _fill(descriptor: int, rest: memoryview, gives_up: Callable[[], bool]) -> None:
        poller, is_last_try = poller_for(descriptor), False
        while rest:
            try:
                count = os.readv(descriptor, [rest])
            except BlockingIOError:
                if is_last_try:
                    raise _Abandoned from None
                is_last_try = not poller.poll(_STALL_MS) and gives_up()
            else:
                if not count:
                    raise EOFError
                rest = rest[count:]


class NoProcess:
    """The `Popen` of a worker that could not start. With no `code`, it idles until terminated."""

    pid = None

    def __init__(self, code: int | None, sentinel: object) -> None:
        self.returncode = code
        self.sentinel = sentinel

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        if timeout is None:
            self.terminate()
        return self.returncode

    def terminate(self) -> None:
        self.returncode = self.returncode or 0

    kill = interrupt = close = terminate


class LoaderGuard:
    """Reads a DataLoader's batches, and raises if a worker from the fork server has died.

    torch learns of a death from SIGCHLD, which only a true parent gets. It would otherwise name no
    signal, and wait for ever for a batch that was half written.
    """

    def __init__(self, batches: Any) -> None:
        self.popens: weakref.WeakSet[Any] = weakref.WeakSet()
        self._reader = pools.queue_ends(batches).reader
        self._messages = MessageReader(self._reader, read_ahead=False)
        pools.take_over_reading(batches, self._poll, self._receive)

    def _raise_if_any_died(self) -> bool:
        for popen in list(self.popens):
            if code := popen.poll():
                raise WorkerLostError(death_message(popen.pid, code, ""))
        return False  # As `gives_up` for `MessageReader.receive`: keep waiting.

    def _poll(self, timeout: float = 0.0) -> bool:
        deadline = monotonic() + timeout
        while not self._reader.poll(max(0, min(_POLL_SECONDS, deadline - monotonic()))):
            if monotonic() >= deadline:
                return False
            self._raise_if_any_died()
        return True

    def _receive(self) -> Any:
        while (message := self._messages.receive(self._raise_if_any_died)) is None:
            self._poll(_POLL_SECONDS)
        return message


def _describe_exit(code: int) -> tuple[str, str]:
    """Return how a process has ended, as the rest of a sentence, and what to look into."""
    status = code & 0xFFFFFFFF
    if sys.platform == "win32" and status in _BY_STATUS:
        cause, remedy = _BY_STATUS[status]
        return f"was ended by {cause} (exit code 0x{status:X})", remedy
    if code >= 0:
        remedy = "Look for a call of sys.exit() or os._exit(), or for its own error above."
        return f"exited with code {code}", remedy
    name = next((member.name for member in signal.Signals if member == -code), "a signal")
    return (
        f"was killed by {name} (signal {-code})",
        _BY_SIGNAL.get(name, "Find what sent it: the task, a time limit or another program."),
    )


def death_message(pid: int | None, code: int, doing: str) -> str:
    """Describe a worker's death. `doing` is empty, or like " while it ran this task"."""
    how, remedy = _describe_exit(code)
    return f"Worker process {pid} {how}{doing}.\n  {remedy}"


def load_error(what: str, error: BaseException, *, in_executor: bool = False) -> Exception:
    """Return the error for a "task" or a "result" whose unpickling has raised."""
    where = "the worker" if what == "task" else "the parent"
    remedy = "Mend the __setstate__ or __reduce__ that raises, or send plain values."
    if isinstance(error, (ImportError, AttributeError)):
        remedy = f"If {where} lacks a module or a name, define it before the pool is made."
    text = (
        f"A {what} could not be loaded in {where}.\n"
        f"  Loading it raised {error_summary(error)}\n"
        f"  {memory_usage.page_file_advice(error) or remedy}"
    )
    failure = _executor_error(text) if in_executor else NotCarriedError(text)
    failure.__cause__ = error.__cause__ if what == "task" else error  # With the worker's traceback.
    return failure


def _executor_error(text: str) -> Exception:
    return _executor_error_class()(text)


@functools.cache
def _executor_error_class() -> type[Exception]:
    """Return a `NotCarriedError` that is also the `BrokenProcessPool` of a stock executor."""
    from concurrent.futures.process import BrokenProcessPool

    body = {"__module__": "spawnsafe", "__reduce__": lambda self: (_executor_error, self.args)}
    return type("NotCarriedError", (NotCarriedError, BrokenProcessPool), body)
