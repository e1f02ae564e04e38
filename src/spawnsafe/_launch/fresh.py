"""Starts an interpreter on POSIX that runs stock `spawn_main`, with our hash seed."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterable
from multiprocessing import spawn as stock
from multiprocessing import util

from . import bootstrap

assert sys.platform != "win32"


def spawn(orders_end: int, descriptors: Iterable[int], blocked: Iterable[int]) -> int:
    """Start the interpreter, with some signals blocked, and return its pid."""
    command = stock.get_command_line(pipe_handle=orders_end)
    os.putenv("PYTHONHASHSEED", bootstrap.hash_seed)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        passed = list({orders_end, *descriptors})
        return util.spawnv_passfds(stock.get_executable(), command, passed)  # type: ignore[arg-type,unused-ignore]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if "PYTHONHASHSEED" in os.environ:
            os.putenv("PYTHONHASHSEED", os.environ["PYTHONHASHSEED"])
