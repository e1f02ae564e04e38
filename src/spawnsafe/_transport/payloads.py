"""Writes a snapshot's payload, in the parent: its pickles, and its blocks (see `__init__.py`)."""

from __future__ import annotations

import operator
import pickle
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .._compat import anonymous_files, mp, struct_access
from .._libraries import baseline
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.recipes import Attachments, Block, Call, Handle, Placement
from . import columns, shared_memory
from .payload_reader import PayloadHeader, unpack_float
from .shared_memory import Segment, Span

_ALIGNMENT = 64  # A block's address modulo this is the same in a worker, as SIMD code may need.
# A block under this size goes in the body. What changes with every snapshot, such as a random
# generator's state, tends to be small, and would stop a segment from being used again.
_SMALL = 1 << 16
_WORTH_A_SEGMENT = 1 << 20
_MOST_OWN_SEGMENTS = 8  # Each segment costs a descriptor, in every worker.
_MOST_INLINE = 24 * 1024  # Less than a pipe holds, so that sending it never waits for the worker.
_PROTOCOL = 5
# The opcodes that memoize `persistent_load(index)`, since an unpickler's memo cannot be preset.
_MEMO_ENTRY = struct.Struct("<ci3s")
_LOAD_AND_MEMOIZE = pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class _Run:
    """Blocks that overlap, and so are stored once."""

    def __init__(self, address: int) -> None:
        self.address, self.size = address, 0
        self.blocks: list[int] = []  # Their indexes.
        self.read_only = True


class _BlockLayout:
    """Places all blocks, and writes the large ones to segments. The caller writes `small`."""

    def __init__(self, blocks: Sequence[Block], read_only: Collection[int]) -> None:
        self._blocks = blocks
        self.placements = [Placement(0, 0, 0, True)] * len(blocks)  # Empty blocks keep this.
        self.segments: list[Segment] = []
        self.read_only: list[bool] = []  # For each segment.
        small, groups = _grouped(_runs(blocks, read_only))
        self.size = sum(run.size for runs in (small, *groups) for run in runs)
        layouts = list(map(_spans, groups))
        written = shared_memory.find_or_write(layouts, self)
        for runs, spans, segment in zip(groups, layouts, written, strict=True):
            if segment is None:  # There was no room for its file.
                small += runs
                continue
            self.segments.append(segment)
            self.read_only.append(runs[0].read_only)
            self._place(runs, spans, len(self.segments))
        self.small = _spans(small)
        # The bytes that each worker maps copy-on-write, which Windows charges to the page file.
        self.charged = sum(run.size for runs in groups for run in runs if not run.read_only)
        self._place(small, self.small, 0)

    def _place(self, runs: list[_Run], spans: list[Span], region: int) -> None:
        for run, span in zip(runs, spans, strict=True):
            for index in run.blocks:
                address, size = self._blocks[index]
                offset = span.offset + address - run.address
                self.placements[index] = Placement(region, offset, size, len(run.blocks) == 1)


def _runs(blocks: Sequence[Block], read_only: Collection[int]) -> list[_Run]:
    """Join blocks that overlap, so that two views of one buffer still alias in the worker."""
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
    """Return the runs for the body, and the runs for each segment. The largest runs lie alone."""
    small = [run for run in runs if run.size < _SMALL]
    large = sorted((run for run in runs if run.size >= _SMALL), key=lambda run: -run.size)
    groups = [[run] for run in large[:_MOST_OWN_SEGMENTS] if run.size >= _WORTH_A_SEGMENT]
    others = large[len(groups) :]
    for read_only in (False, True):
        group = [run for run in others if run.read_only == read_only]
        if sum(run.size for run in group) >= _WORTH_A_SEGMENT:
            groups.append(group)
        else:
            small += group
    return small, groups


def _spans(runs: list[_Run]) -> list[Span]:
    """Put runs end to end, each aligned as it is in this process."""
    spans, end = [], 0
    for run in runs:
        offset = end + (run.address - end) % _ALIGNMENT
        spans.append(Span(run.address, run.size, offset))
        end = offset + run.size
    return spans


class Payload:
    """What a launcher hands to a worker. Its handles are open for as long as this lives."""

    def __init__(self, attachments: Attachments, stream: PickleStream, header: object) -> None:
        # Keep the layout: its segments count as in use, and stay cached, while it is alive.
        blocks = self._layout = _BlockLayout(attachments.blocks, attachments.read_only)
        obstacles = [uncarried.obstacle for uncarried in attachments.uncarried]
        placements = list(map(tuple, blocks.placements))  # Plain tuples pickle much faster.
        table = pickle.dumps((placements, obstacles, stream.buffers, header), _PROTOCOL)
        small = list(shared_memory.pieces(blocks.small))
        pieces = [*small, table, *stream.chunks]
        is_large = sum(map(len, pieces)) > _MOST_INLINE
        file = anonymous_files.write(pieces) if is_large else None
        self._files = [*blocks.segments, *([Segment(file)] if file else [])]
        self.handles = [*attachments.handles, *(Handle("fd", f.descriptor) for f in self._files)]
        self.keep_alive = attachments.keep_alive
        self.charged = blocks.charged
        self.size = blocks.size + sum(map(len, stream.chunks))
        table_at = sum(map(len, small))
        self.label = PayloadHeader(
            b"".join(pieces) if file is None else None,
            table_at,
            table_at + len(table),
            list(enumerate(blocks.read_only, len(attachments.handles))),
            [index for index, handle in enumerate(self.handles) if handle.kind == "fd"],
        )


class PickleStream:
    """A series of pickles that share one memo, so that one object stays one across them all.

    `memo_entries` are never pickled: the worker gives `PayloadReader.load` its own, in the same
    order. With `deep`, the pickles are written slowly, and without a limit to their depth.

    Unless it is `deep`, two further kinds of object are not pickled either. `cached` maps the ids
    of objects that the worker has to their indexes in its list of those. `encoder` takes over the
    long collections that it can send by columns.
    """

    def __init__(
        self,
        memo_entries: Sequence[object],
        reducer: SnapshotReducer,
        *,
        deep: bool,
        cached: Mapping[int, int] | None = None,
        encoder: columns.Encoder | None = None,
    ) -> None:
        self.chunks: list[bytes] = []
        self.buffers: list[int] = []  # For each of pickle's out-of-band buffers, its block.
        self.pickled: list[Any] = []  # Every object that was met, as often as it was.
        self._attachments = reducer.attachments
        base: Any = pickle.Pickler
        if deep:
            from .._pickling.deep import DeepPickler as base
        entries = [reducer.attachments, *memo_entries]
        known = {} if deep else cached or {}
        # `persistent_id` is the cheapest way to see every object. None means "pickle it as usual".
        hook = _Substitutes(self.pickled, entries, known, reducer.classifier, encoder).hook()
        body = {"reducer_override": staticmethod(reducer), "persistent_id": staticmethod(hook)}
        pickler_class = type("Pickler", (base,), body)
        self._pickler = pickler_class(self, _PROTOCOL, buffer_callback=self._out_of_band)
        self._pickler.memo = {id(obj): (index, obj) for index, obj in enumerate(entries)}
        # A negative persistent id is a memo entry's, which leaves the others to `cached`.
        loads = (
            _MEMO_ENTRY.pack(pickle.BININT, ~i, _LOAD_AND_MEMOIZE) for i in range(len(entries))
        )
        self.write(pickle.PROTO + bytes([_PROTOCOL]) + b"".join(loads))

    def dump(self, root: object) -> None:
        with mp.spawning(self._attachments):
            self._pickler.dump(root)

    def forget(self) -> None:
        """Release the memo, which holds one reference to each object that was pickled."""
        self._pickler.clear_memo()
        del type(self._pickler).persistent_id  # The class is freed only by the collector.
        self._pickler = None
        self.pickled.clear()

    def write(self, chunk: Any) -> None:  # This object is the pickler's file.
        self.chunks.append(bytes(chunk))

    def _out_of_band(self, buffer: pickle.PickleBuffer) -> None:
        raw = buffer.raw()
        block = self._attachments.block(struct_access.buffer_address(raw), raw.nbytes, raw)
        self.buffers.append(len(self._attachments.blocks) - 1)
        if raw.readonly:
            self._attachments.protect(block)


class _Substitutes:
    """Gives a `PickleStream` the persistent ids: an index, or a `Call` to pickle in its place."""

    def __init__(
        self,
        pickled: list[Any],
        memo_entries: list[object],
        cached: Mapping[int, int],
        classifier: Classifier,
        encoder: columns.Encoder | None,
    ) -> None:
        self._pickled = pickled
        self._classifier, self._encoder = classifier, encoder
        self._by_id: dict[int, object] = dict(cached)
        # Pickle never looks for a float in its memo.
        self._by_id.update((id(e), ~n) for n, e in enumerate(memo_entries) if type(e) is float)
        self._nans: list[float] = []  # Those in `_by_id`, so that their ids stay theirs.
        self._given = set(map(id, memo_entries))
        self._met = {*self._given, *cached}  # And the ids of `pickled[: self._counted]`.
        self._counted = 0
        self._tried: dict[int, object] = {}  # By id: those that `_collection` has been given.

    def hook(self) -> Callable[[Any], object]:
        note, find, of_libraries = self._pickled.append, self._by_id.get, baseline.holders
        collections, shortest = columns.COLLECTIONS, columns.SHORTEST
        encoder: Any = self._encoder
        places = {} if encoder is None else encoder.places

        def persistent_id(obj: Any) -> object:
            note(obj)
            kind = type(obj)
            if kind is int or kind is Call:  # Many objects are, so be quick.
                return None
            key = id(obj)
            if key in places:
                return Call(operator.getitem, encoder.table, places[key])
            if kind is str:
                return find(key)
            if kind is float:
                return find(key) if obj == obj else self._nan(obj)
            if id(kind) in collections and (key in of_libraries or len(obj) >= shortest):
                return self._collection(obj)
            if kind is columns.NewPlaces:
                encoder.add_places(obj, self._ids_met)
                return ()
            return find(key)

        return persistent_id

    def _nan(self, number: float) -> object:
        """A container finds a NaN only by its identity, so each is made once."""
        if id(number) not in self._by_id:
            self._by_id[id(number)] = Call(unpack_float, struct.pack("d", number))
            self._nans.append(number)
        return self._by_id[id(number)]

    def _collection(self, obj: Any) -> object:
        """Send a library's own collection by reference, and a long one by columns."""
        key = id(obj)
        if key in self._by_id or key in self._tried or key in self._given:
            return self._by_id.get(key)
        self._tried[key] = obj
        now = None
        if key in baseline.holders:
            now = self._by_id[key] = self._classifier.library_container(obj)
        elif self._encoder is not None and (calls := self._encoder.encode(obj, self._ids_met)):
            now, self._by_id[key] = calls
        return now

    def _ids_met(self) -> Collection[int]:
        self._met.update(map(id, self._pickled[self._counted :]))
        self._counted = len(self._pickled)
        return self._met
