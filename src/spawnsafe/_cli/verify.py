"""`spawnsafe run --verify`: runs the program beneath this process, and prints the differences."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from .._diagnose import console
from .._diagnose.console import printable
from .._launch import bootstrap
from .._verify.comparison import NOT_CARRIED, Difference
from .._verify.session import RESULTS
from . import run
from .run import execute

DIFFERENT = 1


def verify(method: str | None, program: list[str], task: str | None) -> int:
    """Return the program's status if it has failed, and otherwise whether anything differs."""
    with tempfile.TemporaryDirectory(prefix="spawnsafe-", ignore_cleanup_errors=True) as folder:
        tasks = bootstrap.joined(task, f"{bootstrap.VERIFY}{folder}")
        try:
            status = execute(*run.prepare(method or bootstrap.default_method(), program, tasks))
        except OSError as error:
            _tell([f"cannot run {program[0]}: {error.strerror}"])
            return 2
        texts = (path.read_bytes() for path in sorted(Path(folder).glob(f"*{RESULTS}")))
        results = [json.loads(line) for text in texts for line in text.split(b"\n")[:-1]]
    found = {one[0]: Difference(*one) for _, differences in results for one in differences}
    recomputed = [one.path for one in found.values() if one.is_from_import]
    silent = [d for d in found.values() if d.in_worker != NOT_CARRIED and not d.is_from_import]
    lines = [
        f"{path} is {ours} in the parent, and {theirs} in a worker."
        for path, ours, theirs, _ in silent
    ]
    if loud := [one.path for one in found.values() if one.in_worker == NOT_CARRIED]:
        lines.append(f"these stayed behind, and raise if a worker uses them: {', '.join(loud)}")
    if recomputed:
        holders = dict.fromkeys(path.partition("[")[0] for path in recomputed)
        lines.append(f"each process's import gives these other values: {', '.join(holders)}")
    _tell([*lines, _summary([count for count, _ in results], len(silent))])
    return (128 - status if status < 0 else status) or (DIFFERENT if silent else 0)


def _summary(counts: list[int], differences: int) -> str:
    if not counts:
        return "no worker started from a snapshot, so nothing was compared."
    workers = f"{len(counts)} worker{'s' * (len(counts) != 1)}"
    found = f"{differences or 'no'} difference{'s' * (differences != 1)}"
    return f"{found} in {workers}, among {max(counts):,} objects."


def _tell(texts: list[str]) -> None:
    lines = (f"spawnsafe verify: {printable(text)}" for text in texts)
    console.write(sys.stderr, console.plain(*lines))
