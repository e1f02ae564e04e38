"""The arena: one nameless file, written once, that every worker maps copy-on-write."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from .._cpython import peek

_ALIGNMENT = 64
_CHUNK = 1 << 28
# Less than a pipe holds, so that sending it never waits for the worker.
SMALL = 24 * 1024


class Layout(NamedTuple):
    """Where blocks of the parent's memory go in the arena."""

    blocks: list[tuple[int, int, bool]]  # For each: offset, size, and whether it overlaps none.
    spans: list[list[int]]  # What to copy: address, size, offset.
    size: int

    def pieces(self) -> Iterator[bytes | memoryview]:
        """Yield the contents in order, with their padding."""
        position = 0
        for address, size, offset in self.spans:
            yield bytes(offset - position)
            yield peek.memory_at(address, size)
            position = offset + size


def lay_out(blocks: list[tuple[int, int]]) -> Layout:
    """Place blocks, given by address and size, so that those which overlap are stored once.

    That keeps views views, even where nothing links them, as with `torch.from_numpy`.
    """
    spans: list[list[int]] = []
    members: list[list[int]] = []
    placed = [(0, 0, True)] * len(blocks)
    end = 0
    for index in sorted(range(len(blocks)), key=blocks.__getitem__):
        address, size = blocks[index]
        if not size:
            continue
        if not spans or address >= spans[-1][0] + spans[-1][1]:
            spans.append([address, 0, end + (address - end) % _ALIGNMENT])
            members.append([])
        span = spans[-1]
        span[1] = max(span[1], address + size - span[0])
        members[-1].append(index)
        end = span[2] + span[1]
    for (start, _, offset), indexes in zip(spans, members, strict=True):
        for index in indexes:
            address, size = blocks[index]
            placed[index] = (offset + address - start, size, len(indexes) == 1)
    return Layout(placed, spans, end)


def write(pieces: list[bytes | memoryview]) -> IO[bytes] | None:
    """Return a new arena that holds the pieces, or None if there is no room for one."""
    for make in (_memory_file, _temporary_file):
        try:
            file = make()
        except (OSError, AttributeError):
            continue
        try:
            # Writing reports a full disk, where storing through a mapping would raise SIGBUS.
            for piece in pieces:
                for start in range(0, len(piece), _CHUNK):
                    file.write(piece[start : start + _CHUNK])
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
    return os.fdopen(os.memfd_create("spawnsafe"), "r+b")  # type: ignore[attr-defined,unused-ignore]


def _temporary_file() -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile(prefix="spawnsafe-")


def view(descriptor: int) -> memoryview:
    """Map an arena for this process's private use."""
    return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
