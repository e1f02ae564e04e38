"""Drops what a worker's imports print: under fork, the parent alone runs them."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

from .._cpython import mp


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Mute stdout and stderr, and keep the stream objects, which libraries hold on to."""
    with contextlib.ExitStack() as stack:
        mp.flush_streams()
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            # Libraries ask a terminal about itself, and Python cannot write to a Windows console
            # whose descriptor has been replaced.
            if os.isatty(number) and type(stream) is io.TextIOWrapper:
                stack.enter_context(_not_writing(stream))
            else:
                with contextlib.suppress(OSError):  # It is closed.
                    stack.enter_context(_leading_nowhere(number))
        stack.callback(mp.flush_streams)
        yield


@contextlib.contextmanager
def _not_writing(stream: Any) -> Iterator[None]:
    def write(text: str) -> int:
        return len(text) if vars(stream).get("write") is write else int(stream.write(text))

    stream.write = write
    try:
        yield
    finally:
        if vars(stream).get("write") is write:
            del stream.write


@contextlib.contextmanager
def _leading_nowhere(number: int) -> Iterator[None]:
    original = os.dup(number)
    try:
        with io.FileIO(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), number)
        yield
    finally:
        os.dup2(original, number)
        os.close(original)
