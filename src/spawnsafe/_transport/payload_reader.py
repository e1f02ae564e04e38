"""A parcel in a worker: its arena is mapped, and its pickle read."""

from __future__ import annotations

import io
import marshal
import mmap
import os
import pickle
from collections.abc import Sequence
from typing import Any

from .._compat.memory_usage import copy_on_write_sizes
from .._compat.records import NamedTuple
from .._pickling.recipes import ReceivedAttachments, private_maps


class PayloadHeader(NamedTuple):
    """The small part of a parcel, which goes down the pipe."""

    # Small blocks, a table and the pickle, where those are small or there is no room for a file.
    # Otherwise their file is the last handle.
    inline: bytes | None
    table_at: int
    pickle_at: int
    segments: list[tuple[int, bool]]  # For each: its handle, and whether it is only read.
    descriptors: list[int]  # The handles that a worker closes once it has loaded.


class PayloadReader:
    """Keep this: what it has loaded must never be finalised in the worker."""

    def __init__(self, label: PayloadHeader, handles: list[Any]) -> None:
        # Windows charges a copy-on-write view to the page file, in full. A read-only one is free.
        sizes = (os.fstat(handles[at]).st_size for at, read_only in label.segments if not read_only)
        copy_on_write_sizes.extend(sizes)
        if label.inline is None:
            contents = memoryview(mmap.mmap(handles[-1], 0, access=mmap.ACCESS_READ))
            small = _map(handles[-1], label.table_at or 1, False)
        else:
            contents = memoryview(label.inline)
            small = _map(-1, label.table_at or 1, False)
            small[: label.table_at] = contents[: label.table_at]
        parts = [small, *(_map(handles[at], 0, read_only) for at, read_only in label.segments)]
        table = pickle.loads(contents[label.table_at : label.pickle_at])
        placements, obstacles, self._buffers, self.header = table
        self.received = ReceivedAttachments(handles, parts, placements, obstacles)
        self._file = io.BufferedReader(_BufferReader(contents[label.pickle_at :]), 1 << 16)
        self._unpickler: pickle.Unpickler | None = None

    def load(self, seeds: Sequence[object] = ()) -> Any:
        """Return the next root. The first call gives the worker's counterpart of each seed."""
        if self._unpickler is None:
            buffers = [self.received.block(place) for place in self._buffers]
            self._unpickler = unpickler = _Unpickler(self._file, buffers=buffers)
            unpickler.seeds = [self.received, *seeds]
        return self._unpickler.load()

    def unmarshal(self, block: int) -> Any:
        """Return what was marshalled into a block."""
        return marshal.loads(self.received.block(block))


def _map(descriptor: int, size: int, read_only: bool) -> memoryview:
    access = mmap.ACCESS_READ if read_only else mmap.ACCESS_COPY
    private_maps.append(mmap.mmap(descriptor, size, access=access))
    return memoryview(private_maps[-1])


class _Unpickler(pickle.Unpickler):
    seeds: list[object]

    def persistent_load(self, place: int) -> object:
        return self.seeds[place]


class _BufferReader(io.RawIOBase):
    """Reads from a buffer without first copying the whole of it, and lets go of it at the end."""

    def __init__(self, contents: memoryview) -> None:
        self._rest = contents

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        count = min(len(target), len(self._rest))
        target[:count] = self._rest[:count]
        self._rest = self._rest[count:] or memoryview(b"")
        return count
