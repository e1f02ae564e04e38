"""Knows a pool's living workers, and when to stop replacing those that fail to start."""

from __future__ import annotations

import itertools
import threading
from time import monotonic
from typing import Any

from .._records import NamedTuple
from .board import INTERRUPTED, SHIFT, STAGE, STARTING, Board

_MOST_TRIES = 3
_PATIENCE = 2.0  # Seconds of failing, after which an error is taken for a lasting one.


class Tries(NamedTuple):
    """The attempts so far to fill one place in the pool."""

    made: int
    since: float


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
        self._living: dict[int, tuple[Any, Tries]] = {}  # With None while one is being started.
        self._failed: list[tuple[Tries, bool]] = []  # With whether it was by an exception.
        self._lock = threading.RLock()

    def enrol(self) -> int | None:
        """Return a ticket for a new worker, or None if its place is to stay empty."""
        with self._lock:
            tries = Tries(1, monotonic())
            if self._failed:
                earlier, has_raised = self._failed.pop()
                is_lasting = has_raised and monotonic() - earlier.since > _PATIENCE
                if earlier.made >= _MOST_TRIES or (is_lasting and not self._has_worker()):
                    return None
                tries = earlier._replace(made=earlier.made + 1)
            taken = set(map(self._board.slot_of, self._living))
            fresh = itertools.islice(self._tickets, len(taken) + 1)
            ticket = next((t for t in fresh if self._board.slot_of(t) not in taken), None)
            if ticket is not None:
                self._board.words[self._board.slot_of(ticket)] = STARTING
                self._living[ticket] = (None, tries)
            return ticket

    def _has_worker(self) -> bool:
        return any(self._word(ticket) & STAGE != STARTING for ticket in self._living)

    def _word(self, ticket: int) -> int:
        return self._board.words[self._board.slot_of(ticket)]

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
                    word = self._word(ticket)
                    facts = (word & STAGE, word >> SHIFT, bool(word & INTERRUPTED))
                    found.append(Death(ticket, popen.pid, code, *facts))
                    if word == STARTING:
                        self._failed.append((tries, code == 1))
        return found
