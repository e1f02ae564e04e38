"""Writes a payload's segments, which are anonymous files, and caches them for later snapshots.

This runs in the parent. A segment is never changed, since workers have it mapped. It is used again
if its bytes still equal the parent's memory: comparing is several times faster than writing, and a
DataLoader takes a snapshot for every epoch.
"""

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
from .._compat import anonymous_files, memory_maps, struct_access
from .._compat.records import NamedTuple

_COMPARE_CHUNK = 1 << 24
_MOST_THREADS = 4  # For comparing. More would only wait for the memory.
# An unused segment stays cached for this multiple of its writing time, and at least these seconds.
_KEEP_FACTOR, _MIN_KEEP_SECONDS = 20, 2.0
_RECENT_SNAPSHOTS = 2  # A training and a validation loader take turns.

_living: weakref.WeakSet[Segment] = _state.container(weakref.WeakSet())
# Keeps alive the last snapshots' segments, oldest snapshot first. `_living` only finds segments.
_recent: list[list[Segment]] = _state.container([], _state.AFTER_FORK)


def are_equal(ranges: Iterable[tuple[int, int, int]]) -> bool:
    """Whether, for each (address, address, size), the same bytes lie at both. This uses threads."""
    chunks = [
        (one + at, other + at, min(_COMPARE_CHUNK, size - at))
        for one, other, size in ranges
        for at in range(0, size, _COMPARE_CHUNK)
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
            for _ in range(min(_MOST_THREADS, os.cpu_count() or 1, total // _COMPARE_CHUNK) - 1):
                helper = threading.Thread(target=compare, name="spawnsafe")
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
    """Return C's `memcmp`: about 15 times as fast as comparing memoryviews, and without the GIL."""
    library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return prototype(("memcmp", library))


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
    """An open anonymous file, which took `cost` seconds to write. Closing it unmaps no worker."""

    def __init__(self, file: IO[bytes], spans: Sequence[Span] = (), cost: float = 0) -> None:
        self._file = file
        self.descriptor = file.fileno()
        self._view: mmap.mmap | None = None
        self.spans = spans
        self.keep_seconds = max(_MIN_KEEP_SECONDS, _KEEP_FACTOR * cost)
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.last_used = monotonic()

    def holds(self, spans: Sequence[Span]) -> bool:
        """Whether the file is, byte for byte, what writing these spans would give."""
        if [span[1:] for span in spans] != [span[1:] for span in self.spans]:
            return False
        try:  # The view is kept, since mapping the pages takes as long as comparing them.
            self._view = self._view or memory_maps.map_file(self.descriptor, 0, mmap.ACCESS_READ)
        except OSError:  # There is no address space or descriptor to spare.
            return False
        start = struct_access.buffer_address(self._view)
        return are_equal((address, start + at, size) for address, size, at in spans)

    def __del__(self) -> None:
        self._file.close()


def find_or_write(wanted: Sequence[Sequence[Span]], user: object) -> list[Segment | None]:
    """Return a segment for each list of spans, or None where there is no room for one.

    The segments count as in use for as long as `user` is alive.
    """
    found = [next((old for old in list(_living) if old.holds(spans)), None) for spans in wanted]
    # Drop the segments of changed buffers first, so that memory need not hold old and new.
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
    file = anonymous_files.write(list(pieces(spans)))
    if file is None:
        return None
    segment = Segment(file, spans, monotonic() - began)
    _living.add(segment)
    return segment


def _keep_only(is_wanted: Callable[[Segment], bool]) -> None:
    kept = (list(filter(is_wanted, segments)) for segments in _recent[:])
    _recent[:] = filter(None, kept)


def _expire() -> bool:
    """Drop the segments that have been unused for too long, and return whether any remain."""
    now = monotonic()

    def is_wanted(segment: Segment) -> bool:
        if segment.users:
            segment.last_used = now
        return now - segment.last_used < segment.keep_seconds

    _keep_only(is_wanted)
    return bool(_recent)
