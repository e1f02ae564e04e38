"""Sends open files in a snapshot: the worker builds new buffering layers over the same descriptor.

As under fork, the worker shares the parent's file position. But a file that is listed in
`Attachments.private_files`, say because its buffer has read ahead, is opened again for its own.
What has been read ahead from a pipe or a socket cannot be read again, and so is copied.
"""

from __future__ import annotations

import codecs
import contextlib
import gc
import io
import os
import stat
import sys
from collections.abc import Collection, Iterator
from typing import Any

from .._compat import descriptor_table, interpreter, struct_access
from . import instances
from .instances import make_empty
from .recipes import Attachments, Call, Recipe, Refusal, attempt, attempt_step, reducer

_FILE = "an open file"


def raw_file(file: Any) -> io.FileIO | None:
    """Return the unbuffered file at the bottom of a text or buffered one."""
    if isinstance(file, io.TextIOWrapper):
        file = file.buffer
    if isinstance(file, (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)):
        file = file.raw
    return file if isinstance(file, io.FileIO) and not file.closed else None


def is_regular(raw: io.FileIO | None) -> bool:
    """Whether a file is on disk, as opposed to a pipe or a terminal."""
    return raw is not None and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def _reads_at_a_position(file: Any) -> bool:
    """On Windows a pipe claims to be seekable, and a seek waits for another thread's read."""
    if file.closed or not file.readable():
        return False
    return file.seekable() if (raw := raw_file(file)) is None else is_regular(raw)


def _reads_a_stream(file: object) -> bool:
    """Whether a file that does not read at a position may have read ahead."""
    return isinstance(file, io.BufferedReader) and not file.closed


@reducer(io.FileIO)
def _reduce_raw(raw: io.FileIO, attachments: Attachments) -> Recipe:
    if raw.closed:
        return Recipe(_make_raw, (type(raw), None, raw.mode, None, True))
    number = raw.fileno()
    # Workers may take turns at one position. But if they seek, each would move the others'.
    is_racing = attachments.concurrent and "seek" in attachments.named and not raw.writable()
    is_private = (is_racing or id(raw) in attachments.private_files) and is_regular(raw)
    if sys.platform == "win32" and number > 2 and is_regular(raw):
        from . import windows_files

        windows_files.lock_appends(raw)
        if (recipe := windows_files.reduce_unopened(raw, is_private, attachments)) is not None:
            return recipe
    descriptor = number if number <= 2 else attachments.descriptor(number)  # 0 to 2 are stdio.
    private = (raw.name, raw.tell()) if is_private else None
    arguments = (type(raw), descriptor, raw.mode, private, raw.closefd and number > 2)
    return Recipe(attempt, (_FILE, _make_raw, arguments))


def _make_raw(
    cls: type, descriptor: int | None, mode: str, private: tuple[object, int] | None, owns: bool
) -> io.FileIO:
    """Make a file, closed if `descriptor` is None. `private`: the name and position to reopen."""
    raw: io.FileIO = make_empty(cls)
    if descriptor is None:
        io.FileIO.__init__(raw, os.devnull, mode.replace("x", "w"))
        raw.close()
        return raw
    if private is not None:
        _give_own_position(descriptor, mode, *private)
    elif sys.platform == "win32" and "a" in mode and descriptor > 2:
        from . import windows_files

        windows_files.restore_append_flag(descriptor)
    with contextlib.ExitStack() as stack:
        if "a" in mode and "+" in mode:  # `__init__` seeks to the end, for the parent too.
            _lead_to_null(descriptor, stack)
        io.FileIO.__init__(raw, descriptor, mode, closefd=owns)
    return raw


def _lead_to_null(number: int, stack: contextlib.ExitStack) -> None:
    """Have a descriptor lead to the null device until `stack` is closed."""
    original = os.dup(number)
    stack.callback(os.close, original)
    stack.callback(os.dup2, original, number, os.get_inheritable(number))
    with io.FileIO(os.devnull, "w") as null:
        os.dup2(null.fileno(), number)


def _give_own_position(shared: int, mode: str, name: Any, position: int) -> None:
    """Open a descriptor's file again under the same number, even if it was renamed or deleted."""
    flags = (os.O_RDWR if "+" in mode else os.O_RDONLY) | (os.O_APPEND if "a" in mode else 0)
    for open_again in (_reopen_descriptor, lambda _, flags: os.open(name, flags)):
        with contextlib.suppress(OSError, TypeError):
            reopened = open_again(shared, flags | getattr(os, "O_BINARY", 0))
            try:
                if os.path.sameopenfile(reopened, shared):
                    os.lseek(reopened, position, os.SEEK_SET)
                    os.dup2(reopened, shared, os.get_inheritable(shared))
                    return
            finally:
                os.close(reopened)
    raise OSError(f"{name!r} can no longer be opened by its name")


def _reopen_descriptor(descriptor: int, flags: int) -> int:
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        access = 0xC0000000 if flags & os.O_RDWR else 0x80000000  # GENERIC_READ, and _WRITE.
        reopen = ctypes.WinDLL("kernel32", use_last_error=True).ReOpenFile
        reopen.argtypes = (ctypes.c_ssize_t, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_ulong)
        reopen.restype = ctypes.c_ssize_t
        handle = reopen(msvcrt.get_osfhandle(descriptor), access, 7, 0)  # 7: all FILE_SHARE_ flags.
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, flags & os.O_APPEND)
    elif sys.platform == "darwin":
        import fcntl

        return os.open(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"), flags)
    else:
        return os.open(f"/proc/self/fd/{descriptor}", flags)


@reducer(io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
def _reduce_buffered(file: Any, attachments: Attachments) -> Recipe:
    steps = []
    if _reads_at_a_position(file):
        raw = raw_file(file)
        read_ahead = file.tell() < file.raw.tell()
        # Workers that shared one position would race for it, which no program can rely on. So each
        # gets its own, as under stock spawn, where each would have opened the file for itself.
        racing = attachments.concurrent and not file.writable()
        if raw is not None and (read_ahead or racing):
            attachments.private_files.add(id(raw))
        if read_ahead:
            steps.append(Call(attempt_step, _FILE, _seek, file, file.tell()))
    elif _reads_a_stream(file) and (ahead := struct_access.undelivered_bytes(file)):
        steps.append(Call(attempt_step, _FILE, _unread, file, ahead))
    return Recipe(attempt, (_FILE, _wrap, (type(file), file.raw, {})), steps)


@reducer(io.TextIOWrapper)
def _reduce_text(file: io.TextIOWrapper, attachments: Attachments) -> Recipe:
    options = {
        "encoding": file.encoding,
        "errors": file.errors,
        "newline": None if file.closed else struct_access.newline_mode(file),
        "line_buffering": file.line_buffering,
        "write_through": file.write_through,
    }
    steps = []
    buffer: Any = file.buffer
    if _reads_at_a_position(file):
        before = buffer.tell()
        position = _text_position(file)
        if isinstance(buffer, io.BytesIO) and buffer.tell() != before:
            # Text has been flushed to it just now, and it may have been pickled already.
            steps.append(Call(_write_at, buffer, before, buffer.getvalue()[before : buffer.tell()]))
        if position != buffer.tell():
            attachments.private_files.add(id(raw_file(file)))
            steps.append(Call(attempt_step, _FILE, _seek, file, position))
    elif _reads_a_stream(buffer):
        ahead = struct_access.undelivered_text(file).encode(file.encoding, "surrogateescape")
        if ahead := ahead + _held_by_decoder(file):
            steps.append(Call(attempt_step, _FILE, _unread, buffer, ahead))
    return Recipe(attempt, (_FILE, _wrap, (type(file), buffer, options)), steps)


def _held_by_decoder(file: io.TextIOWrapper) -> bytes:
    """Return the first bytes of a character, or a "\\r" that a "\\n" may yet follow."""
    for part in gc.get_referents(file):
        if isinstance(part, io.IncrementalNewlineDecoder):
            held, flags = part.getstate()
            return b"\r" * (flags & 1) + held
        if isinstance(part, codecs.IncrementalDecoder):
            return part.getstate()[0]
    return b""


def _text_position(file: io.TextIOWrapper) -> int:
    """Return the position of the next text that the program will read."""
    try:
        return file.tell()
    except OSError:  # `next(file)` turns `tell` off.
        pending = struct_access.undelivered_text(file)
    buffer: Any = file.buffer
    end = buffer.tell()
    if not pending:
        return int(end) - len(_held_by_decoder(file))
    # Find where the pending text begins, allowing for translated newlines. A character has at most
    # 4 bytes, and the decoder may hold up to 3 of the next.
    start = max(0, end - 4 * len(pending) - 8)
    buffer.seek(start)
    tail = buffer.read(end - start)
    encoding = file.encoding.lower().replace("_", "-").removesuffix("-sig")
    for newline in ("\n", "\r\n", "\r"):
        wanted = pending.replace("\n", newline).encode(encoding, file.errors or "strict")
        offset = tail.rfind(wanted)
        if offset >= 0 and len(tail) - offset - len(wanted) < 4:
            return int(start + offset)
    raise Refusal(
        "It is a text file in the middle of a for loop, and its position cannot be told.",
        "Read it with readline(), or open it in the worker.",
    )


def _wrap(cls: Any, inner: Any, options: dict[str, Any]) -> Any:
    """Put a buffered layer around `inner`, or a text layer if there are `options`."""
    if inner.closed:  # Only an open file can be wrapped, so wrap the null device and close that.
        raw: Any = io.FileIO(os.devnull, "rb+")
        raw.name = getattr(inner, "name", None)
        with _wrap(cls, io.BufferedRandom(raw) if options else raw, options) as closed:
            return closed
    file = make_empty(cls)
    base = next(base for base in cls.__mro__ if base.__module__ == "_io")
    bottom = raw_file(inner)  # The `fileno` of an `UnopenedFile` itself would open that.
    if bottom is None or not descriptor_table.is_pipe(io.FileIO.fileno(bottom)):
        base.__init__(file, inner, **options)
        return file
    method = "seekable" if options else "tell"  # The layer calls it, and it seeks in the pipe.
    vars(bottom)[method] = int
    try:
        base.__init__(file, inner, **options)
    finally:
        del vars(bottom)[method]
    return file


def _seek(file: Any, position: int) -> None:
    file.seek(position)


def _write_at(buffer: io.BytesIO, position: int, contents: bytes) -> None:
    io.BytesIO.seek(buffer, position)
    io.BytesIO.write(buffer, contents)


def _unread(file: Any, ahead: bytes) -> None:
    """Put some bytes in front of those in a reader's buffer, by having its raw file give them."""
    ahead += struct_access.undelivered_bytes(file)
    raw = file.raw
    vars(raw).update(readinto=io.BytesIO(ahead).readinto, tell=int)
    try:
        io.BufferedReader.__init__(file, raw, max(len(ahead), io.DEFAULT_BUFFER_SIZE))
        io.BufferedReader.peek(file)
    finally:
        del vars(raw)["readinto"], vars(raw)["tell"]


def flush_all() -> None:
    """Write out what is in the buffers of this process's files."""
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in interpreter.instances_of_types(gc.get_objects(), buffered):
        with contextlib.suppress(OSError, ValueError):
            file.flush()


@contextlib.contextmanager
def writes_dropped(descriptors: Collection[int]) -> Iterator[None]:
    """Have some descriptors lead to the null device during a block. Reading them fails."""
    with contextlib.ExitStack() as stack:
        for number in list(filter(descriptor_table.is_open, descriptors)):
            _lead_to_null(number, stack)
        stack.callback(flush_all)
        yield


@reducer(io.StringIO, io.BytesIO)
def _reduce_in_memory(file: Any, _attachments: Attachments) -> Recipe:
    if file.closed:
        return Recipe(_make_closed, (type(file),))
    return instances.reduce_by_hooks(file, None)


def _make_closed(cls: type) -> object:
    file = make_empty(cls)
    native: Any = io.StringIO if issubclass(cls, io.StringIO) else io.BytesIO
    native.__init__(file)
    native.close(file)
    return file
