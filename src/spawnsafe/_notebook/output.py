"""Relays what workers print to a notebook's cell, which the kernel's descriptors do not reach.

The kernel calls `worker_output_pipes` at each start, and a worker calls `redirect_to_pipe`, so all
workers have the same two pipes as their descriptors 1 and 2. The kernel empties these before it
writes or flushes anything itself. So a worker's text appears before anything that the cell prints
about its result, and before the cell ends.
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
from .._compat.polling import poller_for
from .._inspect import graph
from .._messages import sending
from .._pickling import references
from . import ipython

_STREAM_NAMES = {1: "stdout", 2: "stderr"}
_ENCODING, _ERRORS = "utf-8", "backslashreplace"
_CAPACITY = 1 << 20  # No pipe holds more, so one read takes all.
_MAX_OBJECTS_SEARCHED = 200  # In wrappers around `sys.stdout`, for the kernel's own stream.
# By the standard descriptor, 1 or 2, that each pipe serves.
_pipes: dict[int, _OutputPipe] = _state.container({})
_lock = _state.Lock()
_is_draining = _state.Value(False, _state.AFTER_FORK)  # Stops `_drain` calling itself by a write.

# A pipe that one thread can wait on, and that any thread can empty without waiting.
if sys.platform == "win32":
    import _winapi
    import msvcrt
    from time import sleep

    def _create_pipe() -> tuple[int, int]:
        reader, writer = _winapi.CreatePipe(None, _CAPACITY)
        flags = os.O_NOINHERIT
        return msvcrt.open_osfhandle(reader, flags), msvcrt.open_osfhandle(writer, flags)

    def _bytes_available(reader: int) -> int:
        return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(reader))[-2]

    def _wait_for_data(reader: int) -> None:
        """Poll, since a blocking read would also block other threads' `PeekNamedPipe`."""
        pause = 0.001
        while not _bytes_available(reader):
            sleep(pause)
            pause = min(2 * pause, 0.05)

    def _read_available(reader: int) -> bytes:
        size = _bytes_available(reader)
        return _winapi.ReadFile(msvcrt.get_osfhandle(reader), size)[0] if size else b""

else:

    def _create_pipe() -> tuple[int, int]:
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        return reader, writer

    def _wait_for_data(reader: int) -> None:
        poller_for(reader).poll()

    def _read_available(reader: int) -> bytes:
        try:
            return os.read(reader, _CAPACITY)
        except BlockingIOError:
            return b""


class _OutputPipe:
    """One pipe, and the thread that empties it into one of the kernel's streams."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._reader, self.writer = _create_pipe()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        # Not a `Thread`, whose output ipykernel would send to the cell that started it.
        _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        while True:
            _wait_for_data(self._reader)
            _drain()

    def forward(self) -> None:
        text = self._decode(_read_available(self._reader))
        if text:
            with contextlib.suppress(Exception):  # A closed stream must not block the workers.
                self.stream.write(text.replace(os.linesep, "\n"))


def _wrap_streams(*_event: object) -> None:
    """Have the kernel's streams drain the pipes first. IPython undoes this after each cell."""
    for pipe in list(_pipes.values()):
        for name in ("write", "flush"):
            method = getattr(pipe.stream, name)
            if getattr(method, "__module__", None) != __name__:
                setattr(pipe.stream, name, _after_draining(method))


def _after_draining(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _drain()
        return method(*args, **kwargs)

    vars(wrapper)["method"] = method
    return wrapper


def wrapped_method(function: Any) -> object:
    """Return the stream's method behind a wrapper from `_after_draining`, or else None."""
    return vars(function).get("method") if function.__globals__ is globals() else None


def _drain() -> None:
    with _lock:
        if not _is_draining.value:
            try:
                _is_draining.value = True
                for pipe in _pipes.values():
                    pipe.forward()
            finally:
                _is_draining.value = False


def worker_output_pipes() -> dict[int, int]:
    """Start the relay if this is a kernel. Return each pipe's write end, by standard descriptor."""
    shell = ipython.shell()
    if shell is None:
        return {}
    with _lock:
        for number, name in _STREAM_NAMES.items():
            stream = _cell_stream(name)
            if stream is not None and number not in _pipes:
                _pipes[number] = _OutputPipe(stream)
                references.relayed_streams.add(name)
        _wrap_streams()
        if _pipes and _wrap_streams not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _wrap_streams)
        return {number: pipe.writer for number, pipe in _pipes.items()}


def _cell_stream(name: str) -> Any:
    """Find the kernel's stream, even inside the program's wrapper or under `%%capture`."""
    roots = [getattr(sys, name), getattr(getattr(ipython.shell(), "kernel", None), f"_{name}", 0)]
    walk = graph.breadth_first(roots, ipython.is_cell_stream, _MAX_OBJECTS_SEARCHED)
    streams: Any = (part for _, part in walk if ipython.is_cell_stream(part))
    return next((stream for stream in streams if stream.name == name), None)


def redirect_to_pipe(number: int, write_end: int) -> None:
    """In a worker, make a standard descriptor and its stream lead to the kernel's pipe."""
    name = _STREAM_NAMES[number]
    stream = getattr(sys, f"__{name}__")
    # On Windows the stream is None without a console, and a console's cannot write to a pipe.
    buffer = getattr(stream, "buffer", None)
    is_usable = type(getattr(buffer, "raw", buffer)) is io.FileIO
    if is_usable and (stream.encoding, stream.errors) != (_ENCODING, _ERRORS):
        with contextlib.suppress(OSError):  # `reconfigure` may call `tell` on a pipe.
            stream.reconfigure(encoding=_ENCODING, errors=_ERRORS)
    os.dup2(write_end, number)
    os.close(write_end)
    if not is_usable:
        stream = _stream_on(number)
        setattr(sys, f"__{name}__", stream)
        setattr(sys, name, stream)
    stream.reconfigure(line_buffering=True, write_through=False)
    sending.flushes_first.value = True


class StockSpawnRedirection:
    """Calls `redirect_to_pipe` as it is unpickled, in a child of stock spawn or forkserver."""

    def __init__(self, package: str, relayed: dict[int, int]) -> None:
        self._package = package
        self._relayed = relayed

    def __reduce__(self) -> tuple[Any, ...]:
        popen = mp.submodule(self._package, "context").get_spawning_popen()
        return _adopt_all, ({n: _pass_to_child(popen, fd) for n, fd in self._relayed.items()},)


def _pass_to_child(popen: Any, descriptor: int) -> object:
    if sys.platform == "win32":
        return popen.duplicate_for_child(msvcrt.get_osfhandle(descriptor))
    else:
        return popen.DupFd(popen.duplicate_for_child(descriptor))


def _adopt_all(passed: dict[int, Any]) -> None:
    for number, write_end in passed.items():
        if sys.platform == "win32":
            descriptor = msvcrt.open_osfhandle(write_end, 0)
        else:
            descriptor = write_end.detach()
        redirect_to_pipe(number, descriptor)


def _stream_on(number: int) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(io.FileIO(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, _ENCODING, _ERRORS, line_buffering=True)


@_state.on(_state.AFTER_FORK)
def _after_fork() -> None:
    """Give a forked child the pipes too: ipykernel's relay loses text, or shows it too late."""
    for number, pipe in _pipes.items():
        os.dup2(pipe.writer, number)
        direct = _stream_on(number)
        pipe.stream.write, pipe.stream.flush = direct.write, direct.flush
        sending.flushes_first.value = True
    _pipes.clear()
