"""What a worker is watched for: each is a finding if its code turns out to depend on it."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._pickling import graph
from .findings import Finding

# It counts if the worker reads the place, does anything with it, compares it by identity,
# or changes it under one name and reads it under another.
READ, TOUCH, COMPARE, ALIAS = range(4)


class Slot(NamedTuple):
    """A place that would hold something else."""

    finding: Finding
    when: int
    start: tuple[Any, ...]  # A path in a module, or else None and an object that the worker gets.
    route: graph.Route
    is_sent: bool = False  # Whether arguments lead to its holder too, whose copy would be right.
    cured_by: frozenset[str] = frozenset()  # Modules that would set it so as they are imported.
    setters: frozenset[str] = frozenset()  # Words by which the worker would set it itself.
    is_in_library: bool = False
    is_assigned: bool = False  # Outright, so that code which fills it on demand makes another.


class Changed(NamedTuple):
    """A setting that would be another."""

    finding: Finding
    name: str
    fresh: Any
    now: Any
    cured_by: frozenset[str]


class Watches(NamedTuple):
    modules: set[str]  # Those that the worker would have imported before it begins.
    slots: list[Slot]
    settings: list[Changed]
    arrays: list[tuple[Any, Finding]]  # It counts if the worker writes to their memory.
    calls: list[tuple[Any, Finding]]  # If it calls these functions.
    imports: list[tuple[frozenset[str], Finding]]  # If it would import one of these modules.
    draws: list[Finding]  # If it draws from the random module.
    hashes: bool


def differs(path: str) -> str:
    """Return the message for something that a fresh import would not have."""
    return f"Worker code uses {path}, which differs after a fresh import."
