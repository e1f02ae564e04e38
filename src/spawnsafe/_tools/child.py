"""Runs a program beneath a command that has something to say when it has ended."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator


def execute(command: list[str], environment: dict[str, str]) -> int:
    """Run a command on this process's streams, and return its exit status."""
    with subprocess.Popen(command, env=environment) as child, passing_signals(child):
        return child.wait()


@contextlib.contextmanager
def passing_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Have the child end when this process is told to."""
    if sys.platform == "win32":
        from .._cpython import jobs

        jobs.end_with_this_process(int(child._handle))  # type: ignore[attr-defined]
    stopping = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    before = {n: signal.signal(n, lambda number, _: child.send_signal(number)) for n in stopping}
    before[signal.SIGINT] = signal.signal(
        signal.SIGINT, lambda *_: None
    )  # The program gets it too.
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
