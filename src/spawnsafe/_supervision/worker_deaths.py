"""The errors for a worker that has died, and for a message that could not be loaded."""

from __future__ import annotations

import functools
import os
import select
import signal
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing import connection
from time import monotonic
from typing import Any

from .._compat import memory_usage, pools
from .._errors import NotCarriedError, WorkerLostError
from .._pickling.placeholder import error_summary

# SECTION: Reads workers' messages in the parent, and does not wait for ever for the rest of one.


_PATIENCE_MS = 50
_AHEAD = 1 << 16
# A message's size comes first. For one of 2 GiB or more, that is -1, and the size follows.
_SIZE, _LARGE_SIZE = struct.Struct("!i"), struct.Struct("!Q")


class _Abandoned(Exception):
    """The rest of a message will never come."""


class MessageReader:
    """Reads from a connection that somebody else keeps open.

    To `read_ahead` is quicker, but the caller must not wait for the connection until it gets None.
    """

    def __init__(self, reader: Any, *, read_ahead: bool) -> None:
        self._reader = weakref.proxy(reader)
        self._least = _AHEAD if read_ahead else _SIZE.size
        self._buffer = b""
        self._at = 0
        if sys.platform != "win32":
            self._descriptor = reader.fileno()
            os.set_blocking(self._descriptor, False)

    def receive(self, gives_up: Callable[[], bool]) -> Any:
        """Return a message, or None. `gives_up()` says if a stalled one has lost its writer."""
        if sys.platform == "win32":  # Its pipes carry whole messages.
            try:
                return self._reader.recv_bytes() if self._reader.poll() else None
            except AssertionError:  # The writer was killed, and Windows has dropped the rest.
                return None
        try:
            if self._at == len(self._buffer):
                self._buffer, self._at = os.read(self._descriptor, self._least), 0
            (size,) = _SIZE.unpack(self._take(_SIZE.size, gives_up))
            if size < 0:
                (size,) = _LARGE_SIZE.unpack(self._take(_LARGE_SIZE.size, gives_up))
            return self._take(size, gives_up)
        except (BlockingIOError, _Abandoned):
            return None

    def _take(self, size: int, gives_up: Callable[[], bool]) -> bytes | bytearray:
        start = self._at
        if start + size <= len(self._buffer):
            self._at += size
            return self._buffer[start : self._at]
        whole, known = bytearray(size), len(self._buffer) - start
        whole[:known] = self._buffer[start:]
        self._buffer, self._at = b"", 0
        if sys.platform != "win32":
            _fill(self._descriptor, memoryview(whole)[known:], gives_up)
        return whole


if sys.platform != "win32":

    def _fill(descriptor: int, rest: memoryview, gives_up: Callable[[], bool]) -> None:
        waiter, is_last_try = select.poll(), False
        waiter.register(descriptor, select.POLLIN)
        while rest:
            try:
                count = os.readv(descriptor, [rest])
            except BlockingIOError:
                if is_last_try:
                    raise _Abandoned from None
                is_last_try = not waiter.poll(_PATIENCE_MS) and gives_up()
            else:
                if not count:
                    raise EOFError
                rest = rest[count:]


class Wakeup:
    """Wakes the one thread that waits for a connection."""

    def __init__(self, watched: Any) -> None:
        self._reader, self._writer = connection.Pipe(duplex=False)
        self._watched = watched
        self._lock = threading.RLock()
        self._has_rung = False
        if sys.platform != "win32":
            self._waiter = select.poll()
            for each in (watched, self._reader):
                self._waiter.register(each.fileno(), select.POLLIN)

    def ring(self) -> None:
        with self._lock:
            if not self._has_rung:
                self._has_rung = True
                self._writer.send_bytes(b"!")

    def wait(self, seconds: float, others: list[Any]) -> bool:
        """Wait for the connection, the bell or others; say whether the first two were ready."""
        if sys.platform == "win32" or others:
            ready = connection.wait([self._watched, self._reader, *others], seconds)
            is_ready = self._watched in ready or self._reader in ready
        else:
            is_ready = bool(self._waiter.poll(seconds * 1000))
        if self._has_rung:
            with self._lock:
                self._reader.recv_bytes()
                self._has_rung = False
        return is_ready


# SECTION: What stands in a pool for a worker that has no process.


class NoProcess:
    """A `Popen` that has ended with `code`, or for None one that idles until the pool ends."""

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


# SECTION: Tells a DataLoader of the death of a worker that the template has forked.
#
# torch learns of it from SIGCHLD, which only a true parent gets. It would otherwise name no signal,
# and wait for ever for a batch that was half written.


_TICK = 0.25


class LoaderGuard:
    """Reads one loader's queue of batches."""

    def __init__(self, batches: Any) -> None:
        self.workers: weakref.WeakSet[Any] = weakref.WeakSet()  # Their `Popen`s.
        self._reader = pools.ends_of(batches).reader
        self._inlet = MessageReader(self._reader, read_ahead=False)
        pools.take_over_reading(batches, self._poll, self._receive)

    def _raise_for_the_dead(self) -> bool:
        for popen in list(self.workers):
            if code := popen.poll():
                raise WorkerLostError(death(popen.pid, code, ""))
        return False

    def _poll(self, timeout: float = 0.0) -> bool:
        deadline = monotonic() + timeout
        while not self._reader.poll(max(0, min(_TICK, deadline - monotonic()))):
            if monotonic() >= deadline:
                return False
            self._raise_for_the_dead()
        return True

    def _receive(self) -> Any:
        while (message := self._inlet.receive(self._raise_for_the_dead)) is None:
            self._poll(_TICK)
        return message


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
_BY_STATUS = {  # Windows' codes.
    0xC0000005: ("an access violation", _CRASH),
    0xC00000FD: ("a stack overflow", _CRASH),
    0xC0000409: ("an abort", _CRASH),
    0xC0000374: ("a corrupt heap", _CRASH),
    0xC0000017: ("a lack of memory", "Use fewer workers, or a larger page file."),
    0xC000012D: ("a full page file", "Use fewer workers, or a larger page file."),
    0xC000013A: ("Ctrl-C", "Nothing needs mending."),
}


def _describe_exit(code: int) -> tuple[str, str]:
    """Return how a process has ended, as the rest of a sentence, and what to look into."""
    status = code & 0xFFFFFFFF
    if sys.platform == "win32" and status in _BY_STATUS:
        cause, remedy = _BY_STATUS[status]
        return f"was ended by {cause} (exit code 0x{status:X})", remedy
    if code >= 0:
        remedy = "Look for a call of sys.exit() or os._exit(), or for its own error above."
        return f"exited with code {code}", remedy
    name = next((each.name for each in signal.Signals if each == -code), "a signal")
    return (
        f"was killed by {name} (signal {-code})",
        _BY_SIGNAL.get(name, "Find what sent it: the task, a time limit or another program."),
    )


def death(pid: int | None, code: int, doing: str) -> str:
    """Return the message for a worker that has died."""
    how, remedy = _describe_exit(code)
    return f"Worker process {pid} {how}{doing}.\n  {remedy}"


def not_loaded(what: str, error: BaseException, *, in_executor: bool = False) -> Exception:
    """Return the error for a "task" or a "result" whose unpickling has raised."""
    where = "the worker" if what == "task" else "the parent"
    remedy = "Mend the __setstate__ or __reduce__ that raises, or send plain values."
    if isinstance(error, (ImportError, AttributeError)):
        remedy = f"If {where} lacks a module or a name, define it before the pool is made."
    text = (
        f"A {what} could not be loaded in {where}.\n"
        f"  Loading it raised {error_summary(error)}\n  {memory_usage.page_file_advice(error) or remedy}"
    )
    made = _for_executor(text) if in_executor else NotCarriedError(text)
    made.__cause__ = error.__cause__ if what == "task" else error  # With the worker's traceback.
    return made


def _for_executor(text: str) -> Exception:
    error: Exception = _executors_class()(text)
    return error


@functools.cache
def _executors_class() -> Any:
    """A stock executor breaks on such a message, so programs catch `BrokenProcessPool` for it."""
    from concurrent.futures.process import BrokenProcessPool

    body = {"__module__": "spawnsafe", "__reduce__": lambda self: (_for_executor, self.args)}
    return type("NotCarriedError", (NotCarriedError, BrokenProcessPool), body)
