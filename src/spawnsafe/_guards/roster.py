"""Knows a pool's living workers, and when to stop replacing those that fail to start."""

from __future__ import annotations

import itertools
import threading
from typing import Any

from .._records import NamedTuple
from .board import INTERRUPTED, SHIFT, STAGE, STARTING, Board

# For one place in the pool. Each may import torch, and an exception is the likelier to come again.
_TRIES_IF_RAISED, _MOST_TRIES = 2, 3


class Death(NamedTuple):
    """A worker that has ended, and what it had last written on the board."""

    ticket: int
    pid: int | None
    code: int
    stage: int
    task: int
    interrupted: bool


class Roster:
    """Each worker has a ticket, which no other ever has."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._tickets = itertools.count(1)
        # By ticket: the `Popen`, or None while it is being made, and which try this is.
        self._living: dict[int, tuple[Any, int]] = {}
        self._failed: list[tuple[int, bool]] = []  # Tries, with whether the last one raised.
        self._lock = threading.RLock()

    def enrol(self) -> int | None:
        """Return a ticket for a new worker, or None if its place is to stay empty."""
        with self._lock:
            tries, has_raised = self._failed.pop() if self._failed else (0, False)
            if tries >= (_TRIES_IF_RAISED if has_raised else _MOST_TRIES):
                return None
            taken = set(map(self._board.slot_of, self._living))
            fresh = itertools.islice(self._tickets, len(taken) + 1)
            ticket = next((t for t in fresh if self._board.slot_of(t) not in taken), None)
            if ticket is not None:
                self._board.words[self._board.slot_of(ticket)] = STARTING
                self._living[ticket] = (None, tries + 1)
            return ticket

    def note_started(self, ticket: int, popen: Any) -> None:
        """Record a worker's process."""
        with self._lock:
            self._living[ticket] = (popen, self._living[ticket][1])

    def note_not_started(self, ticket: int) -> None:
        """Record that a worker could not be given one."""
        with self._lock:
            self._failed.append((self._living.pop(ticket)[1], True))

    def is_dead(self, ticket: int) -> bool:
        """Whether a ticket is that of a worker which is known to have ended."""
        return ticket > 0 and ticket not in self._living

    def sentinels(self) -> list[Any]:
        """Return those of the living."""
        return [popen.sentinel for popen, _ in self._living.copy().values() if popen is not None]

    def deaths(self) -> list[Death]:
        """Return the workers that have ended since the last call."""
        found = []
        with self._lock:
            for ticket, (popen, tries) in self._living.copy().items():
                code = None if popen is None else popen.poll()
                if code is not None and self._living.pop(ticket, None) is not None:
                    word = self._board.words[self._board.slot_of(ticket)]
                    facts = (word & STAGE, word >> SHIFT, bool(word & INTERRUPTED))
                    found.append(Death(ticket, popen.pid, code, *facts))
                    if word == STARTING:
                        self._failed.append((tries, code == 1))
        return found
