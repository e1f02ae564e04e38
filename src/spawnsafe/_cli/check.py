"""`spawnsafe check`: runs the program beneath this process, and prints what was found in it."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO

from .._check import output
from .._check.findings import FindingStore
from .._check.output import BadSettings, Outcome, Silencer
from .._compat import lazy_install
from .._diagnose import console
from .._diagnose.console import printable
from .._launch import bootstrap
from . import run
from .run import passing_signals

CLEAN, FOUND, NOT_CHECKED = range(3)
_LAST_OUTPUT = 2  # Seconds. A process that the program has left behind may hold its pipe open.


def check(form: str, method: str | None, program: list[str]) -> int:
    """Return the exit status."""
    try:
        silencer = Silencer(Path.cwd())
        _require(program)
        with tempfile.TemporaryDirectory(prefix="spawnsafe-", ignore_cleanup_errors=True) as folder:
            status = _execute(form, *run.prepare(method, program, f"{bootstrap.CHECK}{folder}"))
            found, workers, failures = FindingStore(folder).take()
    except (BadSettings, OSError) as error:
        _tell(sys.stderr, str(error))
        return NOT_CHECKED
    problems = [f"A part of the check itself failed, with {text}." for text in failures]
    if status:
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        problems.append(f"The program {ending}, so what it had yet to do was not checked.")
    shown = [finding for finding in found if not silencer.is_silenced(finding)]
    _show(form, Outcome(shown, len(found) - len(shown), workers, problems))
    return FOUND if shown else NOT_CHECKED if problems else CLEAN


def _require(program: list[str]) -> None:
    if lazy_install.is_disabled():
        raise OSError(f"{lazy_install.DISABLE} is set, which turns everything off")
    first = program[program[0] == "--"]
    if first[:1] != "-" and not os.path.exists(first) and not run.find_command(first):
        raise OSError(f"there is no such file or command: {first}")


def _execute(form: str, command: list[str], environment: dict[str, str]) -> int:
    """For a format that a machine reads, all that the program prints goes to stderr."""
    out = {"text": None, "json": sys.stderr.fileno(), "github": subprocess.PIPE}[form]
    err = subprocess.STDOUT if form == "github" else None
    child = subprocess.Popen(command, env=environment, stdout=out, stderr=err)
    relay = threading.Thread(target=_defuse, args=(child.stdout,), daemon=True)
    relay.start()
    with passing_signals(child):
        status = child.wait()
    relay.join(_LAST_OUTPUT)
    return status


def _defuse(output: IO[bytes] | None) -> None:
    """GitHub's runner takes a line of either stream for a command, if it has the right start."""
    for line in output or ():
        text = line.rstrip(b"\r\n").replace(b"\r", b"\r| ").replace(b"##[", b"## [")
        sys.stderr.buffer.write(b"| " + text + b"\n")
        sys.stderr.buffer.flush()


def _show(form: str, outcome: Outcome) -> None:
    lines: list[console.Line] = []
    if form == "json":
        lines += console.plain(output.as_json(outcome))
    elif form == "github":
        lines += console.plain(*map(output.as_annotation, outcome.findings))
    for finding in outcome.findings if form == "text" else ():
        place, code, message = output.heading(finding)
        lines += [[], [(place, "bold"), (": ", ""), (code, "bold red"), (f" {message}", "")]]
        lines += console.plain(*(f"    {line}" for line in output.details(finding)))
    lines += [[]] if form == "text" and lines else []
    console.write(sys.stdout, lines, may_style=form == "text")
    _tell(sys.stdout if form == "text" else sys.stderr, *outcome.problems, outcome.summary())


def _tell(stream: IO[str], *texts: str) -> None:
    console.write(stream, console.plain(*(f"spawnsafe check: {printable(text)}" for text in texts)))
