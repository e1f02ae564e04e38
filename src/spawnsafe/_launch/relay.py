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

from .._cpython import mp, notebook, pipes
from .._pickling import graph, sending, streams

_NAMES = {1: "stdout", 2: "stderr"}
_ENCODING = {"encoding": "utf-8", "errors": "backslashreplace"}
_MOST_PARTS = 200
_outlets: dict[int, _Outlet] = {}
_lock = _thread.RLock()
_is_draining = False


class _Outlet:
    """One pipe, and the thread that empties it into one of the kernel's streams."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._reader, self.writer = pipes.create()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        # ipykernel sends a `Thread`'s output to the cell that started it, and this to the current.
        _thread.start_new_thread(self._pump, ())

    def _pump(self) -> None:
        while True:
            pipes.wait(self._reader)
            _drain()

    def pass_on(self) -> None:
        text = self._decode(pipes.take(self._reader))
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
    global _is_draining
    with _lock:
        if not _is_draining:
            try:
                _is_draining = True
                for outlet in _outlets.values():
                    outlet.pass_on()
            finally:
                _is_draining = False


def _come_first(*_: object) -> None:
    for outlet in list(_outlets.values()):
        outlet.come_first()


def ends() -> dict[int, int]:
    """Return, for each standard descriptor that is relayed, the one to give a worker for it."""
    shell = notebook.shell()
    if shell is None:
        return {}
    with _lock:
        for number, name in _NAMES.items():
            stream = _cell_stream(name)
            if stream is not None and number not in _outlets:
                _outlets[number] = _Outlet(stream)
                streams.relayed.add(name)
        _come_first()
        if _outlets and _come_first not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _come_first)
        return {number: outlet.writer for number, outlet in _outlets.items()}


def _cell_stream(name: str) -> Any:
    """The program may have put a wrapper of its own around it, or be capturing the cell."""
    roots = [getattr(sys, name), getattr(getattr(notebook.shell(), "kernel", None), f"_{name}", 0)]
    parts = (part for _, part in graph.nearby(roots, notebook.is_cell_stream, _MOST_PARTS))
    found: Any = filter(notebook.is_cell_stream, parts)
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
    sending.flushes_first = True


class ForStockSpawn:
    """Does the same in a process of stock spawn's or forkserver's, as that unpickles it."""

    def __init__(self, package: str, relayed: dict[int, int]) -> None:
        self._package = package
        self._relayed = relayed

    def __reduce__(self) -> tuple[Any, ...]:
        popen = mp.part(self._package, "context").get_spawning_popen()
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


def _after_fork() -> None:
    """ipykernel's own way for a forked child loses text, or shows it in a cell that has ended."""
    global _lock, _is_draining
    for number, outlet in _outlets.items():
        os.dup2(outlet.writer, number)
        own = _stream_on(number)
        outlet.stream.write, outlet.stream.flush = own.write, own.flush
        sending.flushes_first = True
    _outlets.clear()
    _lock, _is_draining = _thread.RLock(), False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
