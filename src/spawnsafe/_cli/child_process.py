"""Waits for the program as a child process, where the command cannot be replaced by it.

That is so for `run` on Windows, and for `check` and `run --verify`, which print results afterwards.
It is apart from `run.py`, whose every import adds to the start of every program.
"""

from __future__ import annotations

import signal
import subprocess
import sys

if sys.platform == "win32":
    import ctypes

    from .._compat import windows

    def run_on_windows(command: list[str], environment: dict[str, str]) -> int:
        command = [windows.bypass_redirector(command[0], environment), *command[1:]]
        for number in (signal.SIGINT, signal.SIGBREAK):  # The console sends the program these too.
            signal.signal(number, lambda *_: None)
        with subprocess.Popen(command, env=environment, close_fds=False) as child:
            return ctypes.c_int32(wait(child)).value  # `sys.exit` takes a signed 32-bit number.


def wait(child: subprocess.Popen[bytes]) -> int:
    """Return the status of `child`, to which SIGTERM and SIGHUP are passed on meanwhile."""
    if sys.platform == "win32":
        windows.end_with_this_process(int(child._handle))  # type: ignore[attr-defined]
    stopping = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    before = {n: signal.signal(n, lambda number, _: child.send_signal(number)) for n in stopping}
    before[signal.SIGINT] = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches both.
    try:
        return child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
