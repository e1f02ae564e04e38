"""`spawnsafe check`: runs the program as a child, and prints what `_check` has found inside it."""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO

from .._check import output, worker_setup
from .._check.findings import FindingStore
from .._check.output import BadSettings, Outcome, Silencer
from .._compat import lazy_install
from .._diagnose import console
from .._launch import bootstrap
from . import child_process, run

CLEAN, FOUND, NOT_CHECKED = range(3)
_WHY_NO_WORKER = (
    "The check reaches no Python that is older than 3.10, is given -I, -E or -S, or gets an"
    " environment of its own, as under tox. There, put `spawnsafe check` before the inner command."
)
_DRAIN_TIMEOUT = 2  # Seconds. A process that the program has left behind may hold its pipe open.


def check(
    form: str, python: str, method: str | None, program: list[str], *, needs_workers: bool
) -> int:
    """Check a program, print the findings in a `--format` or as a "diff", and return the status."""
    try:
        silencer = Silencer(Path.cwd())
        _ensure_can_run(python, program)
        with tempfile.TemporaryDirectory(prefix="spawnsafe-", ignore_cleanup_errors=True) as folder:
            task = f"{bootstrap.CHECK}{folder}"
            status = _execute(form, *run.prepare(python, method, program, task))
            found, workers, problems = FindingStore(folder).take()
    except (BadSettings, OSError) as error:
        _tell(sys.stderr, str(error))
        return NOT_CHECKED
    if status:
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        problems.append(f"The program {ending}, so what it had yet to do was not checked.")
    if needs_workers and not workers:
        problems.append("--require-workers was given, and no worker was checked.")
    shown = worker_setup.merged([finding for finding in found if not silencer.is_silenced(finding)])
    try:
        _show(form, Outcome(shown, len(found) - len(shown), workers, problems))
    except BrokenPipeError:  # The reader has gone, as `head` does. Python's exit would flush again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return FOUND if shown else NOT_CHECKED if problems else CLEAN


def _ensure_can_run(python: str, program: list[str]) -> None:
    if lazy_install.is_disabled():
        raise OSError(f"{lazy_install.DISABLE} is set, which turns everything off")
    first = program[program[0] == "--"]
    if first[:1] != "-" and not os.path.exists(first) and not run.find_command(python, first):
        raise OSError(f"there is no such file or command: {first}")


def _execute(form: str, command: list[str], environment: dict[str, str]) -> int:
    """Run the program. For a format that a machine reads, all that it prints goes to stderr."""
    out = {"text": None, "github": subprocess.PIPE}.get(form, sys.stderr.fileno())
    err = subprocess.STDOUT if form == "github" else None
    child = subprocess.Popen(command, env=environment, stdout=out, stderr=err)
    copier = threading.Thread(target=_copy_quoted, args=(child.stdout,), daemon=True)
    copier.start()
    status = child_process.wait(child)
    copier.join(_DRAIN_TIMEOUT)
    return status


def _copy_quoted(pipe: IO[bytes] | None) -> None:
    """Copy output to stderr with a prefix, so that GitHub's runner takes no line for a command."""
    for line in pipe or ():
        text = line.rstrip(b"\r\n").replace(b"\r", b"\r| ").replace(b"##[", b"## [")
        sys.stderr.buffer.write(b"| " + text + b"\n")
        sys.stderr.buffer.flush()


def _show(form: str, outcome: Outcome) -> None:
    lines: list[console.Line] = []
    if form == "diff":
        _show_diff(outcome)
    elif form == "json":
        lines += console.plain(output.as_json(outcome))
    elif form == "github":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # GitHub's runner reads UTF-8, on Windows too.
        lines += console.plain(*map(output.as_annotation, outcome.findings))
    for finding, details in output.grouped(outcome.findings) if form == "text" else ():
        place, code, message = output.heading(finding)
        lines += [[], [(place, "bold"), (": ", ""), (code, "bold red"), (f" {message}", "")]]
        lines += console.plain(*(f"    {line}" for line in details))
    lines += [[]] if form == "text" and lines else []
    console.write(sys.stdout, lines, may_style=form == "text")
    _tell(sys.stdout if form == "text" else sys.stderr, *outcome.problems, outcome.summary())
    if not outcome.workers:
        _tell(sys.stderr, _WHY_NO_WORKER)


def _show_diff(outcome: Outcome) -> None:
    """Write the patch to stdout, as bytes, and to stderr the findings that it does not mend."""
    from .._check import patching

    patch, mended = patching.make_patch(outcome.findings)
    sys.stdout.buffer.write(patch)
    sys.stdout.buffer.flush()
    if left := [finding for finding in outcome.findings if finding not in mended]:
        console.write(sys.stderr, console.plain(output.as_text(left), ""))
    if outcome.findings:
        again = " Apply it, and check again." * bool(mended)
        _tell(sys.stderr, f"The patch mends {len(mended)} of {len(outcome.findings)}.{again}")


def _tell(stream: IO[str], *texts: str) -> None:
    lines = (f"spawnsafe check: {console.printable(text)}" for text in texts)
    console.write(stream, console.plain(*lines))
