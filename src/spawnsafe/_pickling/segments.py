"""Segments of the arena: nameless files, each written once, which later snapshots can use too."""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic
from typing import IO

from .._cpython import chores, peek
from .._records import NamedTuple
from . import nameless
from .comparing import are_equal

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
        yield peek.memory_at(address, size)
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
        start = peek.buffer_address(self._view)
        return are_equal((address, start + at, size) for address, size, at in spans)

    def __del__(self) -> None:
        self._file.close()


_living: weakref.WeakSet[Segment] = weakref.WeakSet()
_recent: list[list[Segment]] = []  # Those of the last few snapshots, the oldest first.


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
        chores.repeat(_expire)
    return found


def _write_spans(spans: Sequence[Span]) -> Segment | None:
    began = monotonic()
    file = nameless.write(list(pieces(spans)))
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


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_recent.clear)  # Nothing would ever expire there.
