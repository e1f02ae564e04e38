"""Finds descriptors that the program holds as plain numbers, such as those from `os.pipe()`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

from .._pickling import graph
from .program import Program

# A program that holds a bare descriptor has got it from one of these.
_MAKERS = frozenset(
    {"pipe", "pipe2", "mkstemp", "dup", "openpty", "memfd_create", "fileno", "eventfd"}
)
_USERS = frozenset({"read", "write", "pread", "pwrite", "fdopen", "open", "flock", "lockf", "mmap"})
_HIGHEST = 1024


def held_as_numbers(
    program: Program, direct: Sequence[tuple[str, object]], cells: Iterable[Any]
) -> list[int]:
    """Return the open descriptors whose numbers are in arguments, globals or closures.

    Fork passes on every descriptor. That would keep pipes open that a program written for spawn
    expects to be closed, so only programs that work with bare descriptors get any.
    """
    named = program.named
    opens = not named.isdisjoint(_MAKERS) or any(name.startswith("O_") for name in named)
    if not opens or named.isdisjoint(_USERS):
        return []
    holders = [value for _, value in direct]
    holders += (v for names in program.globals.values() for k, v in names.items() if k in named)
    for cell in cells:
        with contextlib.suppress(ValueError):
            holders.append(cell.cell_contents)
    numbers: set[int] = set()
    for holder in holders:
        parts = graph.nearby([holder], _is_out_of_scope, 64)
        numbers.update(part for _, part in parts if type(part) is int and 2 < part < _HIGHEST)
    return [number for number in sorted(numbers) if is_open(number)]


def _is_out_of_scope(part: object) -> bool:
    module = type(part).__module__
    return isinstance(part, type) or str(module).startswith(("multiprocess", "subprocess", "_io"))


def is_open(number: int) -> bool:
    """Whether a number is an open descriptor."""
    try:
        os.fstat(number)
    except OSError:
        return False
    return True
