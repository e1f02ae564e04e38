"""Lays a snapshot's blocks of memory out in the arena, which workers map instead of copying."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from . import segments
from .cargo import Placement
from .segments import Segment, Span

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
        written = segments.find_or_write(layouts, self)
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
