"""Windows cannot replace a process, so `spawnsafe run` waits for the program as its stand-in."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import signal
import subprocess

from .._compat import windows


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """Run a command on our console and streams, and return its exit status."""
    command = [windows.bypass_redirector(command[0], environment), *command[1:]]
    for number in (signal.SIGINT, signal.SIGBREAK):  # The console sends these to the program too.
        signal.signal(number, lambda *_: None)
    with subprocess.Popen(command, env=environment, close_fds=False) as program:
        windows.end_with_this_process(int(program._handle))  # type: ignore[attr-defined]
        return ctypes.c_int32(program.wait()).value
