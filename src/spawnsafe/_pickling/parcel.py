"""A pickle packed with its cargo: how it is written in the parent, and read in a worker."""

from __future__ import annotations

import io
import mmap
import pickle
import struct
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from .._cpython import mp, peek
from . import arena, memory
from .cargo import Cargo, Delivery, Handle
from .tombstone import Obstacle

_PROTOCOL = 5


class Label(NamedTuple):
    """The small part of a parcel, which goes down the pipe."""

    inline: bytes | None  # The contents, where they are small or there is no room for an arena.
    table_at: int
    pickle_at: int
    descriptors: list[int]  # Indexes of the handles that a worker closes once it has loaded.


class Parcel:
    """What a launcher hands to a worker. The arena, if there is one, is the last handle."""

    def __init__(self, cargo: Cargo, stream: Stream, preface: object) -> None:
        layout = arena.lay_out(cargo.blocks)
        obstacles = [leaf.obstacle for leaf in cargo.leaves]
        table = pickle.dumps((layout.blocks, obstacles, stream.buffers, preface), _PROTOCOL)
        pieces = [*layout.pieces(), table, *stream.chunks]
        size = sum(map(len, pieces))
        self._file: IO[bytes] | None = arena.write(pieces) if size > arena.SMALL else None
        self.handles = list(cargo.handles)
        self.pins = cargo.pins
        if self._file is not None:
            self.handles.append(Handle("fd", self._file.fileno()))
        self.label = Label(
            b"".join(pieces) if self._file is None else None,
            layout.size,
            layout.size + len(table),
            [place for place, handle in enumerate(self.handles) if handle.kind == "fd"],
        )

    def __del__(self) -> None:
        if getattr(self, "_file", None) is not None:
            self.close()

    def close(self) -> None:
        """Let go of the arena, which lives on while a worker has it mapped."""
        if self._file is not None:
            self._file.close()


class Stream:
    """A pickle being written. Its seeds are objects that the worker has in some other way."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.buffers: list[int] = []
        self._pickler: Any = None

    def forget(self) -> None:
        """Release the memo, which holds one reference to each object that was pickled."""
        self._pickler.clear_memo()
        self._pickler = None

    def write(self, chunk: Any) -> None:
        self.chunks.append(bytes(chunk))

    def dump(
        self,
        root: object,
        seeds: Sequence[object],
        cargo: Cargo,
        reducer: Callable[[Any], Any],
        *,
        deep: bool,
    ) -> None:
        """Pickle `root`. With `deep`, do it slowly, and without a limit to the depth."""

        def out_of_band(buffer: pickle.PickleBuffer) -> None:
            raw = buffer.raw()
            self.buffers.append(len(cargo.blocks))
            cargo.block(peek.buffer_address(raw), raw.nbytes, raw)

        base: Any = pickle.Pickler
        if deep:
            from .._cpython.deep import DeepPickler as base
        kind = type("Pickler", (base,), {"reducer_override": staticmethod(reducer)})
        self._pickler = kind(self, _PROTOCOL, buffer_callback=out_of_band)
        self._pickler.memo = {id(seed): (at, seed) for at, seed in enumerate([cargo, *seeds])}
        self.write(_prelude(len(seeds) + 1))
        with mp.spawning(cargo):
            self._pickler.dump(root)


def _prelude(count: int) -> bytes:
    """Return the opcodes that put the seeds in the memo: the C unpickler's cannot be assigned."""
    tail = pickle.BINPERSID + pickle.MEMOIZE + pickle.POP
    loads = (pickle.BININT + struct.pack("<i", at) + tail for at in range(count))
    return pickle.PROTO + bytes([_PROTOCOL]) + b"".join(loads)


class Arrival:
    """A parcel in a worker. Keep it: what it loaded must never be finalised there."""

    def __init__(self, label: Label, handles: list[Any]) -> None:
        if label.inline is None:
            contents = arena.view(handles[-1])
        else:
            aligned = mmap.mmap(-1, len(label.inline), access=mmap.ACCESS_COPY)
            aligned[:] = label.inline
            contents = memoryview(aligned)
        memory.private_maps.append(contents.obj)  # type: ignore[arg-type]
        obstacles: list[Obstacle]
        table = contents[label.table_at : label.pickle_at]
        blocks, obstacles, self._buffers, self.preface = pickle.loads(table)
        self.delivery = Delivery(handles, contents, blocks, obstacles)
        self._pickle = contents[label.pickle_at :]
        self._unpickler: object = None

    def load(self, seeds: Sequence[object]) -> Any:
        """Return the root, given the worker's counterpart of each seed."""
        known = [self.delivery, *seeds]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> object:
                return known[place]

        buffers = [self.delivery.block(place) for place in self._buffers]
        file = io.BufferedReader(_Reader(self._pickle), 1 << 16)
        unpickler = self._unpickler = Unpickler(file, buffers=buffers)
        return unpickler.load()


class _Reader(io.RawIOBase):
    """Reads from a buffer without first copying the whole of it, as BytesIO would."""

    def __init__(self, contents: memoryview) -> None:
        self._rest = contents

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        count = min(len(target), len(self._rest))
        target[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
