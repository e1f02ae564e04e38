"""How a worker that is used again reports its end, and gets its next orders, on POSIX."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import os
import pickle
import signal
import socket
from typing import Any

from . import footprint
from .link import Link, report_exit
from .orders import Orders


class Door:
    """Each life has pipes of its own for orders and exit code, as any other worker has."""

    def __init__(self, link: int, exit_end: int) -> None:
        self._link = Link(socket.socket(fileno=link))
        self._exit_end = exit_end
        os.set_inheritable(exit_end, False)

    def next_orders(self, parent_sentinel: int) -> tuple[Orders, list[Any], int]:
        """Report a clean end, and wait. Raises EOFError if there is no more work."""
        footprint.release_streams(range(3))
        os.close(parent_sentinel)
        report_exit(self._exit_end, 0)
        (blocked, umask), (orders_end, self._exit_end, *handles) = self._link.receive()
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.umask(umask)
        self._link.send(None)
        with open(orders_end, "rb", closefd=False) as pipe:
            return pickle.load(pipe), handles, orders_end
