"""What a check finds, and the folder in which all the program's processes leave that."""

from __future__ import annotations

import contextlib
import enum
import io
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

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


class Tray:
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
