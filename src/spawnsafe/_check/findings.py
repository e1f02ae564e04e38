"""What a check finds, and the folder in which all the program's processes leave that."""

from __future__ import annotations

import contextlib
import enum
import io
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._inspect import graph

Site = tuple[str, int]


class Code(enum.Enum):
    """These never change their meaning."""

    LAMBDA = "SS101"
    LOCAL_FUNCTION = "SS102"
    LOCAL_CLASS = "SS103"
    WRONG_NAME = "SS104"
    UNPICKLABLE = "SS105"
    NOT_IMPORTABLE = "SS106"
    OVER_A_LIMIT = "SS107"
    LOCK_DROPPED = "SS108"
    GLOBAL = "SS201"
    CLASS_ATTRIBUTE = "SS202"
    REGISTRY = "SS203"
    LIBRARY_SETTING = "SS204"
    MADE_AGAIN = "SS205"
    COPY_DIFFERS = "SS206"
    IMPORT_EFFECT = "SS207"
    STRING_HASH = "SS208"
    NO_GUARD = "SS301"
    FORK_BY_NAME = "SS302"


class Rewrite(NamedTuple):
    """A sentence, and the code that it speaks of."""

    text: str
    define: str | None = None  # To be added at the top level of the module.
    use: str | None = None  # To be written where the sentence says.


class Finding(NamedTuple):
    """All of it is plain data."""

    code: str
    site: Site
    path: str
    message: str
    rewrite: Rewrite
    values: tuple[str, str] | None = None  # Under fork, and under spawn.
    related: tuple[tuple[str, Site], ...] = ()
    subject: str = ""  # Tells apart findings that have the same code and site.

    def with_site(self, role: str, site: Site | None) -> Finding:
        """Return this with one more place, which is its main one if it had none."""
        if site is None or site == self.site:
            return self
        if not self.site[0]:
            return self._replace(site=site)
        return self._replace(related=(*self.related, (role, site)))


NOWHERE: Site = ("", 0)
_STARTED = "started"


class FindingStore:
    """Each process appends to a file of its own, at once, since it may be killed at any time."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._read: dict[str, int] = {}

    def put(self, finding: Finding) -> None:
        self._append(finding)

    def note_start(self) -> None:
        self._append(_STARTED)

    def note_failure(self, text: str) -> None:
        """Record that some part of the check could not be done."""
        self._append(text)

    def _append(self, entry: object) -> None:
        path = os.path.join(self.folder, str(os.getpid()))
        with contextlib.suppress(OSError), io.FileIO(path, "a") as file:  # The check may be over.
            file.write(json.dumps(entry).encode() + b"\n")

    def take(self) -> tuple[list[Finding], int, list[str]]:
        """Return what is new: the findings, the count of workers, and the failures."""
        entries: list[Any] = []
        for name in sorted(os.listdir(self.folder), key=int):
            with io.FileIO(os.path.join(self.folder, name)) as file:
                file.seek(self._read.get(name, 0))
                whole, newline, _ = file.readall().rpartition(b"\n")
            self._read[name] = self._read.get(name, 0) + len(whole + newline)
            entries += map(json.loads, whole.splitlines())
        found = each_once(_finding(*entry) for entry in entries if type(entry) is list)
        failures = {entry: None for entry in entries if type(entry) is str and entry != _STARTED}
        return found, entries.count(_STARTED), list(failures)


def _finding(*fields: Any) -> Finding:
    made = Finding(*fields)
    return made._replace(
        site=tuple(fields[1]),
        rewrite=Rewrite(*made.rewrite),
        related=tuple((role, tuple(site)) for role, site in fields[6]),
    )


def each_once(findings: Iterable[Finding]) -> list[Finding]:
    """Return the first of each, in the order of their lines."""
    first: dict[object, Finding] = {}
    for finding in findings:
        is_named = finding.code.startswith("SS2") and finding.subject
        first.setdefault((finding.code, finding.subject, is_named or finding.site), finding)
    return sorted(first.values(), key=lambda finding: (finding.site, finding.code, finding.path))


# SECTION: What a worker is watched for: each is a finding if its code turns out to depend on it.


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
