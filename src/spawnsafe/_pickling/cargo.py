"""What travels beside a pickle: handles, blocks of memory, and notes on what stayed behind."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .._records import NamedTuple
from .recipes import Call
from .tombstone import Obstacle, Tombstone

# Where a block lies in the arena: part, offset, size, and whether it overlaps no other.
Placement = tuple[int, int, int, bool]


class Handle(NamedTuple):
    """Something of the operating system's, which the launcher passes to each worker."""

    kind: str  # "fd", or on Windows also "handle", "socket" or "file", a handle that becomes an fd.
    value: Any


class Leaf(NamedTuple):
    """An object that could not be carried."""

    obj: object
    obstacle: Obstacle
    stops_start: bool


class Cargo:
    """Collects these while a snapshot is pickled. In a recipe, it loads as the `Delivery`.

    It also plays the `Popen` to multiprocessing's reducers, so that the handles they name become
    indexes: one pickle serves many workers, and each gets its handles under other numbers.
    """

    def __init__(self, *, concurrent: bool) -> None:
        self.concurrent = concurrent  # Whether several workers will share this snapshot.
        self.shareable = True
        self.one_each = False  # Whether loading makes something that workers must not share.
        self.handles: list[Handle] = []
        self.blocks: list[tuple[int, int]] = []
        self.read_only: set[int] = set()  # The indexes of blocks that nothing may write to.
        self.owners: list[object] = []  # Keep the blocks' memory alive until it is written.
        self.pins: list[object] = []  # Must outlive the worker's start, whatever the parent drops.
        self.leaves: list[Leaf] = []
        self.doubts: list[tuple[object, str, str]] = []  # What differs, with a cause and a cure.
        self.private_files: set[int] = set()
        self.holds_leaf: Callable[[object], bool] = lambda _: False
        self.is_argument: Callable[[object], bool] = lambda _: False  # As opposed to a global.
        self.notes: dict[str, Any] = {}  # What reducers work out once per snapshot.
        self._indexes: dict[int, int] = {}

    def descriptor(self, number: int) -> Call:
        """Return the stand-in for a new descriptor of the same open file."""
        os.fstat(number)
        if number not in self._indexes:
            self._indexes[number] = len(self.handles)
            self.handles.append(Handle("fd", number))
        return Call(Delivery.descriptor, self, self._indexes[number])

    def handle(self, kind: str, value: object) -> Call:
        """Return the stand-in for a Windows handle or socket."""
        self.handles.append(Handle(kind, value))
        return Call(Delivery.handle, self, len(self.handles) - 1)

    def block(self, address: int, size: int, owner: object) -> Call:
        """Return the stand-in for a private copy of some memory. Blocks that overlap still will."""
        self.blocks.append((address, size))
        self.owners.append(owner)
        return Call(Delivery.block, self, len(self.blocks) - 1)

    def protect(self, stand_in: Call) -> None:
        """Note that a stand-in, if it is a block's, is for something read-only."""
        if stand_in.function is Delivery.block:
            self.read_only.add(stand_in.args[1])

    def is_alone(self, block: Call) -> Call:
        """Return the stand-in for whether a block turned out to overlap no other."""
        return Call(Delivery.is_alone, *block.args)

    def duplicate_for_child(self, value: int) -> Call:
        return self.handle("handle", value) if sys.platform == "win32" else self.descriptor(value)

    def DupFd(self, descriptor: Call) -> _Passed:
        return _Passed(descriptor)


class _Passed:
    """The `DupFd` that multiprocessing's reducers expect."""

    def __init__(self, descriptor: object) -> None:
        self._descriptor = descriptor

    def detach(self) -> object:
        return self._descriptor


class Delivery:
    """The cargo as a worker has it."""

    def __init__(
        self,
        handles: list[Any],
        parts: list[memoryview],
        blocks: list[Placement],
        obstacles: list[Obstacle],
    ) -> None:
        self._handles = handles
        self._parts = parts
        self._blocks = blocks
        self._obstacles = obstacles

    def descriptor(self, index: int) -> int:
        return os.dup(self._handles[index])

    def handle(self, index: int) -> Any:
        return self._handles[index]

    def block(self, index: int) -> memoryview:
        part, offset, size, _ = self._blocks[index]
        return self._parts[part][offset : offset + size]

    def is_alone(self, index: int) -> bool:
        return self._blocks[index][3]

    def leaf(self, index: int) -> object:
        return Tombstone(self._obstacles[index])
