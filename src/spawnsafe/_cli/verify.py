"""`spawnsafe run --verify`: runs the program as a child, and prints what `_verify` found in it."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .._diagnose import console
from .._launch import bootstrap
from .._verify.comparison import NOT_CARRIED, Difference
from .._verify.session import RESULTS
from . import child_process, run


def verify(python: str, method: str | None, program: list[str], task: str | None) -> int:
    """Return the program's status if it has failed, and otherwise 1 if anything differs, or 0."""
    with tempfile.TemporaryDirectory(prefix="spawnsafe-", ignore_cleanup_errors=True) as folder:
        tasks = bootstrap.join_tasks(task, f"{bootstrap.VERIFY}{folder}")
        try:
            method = method or bootstrap.default_method()
            command, environment = run.prepare(python, method, program, tasks)
            with subprocess.Popen(command, env=environment) as child:
                status = child_process.wait(child)
        except OSError as error:
            _print([f"cannot run {program[0]}: {error.strerror}"])
            return 2
        # Each complete line is from one worker: see `_verify.session`.
        texts = (path.read_bytes() for path in sorted(Path(folder).glob(f"*{RESULTS}")))
        results = [json.loads(line) for text in texts for line in text.split(b"\n")[:-1]]
    differences = {row[0]: Difference(*row) for _, rows, *_ in results for row in rows}.values()
    silent = [d for d in differences if d.in_worker != NOT_CARRIED and not d.is_from_import]
    lines = [
        f"{d.path} is {d.in_parent} in the parent, and {d.in_worker} in a worker." for d in silent
    ]
    if paths := [d.path for d in differences if d.in_worker == NOT_CARRIED]:
        lines.append(f"these stayed behind, and raise if a worker uses them: {', '.join(paths)}")
    if holders := dict.fromkeys(d.path.partition("[")[0] for d in differences if d.is_from_import):
        lines.append(f"each process's import gives these other values: {', '.join(holders)}")
    unseen = {label: path for _, _, by_label, _ in results for label, path in by_label.items()}
    left_out = {d.path for d in differences}
    if shown := [f"{path} ({label})" for label, path in unseen.items() if path not in left_out]:
        lines.append(f"what these keep in compiled code was not compared: {', '.join(shown)}")
    if setters := sorted({name for *_, names in results for name in names}):
        lines.append(f"what these calls have set was not compared: {', '.join(setters)}")
    _print([*lines, _summary([count for count, *_ in results], len(silent))])
    status = 128 - status if status < 0 else status  # A shell gives 128 + N for a signal N.
    return status or (1 if silent else 0)


def _summary(counts: list[int], differences: int) -> str:
    if not counts:
        return "no worker started from a snapshot, so nothing was compared."
    workers = f"{len(counts)} worker{'s' * (len(counts) != 1)}"
    total = f"{differences or 'no'} difference{'s' * (differences != 1)}"
    return f"{total} in {workers}, among {max(counts):,} objects."


def _print(texts: list[str]) -> None:
    lines = (f"spawnsafe verify: {console.printable(text)}" for text in texts)
    console.write(sys.stderr, console.plain(*lines))
