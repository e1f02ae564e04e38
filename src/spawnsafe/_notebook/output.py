"""Brings what workers print into a notebook's cell, where the kernel's descriptors do not lead.

All workers get the same two pipes as their descriptors 1 and 2. The kernel empties these before
it writes or flushes anything itself, so a worker's text comes before what follows from its result,
and before the cell ends.
"""

from __future__ import annotations

import _thread
import codecs
import contextlib
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat import mp
from .._inspect import graph
from .._messages import sending
from .._pickling import references
from . import ipython

# SECTION: A pipe that one thread can wait on, and any can empty without waiting.


_CAPACITY = 1 << 20  # No pipe holds more, so one read takes all.

if sys.platform == "win32":
    import _winapi
    import msvcrt
    from time import sleep

    def create() -> tuple[int, int]:
        """Return the descriptors of the read and write ends."""
        reader, writer = _winapi.CreatePipe(None, _CAPACITY)
        flags = os.O_NOINHERIT
        return msvcrt.open_osfhandle(reader, flags), msvcrt.open_osfhandle(writer, flags)

    def _size(reader: int) -> int:
        return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(reader))[-2]

    def wait(reader: int) -> None:
        """Wait for something to read. A read that waited would block every other look."""
        pause = 0.001
        while not _size(reader):
            sleep(pause)
            pause = min(2 * pause, 0.05)

    def take(reader: int) -> bytes:
        """Return what is in the pipe now."""
        size = _size(reader)
        return _winapi.ReadFile(msvcrt.get_osfhandle(reader), size)[0] if size else b""

else:
    import select

    def create() -> tuple[int, int]:
        """Return the descriptors of the read and write ends."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        return reader, writer

    def wait(reader: int) -> None:
        """Wait for something to read."""
        waiter = select.poll()
        waiter.register(reader, select.POLLIN)
        waiter.poll()

    def take(reader: int) -> bytes:
        """Return what is in the pipe now."""
        try:
            return os.read(reader, _CAPACITY)
        except BlockingIOError:
            return b""


_NAMES = {1: "stdout", 2: "stderr"}
_ENCODING = {"encoding": "utf-8", "errors": "backslashreplace"}
_MOST_PARTS = 200
_outlets: dict[int, _OutputPipe] = _state.own({})
_lock = _state.Lock()
_is_draining = _state.Value(False, _state.AFTER_FORK)


class _OutputPipe:
    """One pipe, and the thread that empties it into one of the kernel's streams."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._reader, self.writer = create()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        # ipykernel sends a `Thread`'s output to the cell that started it, and this to the current.
        _thread.start_new_thread(self._pump, ())

    def _pump(self) -> None:
        while True:
            wait(self._reader)
            _drain()

    def pass_on(self) -> None:
        text = self._decode(take(self._reader))
        if text:
            with contextlib.suppress(Exception):  # It is closed. Workers must still not block.
                self.stream.write(text.replace(os.linesep, "\n"))

    def come_first(self) -> None:
        """Have the stream drain the pipes before it acts. IPython undoes this after each cell."""
        for name in ("write", "flush"):
            stock = getattr(self.stream, name)
            if getattr(stock, "__module__", None) != __name__:
                setattr(self.stream, name, _after_draining(stock))


def _after_draining(stock: Callable[..., Any]) -> Callable[..., Any]:
    def act(*args: Any, **kwargs: Any) -> Any:
        _drain()
        return stock(*args, **kwargs)

    return act


def _drain() -> None:
    with _lock:
        if not _is_draining.value:
            try:
                _is_draining.value = True
                for outlet in _outlets.values():
                    outlet.pass_on()
            finally:
                _is_draining.value = False


def _come_first(*_: object) -> None:
    for outlet in list(_outlets.values()):
        outlet.come_first()


def worker_output_pipes() -> dict[int, int]:
    """Return, for each standard descriptor that is relayed, the one to give a worker for it."""
    shell = ipython.shell()
    if shell is None:
        return {}
    with _lock:
        for number, name in _NAMES.items():
            stream = _cell_stream(name)
            if stream is not None and number not in _outlets:
                _outlets[number] = _OutputPipe(stream)
                references.relayed_streams.add(name)
        _come_first()
        if _outlets and _come_first not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _come_first)
        return {number: outlet.writer for number, outlet in _outlets.items()}


def _cell_stream(name: str) -> Any:
    """The program may have put a wrapper of its own around it, or be capturing the cell."""
    roots = [getattr(sys, name), getattr(getattr(ipython.shell(), "kernel", None), f"_{name}", 0)]
    parts = (part for _, part in graph.breadth_first(roots, ipython.is_cell_stream, _MOST_PARTS))
    found: Any = filter(ipython.is_cell_stream, parts)
    return next((stream for stream in found if stream.name == name), None)


def adopt(number: int, end: int) -> None:
    """In a worker, make a standard descriptor and its stream lead to the relay."""
    name = _NAMES[number]
    stream = getattr(sys, f"__{name}__")
    # There is none without a console, and a console's cannot write to a pipe.
    buffer = getattr(stream, "buffer", None)
    is_usable = type(getattr(buffer, "raw", buffer)) is io.FileIO
    if is_usable and (stream.encoding, stream.errors) != tuple(_ENCODING.values()):
        with contextlib.suppress(OSError):  # It asks for its position, of which a pipe has none.
            stream.reconfigure(**_ENCODING)
    os.dup2(end, number)
    os.close(end)
    if not is_usable:
        stream = _stream_on(number)
        setattr(sys, f"__{name}__", stream)
        setattr(sys, name, stream)
    stream.reconfigure(line_buffering=True, write_through=False)
    sending.flushes_first.value = True


class ForStockSpawn:
    """Does the same in a process of stock spawn's or forkserver's, as that unpickles it."""

    def __init__(self, package: str, relayed: dict[int, int]) -> None:
        self._package = package
        self._relayed = relayed

    def __reduce__(self) -> tuple[Any, ...]:
        popen = mp.submodule(self._package, "context").get_spawning_popen()
        return _take_over, ({n: _for_child(popen, end) for n, end in self._relayed.items()},)


def _for_child(popen: Any, descriptor: int) -> object:
    if sys.platform == "win32":
        import msvcrt

        return popen.duplicate_for_child(msvcrt.get_osfhandle(descriptor))
    else:
        return popen.DupFd(popen.duplicate_for_child(descriptor))


def _take_over(passed: dict[int, Any]) -> None:
    for number, end in passed.items():
        if sys.platform == "win32":
            import msvcrt

            descriptor = msvcrt.open_osfhandle(end, 0)
        else:
            descriptor = end.detach()
        adopt(number, descriptor)


def _stream_on(number: int) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(io.FileIO(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, _ENCODING["encoding"], _ENCODING["errors"], line_buffering=True)


@_state.on(_state.AFTER_FORK)
def _after_fork() -> None:
    """ipykernel's own way for a forked child loses text, or shows it in a cell that has ended."""
    for number, outlet in _outlets.items():
        os.dup2(outlet.writer, number)
        own = _stream_on(number)
        outlet.stream.write, outlet.stream.flush = own.write, own.flush
        sending.flushes_first.value = True
    _outlets.clear()
