"""Writes findings as text, as JSON, or as GitHub's annotations."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

from .._explain.wording import printable
from .findings import Finding, Site

_ROLES = {"used": "The worker uses it at", "started": "The worker is started at"}


class Outcome(NamedTuple):
    findings: list[Finding]
    silenced: int
    workers: int
    problems: list[str]  # Why the check may have missed something.

    def summary(self) -> str:
        count = len(self.findings)
        text = {0: "No findings", 1: "1 finding"}.get(count, f"{count} findings")
        text += f" ({self.silenced} silenced)" if self.silenced else ""
        if not self.workers:
            return f"{text}. No worker was started, so none was checked."
        return f"{text}, in {self.workers} worker{'s' * (self.workers > 1)}."


def _short(path: str) -> str:
    inside = os.path.join(os.getcwd(), "")
    return os.path.abspath(path).removeprefix(inside) if path else "<unknown>"


def _place(site: Site) -> str:
    return f"{_short(site[0])}:{site[1]}"


def heading(finding: Finding) -> tuple[str, str, str]:
    """Return the place, the code and the message."""
    return printable(_place(finding.site)), finding.code, printable(finding.message)


def details(finding: Finding) -> list[str]:
    """Return the lines that follow the heading. None holds a control character."""
    lines = []
    if finding.values is not None:
        lines += [f"Under fork:  {finding.values[0]}", f"Under spawn: {finding.values[1]}"]
    lines += (f"{_ROLES[role]} {_place(site)}." for role, site in finding.related)
    text, *code = finding.rewrite
    lines.append(f"Rewrite: {text}")
    for place, block in enumerate(filter(None, code)):
        lines += ["    ..."] * bool(place)
        lines += (f"    {line}" for line in block.split("\n") if line)
    return list(map(printable, lines))


def as_text(findings: list[Finding]) -> str:
    blocks = (["{}: {} {}".format(*heading(one)), *details(one)] for one in findings)
    return "\n\n".join("\n    ".join(block) for block in blocks)


def as_json(outcome: Outcome) -> str:
    listed = [_fields(finding) for finding in outcome.findings]
    return json.dumps({**outcome._asdict(), "findings": listed}, indent=2)


def _fields(finding: Finding) -> dict[str, Any]:
    values = finding.values and dict(zip(("fork", "spawn"), finding.values, strict=True))
    return {
        "code": finding.code,
        "file": _short(finding.site[0]),
        "line": finding.site[1],
        "path": finding.path,
        "message": finding.message,
        "values": values,
        "related": [{"role": r, "file": _short(s[0]), "line": s[1]} for r, s in finding.related],
        "rewrite": finding.rewrite._asdict(),
    }


def as_annotation(finding: Finding) -> str:
    path = printable(_short(finding.site[0]).replace(os.sep, "/"))
    path = _escaped(path).replace(":", "%3A").replace(",", "%2C")
    text = _escaped("\n".join([heading(finding)[2], *details(finding)]))
    return f"::error file={path},line={max(finding.site[1], 1)},title={finding.code}::{text}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\n", "%0A").replace("##[", "## [")
