"""Waits for the program as a child process, where the command cannot be replaced by it.

That is so for `run` on Windows, and for `check` and `run --verify`, which print results afterwards.
It is apart from `run.py`, whose every import adds to the start of every program.
"""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator

if sys.platform == "win32":

    def run_on_windows(command: list[str], environment: dict[str, str]) -> int:
        import ctypes

        from .._compat import windows

        command = [windows.bypass_redirector(command[0], environment), *command[1:]]
        for number in (signal.SIGINT, signal.SIGBREAK):  # The console sends the program these too.
            signal.signal(number, lambda *_: None)
        with subprocess.Popen(command, env=environment, close_fds=False) as child:
            windows.end_with_this_process(int(child._handle))  # type: ignore[attr-defined]
            return ctypes.c_int32(child.wait()).value  # `sys.exit` takes a signed 32-bit number.


@contextlib.contextmanager
def passing_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Pass SIGTERM and SIGHUP on to `child`, while `check` or `verify` waits to print results."""
    if sys.platform == "win32":
        from .._compat import windows

        windows.end_with_this_process(int(child._handle))  # type: ignore[attr-defined]
    stopping = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    before = {n: signal.signal(n, lambda number, _: child.send_signal(number)) for n in stopping}
    before[signal.SIGINT] = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches both.
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
