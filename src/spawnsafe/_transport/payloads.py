"""A pickle packed with its cargo, as the parent writes it."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._compat import mp, struct_access
from .._pickling.recipes import Attachments, Handle, Placement
from . import shared_memory
from .payload_reader import PayloadHeader
from .shared_memory import Segment, Span

# SECTION: Lays a snapshot's blocks of memory out in the arena, which workers map instead of copying.


_ALIGNMENT = 64
# What changes with every snapshot, such as a generator's state, is small. It goes with the pickle.
_SMALL = 1 << 16
_WORTH_A_SEGMENT = 1 << 20
_MOST_ALONE = 8  # Each segment costs a descriptor, in every worker.


class _Run:
    """Blocks that overlap, and so are stored once."""

    __slots__ = ("address", "blocks", "read_only", "size")

    def __init__(self, address: int) -> None:
        self.address = address
        self.size = 0
        self.blocks: list[int] = []
        self.read_only = True


class Arena:
    """Writes the large blocks to segments. Part 0 is the rest, which the caller is to write.

    `blocks` are given by address and size. Those in `read_only` need no writable mapping.
    """

    def __init__(self, blocks: Sequence[tuple[int, int]], read_only: Collection[int]) -> None:
        self._blocks = blocks
        self.placements: list[Placement] = [(0, 0, 0, True)] * len(blocks)
        self.segments: list[Segment] = []
        self.read_only: list[bool] = []  # For each segment.
        rest, groups = _grouped(_runs(blocks, read_only))
        self.size = sum(run.size for runs in (rest, *groups) for run in runs)
        layouts = list(map(_spans, groups))
        written = shared_memory.find_or_write(layouts, self)
        for runs, spans, segment in zip(groups, layouts, written, strict=True):
            if segment is None:
                rest += runs
                continue
            self.segments.append(segment)
            self.read_only.append(runs[0].read_only)
            self._place(runs, spans, len(self.segments))
        self.rest = _spans(rest)
        # The bytes that each worker maps copy-on-write.
        self.charged = sum(run.size for runs in groups for run in runs if not run.read_only)
        self._place(rest, self.rest, 0)

    def _place(self, runs: list[_Run], spans: list[Span], part: int) -> None:
        for run, span in zip(runs, spans, strict=True):
            for index in run.blocks:
                address, size = self._blocks[index]
                offset = span.offset + address - run.address
                self.placements[index] = (part, offset, size, len(run.blocks) == 1)


def _runs(blocks: Sequence[tuple[int, int]], read_only: Collection[int]) -> list[_Run]:
    """Join blocks by address. That keeps views views, even after `torch.from_numpy`."""
    runs: list[_Run] = []
    for index in sorted(range(len(blocks)), key=blocks.__getitem__):
        address, size = blocks[index]
        if not size:
            continue
        if not runs or address >= runs[-1].address + runs[-1].size:
            runs.append(_Run(address))
        run = runs[-1]
        run.size = max(run.size, address + size - run.address)
        run.blocks.append(index)
        run.read_only &= index in read_only
    return runs


def _grouped(runs: list[_Run]) -> tuple[list[_Run], list[list[_Run]]]:
    """Return the runs that go with the pickle, and those of each segment."""
    rest = [run for run in runs if run.size < _SMALL]
    large = sorted((run for run in runs if run.size >= _SMALL), key=lambda run: -run.size)
    groups = [[run] for run in large[:_MOST_ALONE] if run.size >= _WORTH_A_SEGMENT]
    others = large[len(groups) :]
    for read_only in (False, True):
        group = [run for run in others if run.read_only == read_only]
        if sum(run.size for run in group) >= _WORTH_A_SEGMENT:
            groups.append(group)
        else:
            rest += group
    return rest, groups


def _spans(runs: list[_Run]) -> list[Span]:
    """Put runs end to end, each aligned as it is here."""
    spans = []
    end = 0
    for run in runs:
        offset = end + (run.address - end) % _ALIGNMENT
        spans.append(Span(run.address, run.size, offset))
        end = offset + run.size
    return spans


_PROTOCOL = 5
_INLINE = 24 * 1024  # Less than a pipe holds, so that sending it never waits for the worker.
_SEED = struct.Struct("<ci3s")
_KEEP_SEED = pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class Payload:
    """What a launcher hands to a worker. Its handles are open for as long as this lives."""

    def __init__(self, attachments: Attachments, stream: PickleStream, header: object) -> None:
        arena = self._arena = Arena(attachments.blocks, attachments.read_only)
        obstacles = [leaf.obstacle for leaf in attachments.uncarried]
        table = pickle.dumps((arena.placements, obstacles, stream.buffers, header), _PROTOCOL)
        small = list(shared_memory.pieces(arena.rest))
        pieces = [*small, table, *stream.chunks]
        file = (
            shared_memory.write_anonymous_file(pieces) if sum(map(len, pieces)) > _INLINE else None
        )
        self._files = [*arena.segments, *([shared_memory.Segment(file)] if file else [])]
        self.handles = [*attachments.handles, *(Handle("fd", f.descriptor) for f in self._files)]
        self.keep_alive = attachments.keep_alive
        self.charged = arena.charged
        self.size = arena.size + sum(map(len, stream.chunks))
        table_at = sum(map(len, small))
        self.label = PayloadHeader(
            b"".join(pieces) if file is None else None,
            table_at,
            table_at + len(table),
            list(enumerate(arena.read_only, len(attachments.handles))),
            [place for place, handle in enumerate(self.handles) if handle.kind == "fd"],
        )


class PickleStream:
    """Pickles being written with one memo. Seeds are objects that the worker has in another way.

    With `deep`, they are written slowly, and without a limit to their depth.
    """

    def __init__(
        self,
        seeds: Sequence[object],
        attachments: Attachments,
        reducer: Callable[[Any], Any],
        *,
        deep: bool,
    ) -> None:
        self.chunks: list[bytes] = []
        self.buffers: list[int] = []
        self.pickled: list[Any] = []  # Every object that was met, as often as it was.
        self._attachments = attachments
        base: Any = pickle.Pickler
        if deep:
            from .._pickling.deep import DeepPickler as base
        # `append` answers None, so nothing is persistent. It is the cheapest way to see all.
        body = {"reducer_override": staticmethod(reducer), "persistent_id": self.pickled.append}
        kind = type("Pickler", (base,), body)
        self._pickler = kind(self, _PROTOCOL, buffer_callback=self._out_of_band)
        self._pickler.memo = {id(seed): (at, seed) for at, seed in enumerate([attachments, *seeds])}
        # These opcodes put the seeds in the memo, since the C unpickler's cannot be assigned.
        loads = (_SEED.pack(pickle.BININT, at, _KEEP_SEED) for at in range(len(seeds) + 1))
        self.write(pickle.PROTO + bytes([_PROTOCOL]) + b"".join(loads))

    def dump(self, root: object) -> None:
        """Add a pickle."""
        with mp.spawning(self._attachments):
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
        block = self._attachments.block(struct_access.buffer_address(raw), raw.nbytes, raw)
        self.buffers.append(len(self._attachments.blocks) - 1)
        if raw.readonly:
            self._attachments.protect(block)
