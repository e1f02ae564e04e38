"""Formats findings for the command and for pytest, and tells which the user has silenced."""

from __future__ import annotations

import fnmatch
import functools
import json
import os
import re
import sys
import tokenize
from pathlib import Path
from typing import Any, NamedTuple

from .._diagnose.console import printable
from .._inspect.ownership import is_library_file
from .findings import ALL_CODES, Code, Finding, Rewrite, Site

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_COMMENT = re.compile(r"#\s*spawnsafe:\s*ignore\b(?:\s*\[([^\]]*)\])?", re.IGNORECASE)
NO_WORKER = "No worker was started, so none was checked."
_LONGEST_VALUE, _MOST_LISTED = 80, 4
_KEYS = ("ignore", "per-file-ignores")
_ROLES = {"used": "The worker uses it at", "started": "The worker is started at"}


class Outcome(NamedTuple):
    """The result of a check. The names of the fields are the keys of the JSON format."""

    findings: list[Finding]
    silenced: int
    workers: int
    problems: list[str]  # Why the check may have missed something.

    def summary(self) -> str:
        count = len(self.findings)
        text = {0: "No findings", 1: "1 finding"}.get(count, f"{count} findings")
        text += f" ({self.silenced} silenced)" if self.silenced else ""
        if not self.workers:
            return f"{text if count else 'Nothing was checked'}. {NO_WORKER}"
        scope = "" if count else " Other options or input may lead to code that this run skipped."
        return f"{text}, in {self.workers} worker{'s' * (self.workers > 1)}.{scope}"


def _relative(path: str, folder: str | None = None) -> str:
    inside = os.path.join(folder or os.getcwd(), "")
    return os.path.abspath(path).removeprefix(inside) if path else "<unknown>"


def _format_site(site: Site) -> str:
    return f"{_relative(site[0])}:{site[1]}"


def heading(finding: Finding) -> tuple[str, str, str]:
    """Return "file:line", the code and the message."""
    return printable(_format_site(finding.site)), finding.code, printable(finding.message)


def details(finding: Finding) -> list[str]:
    """Return the lines that follow the heading. None holds a control character."""
    lines = []
    if finding.values is not None:
        other = "forkserver" if finding.code.startswith("SS4") else "spawn"
        under_fork, under_other = _around_difference(*finding.values)
        lines += [f"{'Under fork:':<{len(other) + 8}}{under_fork}", f"Under {other}: {under_other}"]
    lines += (f"{_ROLES[role]} {_format_site(site)}." for role, site in finding.related)
    lines.append(f"It concerns {', '.join(finding.platforms)}.")
    text, *code = finding.rewrite[:3]
    lines.append(f"Rewrite: {text}")
    for index, block in enumerate(filter(None, code)):
        lines += ["    ..."] * bool(index)
        lines += (f"    {line}" for line in block.split("\n") if line)
    return list(map(printable, lines))


def _around_difference(first: str, second: str) -> tuple[str, str]:
    """Shorten two long values to the part in which they begin to differ."""
    if max(len(first), len(second)) <= _LONGEST_VALUE:
        return first, second
    equal = [one == other for one, other in zip(first, second, strict=False)]
    start = max(0, [*equal, False].index(False) - _LONGEST_VALUE // 3)
    end = start + _LONGEST_VALUE
    one, other = (
        "..." * bool(start) + t[start:end] + "..." * (len(t) > end) for t in (first, second)
    )
    return one, other


def grouped(findings: list[Finding]) -> list[tuple[Finding, list[str]]]:
    """Return one finding for each cause, with its lines. Those in the user's files come first.

    A cause is a line of the user's, or else what one library does to one part of its state.
    """
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        is_ours = _is_users(finding)
        owner = finding.path.partition(".")[0]
        is_state = finding.code.startswith("SS2")
        key = finding.site if is_ours else (owner if is_state else finding.site[0])
        is_alone = is_ours and not (is_state and _is_of_library(finding))
        groups.setdefault(id(finding) if is_alone else (is_state, key), []).append(finding)
    shown, seen = [], set()
    for first, *others in sorted(groups.values(), key=lambda group: not _is_users(group[0])):
        if first.rewrite.fix is not None and first.rewrite[1:3] in seen:
            first = first._replace(rewrite=Rewrite("The same class sets this too."))
        seen.add(first.rewrite[1:3])
        listed = ", ".join(f"{other.path} ({other.code})" for other in others[:_MOST_LISTED])
        more = f", and {len(others) - _MOST_LISTED} more" if len(others) > _MOST_LISTED else ""
        extra = [printable(f"With the same cause: {listed}{more}.")] if others else []
        shown.append((first, [*extra, *details(first)]))
    return shown


def _is_users(finding: Finding) -> bool:
    return bool(finding.site[0]) and not is_library_file("module", finding.site[0])


def _is_of_library(finding: Finding) -> bool:
    return finding.code in (Code.REGISTRY, Code.LIBRARY_SETTING)


def as_text(findings: list[Finding]) -> str:
    blocks = (["{}: {} {}".format(*heading(first)), *lines] for first, lines in grouped(findings))
    return "\n\n".join("\n    ".join(block) for block in blocks)


def as_json(outcome: Outcome) -> str:
    listed = [_json_fields(finding) for finding in outcome.findings]
    return json.dumps({**outcome._asdict(), "findings": listed}, indent=2)


def _json_fields(finding: Finding) -> dict[str, Any]:
    values = finding.values and dict(zip(("fork", "spawn"), finding.values, strict=True))
    return {
        "code": finding.code,
        "file": _relative(finding.site[0]),
        "line": finding.site[1],
        "path": finding.path,
        "message": finding.message,
        "values": values,
        "related": [{"role": r, "file": _relative(s[0]), "line": s[1]} for r, s in finding.related],
        "platforms": finding.platforms,
        "rewrite": dict(zip(("text", "define", "use"), finding.rewrite, strict=False)),
    }


def as_annotation(finding: Finding) -> str:
    # GitHub looks for the file from the checkout's root, whatever the step's `working-directory`.
    root = os.environ.get("GITHUB_WORKSPACE")
    path = _relative(finding.site[0], root and os.path.realpath(root))
    if root and os.path.isabs(path):  # The file may have been reached through a symbolic link.
        path = _relative(os.path.realpath(path), os.path.realpath(root))
    path = printable(path.replace(os.sep, "/"))
    path = _escaped(path).replace(":", "%3A").replace(",", "%2C")
    text = _escaped("\n".join([heading(finding)[2], *details(finding)]))
    return f"::error file={path},line={max(finding.site[1], 1)},title={finding.code}::{text}"


def _escaped(text: str) -> str:
    """Escape text for a workflow command. "##[" starts a command of GitHub's older form."""
    return text.replace("%", "%25").replace("\n", "%0A").replace("##[", "## [")


class BadSettings(Exception):
    """pyproject.toml cannot be understood."""


class Silencer:
    """Tells which findings to ignore, by the nearest pyproject.toml at or above a folder."""

    def __init__(self, folder: Path) -> None:
        candidates = (path / "pyproject.toml" for path in (folder, *folder.parents))
        self._file = next(filter(Path.is_file, candidates), None)
        settings = self._settings()
        by_file = settings.get("per-file-ignores", {})
        if unknown := settings.keys() - set(_KEYS):
            raise self._error(f"{min(unknown)!r} is no setting: there are {' and '.join(_KEYS)}")
        if not isinstance(by_file, dict):
            raise self._error('per-file-ignores must be a table, as in {"old/*" = ["SS101"]}')
        self._rules = [("*", self._codes(settings.get("ignore", [])))]
        self._rules += ((pattern, self._codes(codes)) for pattern, codes in by_file.items())

    def _error(self, text: str) -> BadSettings:
        return BadSettings(f"{self._file}: [tool.spawnsafe]: {text}")

    def _settings(self) -> dict[str, Any]:
        try:
            whole = tomllib.loads(self._file.read_text("utf-8-sig")) if self._file else {}
            return dict(whole.get("tool", {}).get("spawnsafe", {}))
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise BadSettings(f"{self._file} cannot be read: {error}") from None

    def _codes(self, given: object) -> tuple[str, ...]:
        if not isinstance(given, list):
            raise self._error(f'{given!r} must be a list of codes, as in ["SS101"]')
        for code in given:
            start = code.upper() if isinstance(code, str) and code else "?"
            if not any(known.startswith(start) for known in ALL_CODES):
                raise self._error(f"{code!r} is neither a code nor the start of one")
        return tuple(map(str.upper, given))

    def is_silenced(self, finding: Finding) -> bool:
        """Whether pyproject.toml, or a comment on any line that a finding names, ignores it."""
        path = Path(os.path.abspath(finding.site[0]))
        if self._file and path.is_relative_to(self._file.parent):
            path = path.relative_to(self._file.parent)
        for pattern, codes in self._rules:
            if finding.code.startswith(codes) and fnmatch.fnmatch(path.as_posix(), pattern):
                return True
        sites = (finding.site, *(site for _, site in finding.related))
        return any(finding.code.startswith(_comments(file).get(line, ())) for file, line in sites)


@functools.cache
def _comments(path: str) -> dict[int, tuple[str, ...]]:
    """Return, by line, the starts of the codes that are silenced there."""
    codes = {}
    try:
        with open(path, "rb") as file:
            for token in tokenize.tokenize(file.readline):
                match = token.type == tokenize.COMMENT and _COMMENT.search(token.string)
                if match:
                    codes[token.start[0]] = tuple(
                        (match[1] or "SS").upper().replace(",", " ").split()
                    )
    except (OSError, SyntaxError, ValueError, tokenize.TokenError):
        pass
    return codes
