"""Defines what `check` passes between the program's parent, its workers and the command."""

from __future__ import annotations

import contextlib
import io
import json
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._inspect import graph

Site = tuple[str, int]  # A line of source code: the file's path, and the line's number.
NOWHERE: Site = ("", 0)
# What makes a `WatchedPlace` a finding: the worker reads it, does anything with it, compares it by
# identity, or changes it under one name and reads it under another.
READ, TOUCH, COMPARE, ALIAS = range(4)
DIFFERS = "Worker code uses {}, which differs after a fresh import."
_STARTED = "started"


class Code:
    """The codes of docs/check.md. A code never changes its meaning."""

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
    OLD_ENVIRONMENT = "SS401"
    NOT_A_CHILD = "SS402"


ALL_CODES: list[str] = [code for name, code in vars(Code).items() if name.isupper()]


WINDOWS, MACOS, LINUX = "Windows", "macOS", "Linux from Python 3.14"
_PLATFORMS = {
    Code.LOCK_DROPPED: [MACOS, LINUX],
    Code.FORK_BY_NAME: [WINDOWS, MACOS],
    Code.OLD_ENVIRONMENT: [LINUX],
    Code.NOT_A_CHILD: [LINUX],
}


class StateFix(NamedTuple):
    """A statement that gives a worker some of its parent's state. See `worker_setup`."""

    kind: str | None  # POOL, EXECUTOR, LOADER, or None for a bare process.
    statement: str  # In it, "{value}" stands for the value.
    value: str  # The expression for that in the parent, or "".
    declarations: tuple[str, ...]  # The `import` and `global` statements that those two need.


class Rewrite(NamedTuple):
    """How to mend a finding without spawnsafe."""

    text: str
    define: str | None = None  # Code to add at the top level of the module.
    use: str | None = None  # Code to write where `text` says.
    fix: StateFix | None = None  # `worker_setup.merged` turns it into the three fields above.


class Finding(NamedTuple):
    """One thing that would go wrong under stock spawn. Every field can be written as JSON."""

    code: str
    site: Site
    path: str  # The object, as the user would write it: "dataset.transform".
    message: str
    rewrite: Rewrite
    values: tuple[str, str] | None = None  # Under fork, and under spawn.
    related: tuple[tuple[str, Site], ...] = ()  # Where it is "used", or the worker "started".
    subject: str = ""  # Tells apart findings that have the same code and site.

    @property
    def platforms(self) -> list[str]:
        """Those whose default start method has this fault."""
        return _PLATFORMS.get(self.code, [WINDOWS, MACOS, LINUX])

    def with_site(self, role: str, site: Site | None) -> Finding:
        """Return the finding with `site` added: as its main site if it has none, or as related."""
        if site is None or site == self.site:
            return self
        if not self.site[0]:
            return self._replace(site=site)
        return self._replace(related=(*self.related, (role, site)))


class FindingStore:
    """A folder to which all the program's processes write, and which the command reads.

    Each process appends lines of JSON to its own file, unbuffered, since it may be killed.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._bytes_read: dict[str, int] = {}

    def put(self, entry: Finding | str) -> None:
        """Record a finding, or the error with which a part of the check has failed."""
        path = os.path.join(self.folder, str(os.getpid()))
        with contextlib.suppress(OSError), io.FileIO(path, "a") as file:  # The check may be over.
            file.write(json.dumps(entry).encode() + b"\n")

    def count_worker(self) -> None:
        self.put(_STARTED)

    def take(self) -> tuple[list[Finding], int, list[str]]:
        """Return what is new: the findings, the count of workers, and a sentence for each error."""
        entries: list[Any] = []
        for name in sorted(os.listdir(self.folder), key=int):
            with io.FileIO(os.path.join(self.folder, name)) as file:
                file.seek(self._bytes_read.get(name, 0))
                whole_lines, newline, _ = file.readall().rpartition(b"\n")
            self._bytes_read[name] = self._bytes_read.get(name, 0) + len(whole_lines + newline)
            entries += map(json.loads, whole_lines.splitlines())
        findings = each_once(_from_json(entry) for entry in entries if type(entry) is list)
        errors = dict.fromkeys(e for e in entries if type(e) is str and e != _STARTED)
        problems = [f"A part of the check itself failed, with {error}." for error in errors]
        return findings, entries.count(_STARTED), problems


def _from_json(fields: list[Any]) -> Finding:
    code, site, path, message, rewrite, values, related, subject = fields
    related = tuple((role, tuple(where)) for role, where in related)
    *texts, fix = rewrite
    rewrite = Rewrite(*texts)._replace(fix=fix and StateFix(fix[0], fix[1], fix[2], tuple(fix[3])))
    return Finding(code, tuple(site), path, message, rewrite, values, related, subject)


def each_once(findings: Iterable[Finding]) -> list[Finding]:
    """Drop repeats, and sort by line. An SS2 finding is known by its subject, whatever its site."""
    first: dict[object, Finding] = {}
    for finding in sorted(findings, key=_path_among_repeats):
        is_named = finding.code.startswith(("SS2", "SS4")) and finding.subject
        key = (finding.code, finding.subject, is_named or finding.site)
        kept = first.setdefault(key, finding)
        if kept.rewrite.fix is not None and kept.rewrite.fix == finding.rewrite.fix:
            starts = (one for one in finding.related if one[0] == "started")  # Each needs the fix.
            first[key] = kept._replace(related=tuple(dict.fromkeys([*kept.related, *starts])))
    return sorted(first.values(), key=lambda finding: (finding.site, finding.code, finding.path))


def _path_among_repeats(finding: Finding) -> str:
    """Order the entries of one registry by name, and not by which worker was first to read one."""
    return finding.path if finding.code == Code.REGISTRY else ""


class WatchedPlace(NamedTuple):
    """A global, attribute or item that would hold something else under stock spawn.

    `route`, a chain of attributes and keys, leads to the place. It starts at the end of
    `library_path`, or else at `module`, or else at `argument`. The *holder* is the last container.
    """

    finding: Finding
    trigger: int  # READ, TOUCH, COMPARE or ALIAS.
    route: graph.Route
    module: str = ""
    library_path: tuple[Any, ...] = ()  # From `module` to an object: see `_libraries.paths`.
    argument: object = None  # An object that the worker is given.
    is_sent: bool = False  # The worker's arguments lead to the holder too, and that copy is right.
    set_by_imports: frozenset[str] = frozenset()  # Modules whose import gives the parent's value.
    setters: frozenset[str] = frozenset()  # Words by which the worker would set the place itself.
    is_assigned: bool = False  # The parent assigns it, so a worker's lazy default would differ.


class WatchedSetting(NamedTuple):
    """One of `settings.ALL` that would have another value under stock spawn."""

    finding: Finding
    name: str
    fresh: Any  # The value after a fresh import.
    now: Any  # The parent's value.
    set_by_imports: frozenset[str]  # Modules whose import gives the parent's value.


class WatchedName(NamedTuple):
    """A change that a statement has made to a library. It counts if the worker's code names it."""

    finding: Finding
    packages: frozenset[str]  # Top-level modules. Only their code, or its user's, counts.
    setter: str = ""  # What the statement calls or assigns. A worker may do the same.
    is_call: bool = False
    is_explicit: bool = True  # If not, a function that also assigns the name is filling a cache.
    set_by_imports: frozenset[str] = frozenset()  # Modules whose import runs the statement.
    names: frozenset[str] = frozenset()
    holder: tuple[Any, ...] | None = None  # The path of a container, which may have other names.
    word_parts: frozenset[str] = frozenset()  # The user's `get_a_b` counts if these have "a".
    is_any_use: bool = False  # Whether all use of the packages counts.
    is_global: bool = False  # Whether the names count in all of the user's code.


class Watches:
    """The findings that count only if a worker turns out to depend on them. Sent to the worker."""

    def __init__(self, modules: set[str]) -> None:
        self.modules = modules  # What stock spawn would have imported before the worker begins.
        self.places: list[WatchedPlace] = []
        self.settings: list[WatchedSetting] = []
        self.names: list[WatchedName] = []
        self.arrays: list[tuple[Any, Finding]] = []  # If the worker writes to an array's memory.
        self.calls: list[tuple[Any, Finding]] = []  # If the worker calls a function.
        self.imports: list[tuple[frozenset[str], Finding]] = []  # If it imports one of the modules.
        self.draws: list[Finding] = []  # If it draws from the `random` module.
        self.variables: dict[str, Finding] = {}  # If it reads that environment variable.
        self.hashes = False  # Whether to look for `hash(text)`.

    def needs_tracing(self) -> bool:
        lists = (self.places, self.settings, self.arrays, self.calls, self.imports, self.draws)
        return self.hashes or any(lists) or bool(self.names)

    def drop(self, is_mended: Callable[[Finding], bool]) -> None:
        """Stop watching for the state that the worker is given in another way."""
        self.places = [each for each in self.places if not is_mended(each.finding)]
        self.settings = [each for each in self.settings if not is_mended(each.finding)]
        self.names = [each for each in self.names if not is_mended(each.finding)]
        self.variables = {k: v for k, v in self.variables.items() if not is_mended(v)}
