"""A pickle packed with its cargo, as the parent writes it."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .._cpython import mp, peek
from . import nameless, segments
from .arena import Arena
from .arrival import Label
from .cargo import Cargo, Handle

_PROTOCOL = 5
_INLINE = 24 * 1024  # Less than a pipe holds, so that sending it never waits for the worker.
_SEED = struct.Struct("<ci3s")
_KEEP_SEED = pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class Parcel:
    """What a launcher hands to a worker. Its handles are open for as long as this lives."""

    def __init__(self, cargo: Cargo, stream: Stream, preface: object) -> None:
        arena = self._arena = Arena(cargo.blocks, cargo.read_only)
        obstacles = [leaf.obstacle for leaf in cargo.leaves]
        table = pickle.dumps((arena.placements, obstacles, stream.buffers, preface), _PROTOCOL)
        small = list(segments.pieces(arena.rest))
        pieces = [*small, table, *stream.chunks]
        file = nameless.write(pieces) if sum(map(len, pieces)) > _INLINE else None
        self._files = [*arena.segments, *([segments.Segment(file)] if file else [])]
        self.handles = [*cargo.handles, *(Handle("fd", f.descriptor) for f in self._files)]
        self.pins = cargo.pins
        self.charged = arena.charged
        self.size = arena.size + sum(map(len, stream.chunks))
        table_at = sum(map(len, small))
        self.label = Label(
            b"".join(pieces) if file is None else None,
            table_at,
            table_at + len(table),
            list(enumerate(arena.read_only, len(cargo.handles))),
            [place for place, handle in enumerate(self.handles) if handle.kind == "fd"],
        )


class Stream:
    """Pickles being written with one memo. Seeds are objects that the worker has in another way.

    With `deep`, they are written slowly, and without a limit to their depth.
    """

    def __init__(
        self, seeds: Sequence[object], cargo: Cargo, reducer: Callable[[Any], Any], *, deep: bool
    ) -> None:
        self.chunks: list[bytes] = []
        self.buffers: list[int] = []
        self.pickled: list[Any] = []  # Every object that was met, as often as it was.
        self._cargo = cargo
        base: Any = pickle.Pickler
        if deep:
            from .._cpython.deep import DeepPickler as base
        # `append` answers None, so nothing is persistent. It is the cheapest way to see all.
        body = {"reducer_override": staticmethod(reducer), "persistent_id": self.pickled.append}
        kind = type("Pickler", (base,), body)
        self._pickler = kind(self, _PROTOCOL, buffer_callback=self._out_of_band)
        self._pickler.memo = {id(seed): (at, seed) for at, seed in enumerate([cargo, *seeds])}
        # These opcodes put the seeds in the memo, since the C unpickler's cannot be assigned.
        loads = (_SEED.pack(pickle.BININT, at, _KEEP_SEED) for at in range(len(seeds) + 1))
        self.write(pickle.PROTO + bytes([_PROTOCOL]) + b"".join(loads))

    def dump(self, root: object) -> None:
        """Add a pickle."""
        with mp.spawning(self._cargo):
            self._pickler.dump(root)

    def forget(self) -> None:
        """Release the memo, which holds one reference to each object that was pickled."""
        self._pickler.clear_memo()
        self._pickler = None
        self.pickled.clear()

    def write(self, chunk: Any) -> None:
        self.chunks.append(bytes(chunk))

    def _out_of_band(self, buffer: pickle.PickleBuffer) -> None:
        raw = buffer.raw()
        block = self._cargo.block(peek.buffer_address(raw), raw.nbytes, raw)
        self.buffers.append(len(self._cargo.blocks) - 1)
        if raw.readonly:
            self._cargo.protect(block)
