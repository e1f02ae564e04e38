"""Segments of the arena: nameless files, each written once, which later snapshots can use too."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic
from typing import IO

from .. import _state
from .._compat import struct_access
from .._compat.records import NamedTuple

# SECTION: Files with no name, which only a process that is handed one can open.


_WRITE_CHUNK = 1 << 28


def write_anonymous_file(contents: list[bytes | memoryview]) -> IO[bytes] | None:
    """Return a new nameless file that holds the pieces, or None if there is no room for one."""
    for make in (_memory_file, _temporary_file):
        try:
            file = make()
        except (OSError, AttributeError):
            continue
        try:
            if sys.platform == "linux":
                os.fchmod(file.fileno(), 0o600)
            # Writing reports a full disk, where storing through a mapping would raise SIGBUS.
            for piece in contents:
                for start in range(0, len(piece), _WRITE_CHUNK):
                    file.write(piece[start : start + _WRITE_CHUNK])
            file.flush()
        except BaseException as error:
            with contextlib.suppress(OSError):
                file.close()
            if not isinstance(error, OSError):
                raise
        else:
            return file
    return None


def _memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create") or sys.platform != "linux":
        return os.fdopen(os.memfd_create("spawnsafe"), "r+b")  # type: ignore[attr-defined,unused-ignore]
    # A Python built for old C libraries, as conda's is, lacks a call that the system has.
    import ctypes

    close_on_exec = 1
    descriptor = ctypes.CDLL(None).memfd_create(b"spawnsafe", close_on_exec)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    return os.fdopen(descriptor, "r+b")


def _temporary_file() -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile(prefix="spawnsafe-")


# SECTION: Compares large stretches of memory, on several cores.


_CHUNK = 1 << 24
_MOST_THREADS = 4  # More only wait for the memory.


def are_equal(stretches: Iterable[tuple[int, int, int]]) -> bool:
    """Whether, for each pair of addresses and a size, the same bytes lie at both."""
    chunks = [
        (one + at, other + at, min(_CHUNK, size - at))
        for one, other, size in stretches
        for at in range(0, size, _CHUNK)
    ]
    pending, differs = iter(chunks), _memcmp()
    equal: list[object] = []

    def compare() -> None:
        for chunk in pending:
            if differs(*chunk):
                chunks.clear()  # That ends the other threads' loops too.
            else:
                equal.append(chunk)

    count = len(chunks)
    total = sum(size for _, _, size in chunks)
    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # No thread is to be had.
            for _ in range(min(_MOST_THREADS, os.cpu_count() or 1, total // _CHUNK) - 1):
                helper = threading.Thread(target=compare)
                helper.start()
                helpers.append(helper)
        compare()
    finally:
        chunks.clear()
        for helper in helpers:
            helper.join()
    return len(equal) == count


@functools.cache
def _memcmp() -> Callable[[int, int, int], int]:
    """Return C's, which is about 15 times as fast as comparing memoryviews, and frees the GIL."""
    library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return prototype(("memcmp", library))


# A segment that no worker uses is kept for so many times as long as it took to write.
_PATIENCE, _LEAST_PATIENCE = 20, 2.0
_RECENT_SNAPSHOTS = 2  # A training and a validation loader take turns.


class Span(NamedTuple):
    """Some of this process's memory, and where it lies in a segment."""

    address: int
    size: int
    offset: int


def pieces(spans: Iterable[Span]) -> Iterator[bytes | memoryview]:
    """Yield a segment's contents in order, with their padding."""
    position = 0
    for address, size, offset in spans:
        yield bytes(offset - position)
        yield struct_access.memory_at(address, size)
        position = offset + size


class Segment:
    """One file. It lives on without this object, while a worker has it mapped."""

    def __init__(self, file: IO[bytes], spans: Sequence[Span] = (), cost: float = 0) -> None:
        self._file = file
        self.descriptor = file.fileno()
        self._view: mmap.mmap | None = None
        self.spans = spans
        self.patience = max(_LEAST_PATIENCE, _PATIENCE * cost)
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.last_used = monotonic()

    def holds(self, spans: Sequence[Span]) -> bool:
        """Whether it is, byte for byte, what writing these spans would give."""
        if [span[1:] for span in spans] != [span[1:] for span in self.spans]:
            return False
        try:  # The view is kept, since mapping the pages takes as long as comparing them.
            self._view = self._view or mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
        except OSError:  # There is no address space or descriptor to spare.
            return False
        start = struct_access.buffer_address(self._view)
        return are_equal((address, start + at, size) for address, size, at in spans)

    def __del__(self) -> None:
        self._file.close()


_living: weakref.WeakSet[Segment] = _state.own(weakref.WeakSet())
_recent: list[list[Segment]] = _state.own(
    [], _state.AFTER_FORK
)  # Those of the last few snapshots, the oldest first.


def find_or_write(wanted: Sequence[Sequence[Span]], user: object) -> list[Segment | None]:
    """Return a segment for each list of spans, or None where there is no room for one."""
    found = [next((old for old in list(_living) if old.holds(spans)), None) for spans in wanted]
    # What has changed since is given up first, so that memory need not hold both.
    changed = {spans[0].address for spans, old in zip(wanted, found, strict=True) if old is None}
    _keep_only(lambda segment: segment.spans[0].address not in changed)
    found = [old or _write_spans(spans) for spans, old in zip(wanted, found, strict=True)]
    used = list(filter(None, found))
    for segment in used:
        segment.users.add(user)
        segment.last_used = monotonic()
    if used:
        _recent[:] = [*(other for other in _recent if other != used), used][-_RECENT_SNAPSHOTS:]
        _state.repeat_periodically(_expire)
    return found


def _write_spans(spans: Sequence[Span]) -> Segment | None:
    began = monotonic()
    file = write_anonymous_file(list(pieces(spans)))
    if file is None:
        return None
    segment = Segment(file, spans, monotonic() - began)
    _living.add(segment)
    return segment


def _keep_only(is_wanted: Callable[[Segment], bool]) -> None:
    kept = (list(filter(is_wanted, segments)) for segments in _recent[:])
    _recent[:] = filter(None, kept)


def _expire() -> bool:
    now = monotonic()

    def is_wanted(segment: Segment) -> bool:
        if segment.users:
            segment.last_used = now
        return now - segment.last_used < segment.patience

    _keep_only(is_wanted)
    return bool(_recent)
