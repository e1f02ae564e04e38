"""Starts an interpreter on POSIX that runs stock `spawn_main`, with our hash seed."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from multiprocessing import spawn as stock
from multiprocessing import util

from .._cpython import mp
from . import birthmarks, bootstrap

assert sys.platform != "win32"

_LONGEST_WAIT_MS = 400
_FEW_CORES = 8  # With more, a pool is seldom larger, and each gate would cost a descriptor.


def spawn(
    orders_end: int, descriptors: Iterable[int], blocked: Iterable[int], gate: int | None = None
) -> int:
    """Start the interpreter, with some signals blocked, and return its pid.

    It first waits a while for `gate`, if that is given, to reach its end.
    """
    command = mp.worker_command(pipe_handle=orders_end)
    passed = {orders_end, *descriptors}
    if "-c" in command:  # A frozen program has no such option.
        first = "import gc; gc.disable(); "
        if gate is not None:
            first += "import posix, select; gate = select.poll(); "
            first += f"gate.register({gate}); gate.poll({_LONGEST_WAIT_MS}); posix.close({gate}); "
            passed.add(gate)
        command[command.index("-c") + 1] = first + command[command.index("-c") + 1]
    os.putenv("PYTHONHASHSEED", bootstrap.hash_seed)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        return util.spawnv_passfds(stock.get_executable(), command, list(passed))  # type: ignore[arg-type,unused-ignore]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if "PYTHONHASHSEED" in os.environ:
            os.putenv("PYTHONHASHSEED", os.environ["PYTHONHASHSEED"])


class Turns:
    """Lets only as many of a pool's interpreters come up at once as there are cores.

    The last is up no later for that, and the first can take tasks much sooner. None waits for
    long, since the one before it may itself be waiting for a disk.
    """

    def __init__(self) -> None:
        self._cores = len(birthmarks.processors() or range(os.cpu_count() or 1))
        self._gates: list[io.FileIO] = []

    @contextlib.contextmanager
    def take(self) -> Iterator[tuple[int | None, int | None]]:
        """Yield the gate at which a new worker waits, and the end that it closes once it is up."""
        if self._cores > _FEW_CORES:
            yield None, None
            return
        with contextlib.ExitStack() as stack:
            gate = None
            if len(self._gates) >= self._cores:
                gate = stack.enter_context(self._gates.pop(0)).fileno()
            next_gate, turn = os.pipe()
            stack.callback(os.close, turn)
            self._gates.append(io.FileIO(next_gate))
            yield gate, turn

    def __del__(self) -> None:
        for gate in self._gates:
            gate.close()
