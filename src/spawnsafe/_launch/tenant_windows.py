"""How a worker that is used again reports its end, and gets its next orders, on Windows."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import os
import pickle
from multiprocessing.connection import PipeConnection
from typing import Any

from . import footprint
from .orders import Orders


def passed_streams() -> tuple[int, ...]:
    """Return the streams that come with each life. Python cannot write to a replaced console."""
    return tuple(number for number in (1, 2) if not os.isatty(number))


class Door:
    """One pipe serves every life."""

    def __init__(self, handle: int) -> None:
        self._pipe: Any = PipeConnection(handle)
        self._streams = passed_streams()

    def next_orders(self, parent_sentinel: int) -> tuple[Orders, list[Any], int]:
        """Report a clean end, and wait. Raises EOFError if there is no more work."""
        footprint.release_streams(self._streams)
        os.chdir(os.path.abspath(os.sep))  # A process's current folder cannot be deleted.
        self._pipe.send_bytes(b"idle")
        orders, handles = pickle.loads(self._pipe.recv_bytes())
        self._pipe.send_bytes(b"busy")
        return orders, handles, parent_sentinel
