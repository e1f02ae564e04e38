"""Makes sure that an error which the program swallows is still printed, once."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from typing import Any

from .. import _lifetime
from .._cpython import forks


class Notice(str):
    """An error's message, which prints itself if the error goes away and nobody has read it."""

    def __str__(self) -> str:
        text = str.__str__(self)
        _read.add(text)
        return text

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return notice, (str(self),)  # It is now the receiver's to show.

    def __del__(self) -> None:
        if self not in _read:
            tell(f"process {os.getpid()} caught this error and went on: {self!s}")


_living: weakref.WeakValueDictionary[str, Notice] = weakref.WeakValueDictionary()
_read: set[str] = set()
_lifetime.at_end(_read.clear)


def notice(text: str) -> Notice:
    """Return the message for an error. Errors with the same text share one."""
    found = _living.get(text)
    if found is None:
        found = _living[text] = Notice(text)
    return found


def print_unread() -> None:
    """Print the errors that the program still holds and has never shown."""
    if _living:
        for held in list(_living.values()):
            held.__del__()


class Reminder:
    """Prints an error that was meant for a waiting call, if it goes away and none has raised it."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __del__(self) -> None:
        if self._error.__traceback__ is None:
            tell(f"a task failed, and nothing asked for its result: {self._error}")


def tell(text: str) -> None:
    """Print a line for the user, if there is anywhere to print it."""
    # A forked child would inherit the stream's lock, held.
    with contextlib.suppress(AttributeError, OSError, ValueError), forks.forking:
        sys.stderr.write(f"spawnsafe: {text}\n")
        sys.stderr.flush()
