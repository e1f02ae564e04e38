"""Reads a payload, in a worker: maps its memory, and loads its pickles."""

from __future__ import annotations

import io
import mmap
import os
import pickle
from collections.abc import Sequence
from typing import Any

from .._compat.memory_maps import map_file
from .._compat.memory_usage import copy_on_write_sizes
from .._compat.records import NamedTuple
from .._pickling import placeholder
from .._pickling.recipes import Placement, ReceivedAttachments, private_maps


class PayloadHeader(NamedTuple):
    """The part of a payload that goes down the pipe. Handles are given by their indexes."""

    inline: bytes | None  # The body, or None if that is in a file, which is the last handle.
    table_at: int  # Offsets in the body.
    pickle_at: int
    segments: list[tuple[int, bool]]  # For each: its handle, and whether it is read-only.
    descriptors: list[int]  # The handles that a worker closes once it has loaded.


class PayloadReader:
    """Loads a payload. The worker keeps its reader, whose memo keeps every loaded object alive."""

    def __init__(self, header: PayloadHeader, handles: list[Any]) -> None:
        # Windows charges a copy-on-write view to the page file, in full. A read-only one is free.
        writable = (handles[at] for at, read_only in header.segments if not read_only)
        copy_on_write_sizes.extend(os.fstat(handle).st_size for handle in writable)
        if header.inline is None:
            body = memoryview(map_file(handles[-1], 0, mmap.ACCESS_READ))
            small = _map(handles[-1], header.table_at or 1, False)
        else:
            body = memoryview(header.inline)
            small = _map(-1, header.table_at or 1, False)
            small[: header.table_at] = body[: header.table_at]
        regions = [small, *(_map(handles[at], 0, read_only) for at, read_only in header.segments)]
        table = pickle.loads(body[header.table_at : header.pickle_at])
        placements, obstacles, self._buffers, self.header = table  # That is the snapshot's header.
        placements = list(map(Placement._make, placements))
        self._received = ReceivedAttachments(handles, regions, placements, obstacles)
        self._stream = body[header.pickle_at :]
        self._unpickler: Any = None
        self._count = 0  # Of the pickles that have been loaded.

    def load(self, memo_entries: Sequence[object] = (), cached: Sequence[object] = ()) -> Any:
        """Load the next pickle. The first call takes the counterparts of `PickleStream`'s."""
        buffers = map(self._received.block, self._buffers)
        if self._unpickler is None:
            file = io.BufferedReader(_BufferReader(self._stream), 1 << 16)
            self._unpickler = _Unpickler(file, buffers=buffers)
            self._unpickler.given = [*cached, *reversed([self._received, *memo_entries])]
        self._count += 1
        try:
            return self._unpickler.load()
        except (Exception, SystemExit) as error:
            is_resumable = type(self._unpickler) is _Unpickler and placeholder.is_loading()
            if not is_resumable or isinstance(error, MemoryError):
                raise
        from .resuming import ResumingUnpickler

        failed, buffers = self._unpickler, map(self._received.block, self._buffers)
        memo, find = failed.memo.copy(), failed.persistent_load
        self._unpickler = ResumingUnpickler(self._stream, buffers, memo, find)
        return [self._unpickler.load() for _ in range(self._count)][-1]

    def block(self, index: int) -> memoryview:
        return self._received.block(index)


def load_alone(pickled: memoryview, memo_entries: Sequence[object]) -> Any:
    """Load the one pickle of a `PickleStream` that has no attachments."""
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.given = [None, *memo_entries][::-1]
    return unpickler.load()


def unpack_float(packed: bytes) -> object:
    return memoryview(packed).cast("d")[0]


def _map(descriptor: int, size: int, read_only: bool) -> memoryview:
    """Map a file privately. A `size` of 0 maps all of it, and a `descriptor` of -1 new memory."""
    access = mmap.ACCESS_READ if read_only else mmap.ACCESS_COPY
    private_maps.append(map_file(descriptor, size, access))
    return memoryview(private_maps[-1])


class _Unpickler(pickle.Unpickler):
    given: list[object]  # The cached objects from the start, and the memo entries from the end.

    def persistent_load(self, substitute: object) -> object:
        return self.given[substitute] if type(substitute) is int else substitute


class _BufferReader(io.RawIOBase):
    """Reads from a buffer without copying the whole of it, and releases the buffer once read."""

    def __init__(self, contents: memoryview) -> None:
        self._rest = contents

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        count = min(len(target), len(self._rest))
        target[:count] = self._rest[:count]
        self._rest = self._rest[count:] or memoryview(b"")
        return count
