"""A page of memory on which a pool's workers write what they are doing, for after their death."""

from __future__ import annotations

import errno
import mmap
import os
import sys
from typing import Any

from .._cpython import mp

# The first words: the tickets of the workers that hold the two locks, and how many tasks have been
# taken. Tasks are numbered from 1, in the order in which they go down the pipe.
READER, WRITER, TAKEN, _FIRST_SLOT = range(4)
# Each worker then has a word: its task's number, shifted, and one of these.
STARTING, IDLE, LOADING, RUNNING, PICKLING, WRITING = range(6)
STAGE, INTERRUPTED, SHIFT = 0b111, 0b1000, 4
NOBODY = 0


class Board:
    """`words` is the memory, as integers."""

    def __init__(self, package: str, descriptor: int) -> None:
        self._package = package
        self._descriptor = descriptor
        self.words = memoryview(mmap.mmap(descriptor, 0)).cast("q")

    @classmethod
    def for_workers(cls, package: str, count: int) -> Board:
        """Return a new one, with room to spare."""
        from .._pickling import nameless

        pages = 2 + count * 8 // mmap.PAGESIZE
        file = nameless.write([bytes(pages * mmap.PAGESIZE)])
        if file is None:
            raise OSError(
                errno.EMFILE,
                "a pool needs one small nameless file, and none could be made: too many open"
                " files, or no room in memory or the temporary folder",
            )
        with file:
            return cls(package, os.dup(file.fileno()))

    def slot_of(self, ticket: int) -> int:
        """Return the index of a worker's word."""
        return _FIRST_SLOT + ticket % (len(self.words) - _FIRST_SLOT)

    def __reduce__(self) -> tuple[Any, ...]:
        popen = mp.part(self._package, "context").get_spawning_popen()
        if sys.platform == "win32":
            import msvcrt

            passed = popen.duplicate_for_child(msvcrt.get_osfhandle(self._descriptor))
        else:
            passed = popen.DupFd(popen.duplicate_for_child(self._descriptor))
        return _attach, (self._package, passed)

    def __del__(self, close: Any = os.close) -> None:
        close(self._descriptor)


def _attach(package: str, passed: Any) -> Board:
    if sys.platform == "win32":
        import msvcrt

        return Board(package, msvcrt.open_osfhandle(passed, os.O_NOINHERIT))
    else:
        return Board(package, passed.detach())
