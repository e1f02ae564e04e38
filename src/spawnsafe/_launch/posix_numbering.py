"""Gives a POSIX worker's descriptors the numbers that they have in the parent, as fork does.

A program may keep a number apart from its file, as servers do in `{sock.fileno(): handler}`. So a
descriptor that travels gets the parent's number. Each other number that the parent has open is
*reserved*: it holds a descriptor on which reading and writing fail, so that no file which the
worker opens can take it. A fork server or reusable worker cannot move a descriptor that one of its
libraries has opened. It keeps those at high numbers, and declines a start that needs one of them.
"""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import _socket
import contextlib
import itertools
import os
import resource
from collections.abc import Collection, Iterator

from .._compat import descriptor_table
from .start_messages import Numbering

_LOW_NUMBERS = 512  # `select` fails for descriptors from 1024, so libraries' must stay below that.
_SPARE_NUMBERS = 32
_LEAST_ROOM = 64  # Free numbers that a worker needs, to import and to map its snapshot.


def has_room_for(numbering: Numbering, movable: Collection[int]) -> bool:
    """Whether all the numbers are free in this process, or held by `movable` descriptors."""
    wanted = {*numbering.passed, *numbering.reserved}.difference(movable)
    return not any(map(descriptor_table.is_open, wanted))


def renumber(numbering: Numbering, handles: list[int], *others: int) -> list[int]:
    """Apply a numbering. `handles` is changed in place, and the new `others` are returned.

    The descriptors in both lists that get no number of the parent's move out of the way.
    """
    _make_room(numbering)
    now_at = {first: first for first in (*handles, *others)}  # By each one's first number.
    occupants = now_at.copy()  # The reverse: by present number, the first number.

    def vacate(number: int) -> None:
        if (first := occupants.pop(number, None)) is not None:
            now_at[first] = os.dup(number)
            occupants[now_at[first]] = first

    for number, index in numbering.passed.items():
        first = handles[index]
        if now_at[first] != number:
            vacate(number)
            os.dup2(now_at[first], number)
            os.close(now_at[first])
            del occupants[now_at[first]]
            now_at[first], occupants[number] = number, first
    if numbering.reserved:
        unusable = _unusable_descriptor()
        # The free numbers are filled first, so that `vacate` cannot choose a reserved one.
        for number in itertools.filterfalse(descriptor_table.is_open, numbering.reserved):
            with contextlib.suppress(OSError):  # The program has lowered its limit below `number`.
                os.dup2(unusable, number, inheritable=False)
        for number in occupants.keys() & numbering.reserved:
            vacate(number)
            os.dup2(unusable, number, inheritable=False)
        if unusable not in numbering.reserved:
            os.close(unusable)
    for number in occupants.keys() - {0, 1, 2}:
        os.set_inheritable(number, number in numbering.inheritable)
    handles[:] = map(now_at.__getitem__, handles)
    return [now_at[first] for first in others]


def _make_room(numbering: Numbering) -> None:
    """Raise a tight limit by the reserved numbers, which a worker of stock spawn could use."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < len(numbering.passed) + len(numbering.reserved) + _LEAST_ROOM:
        raised = soft + len(numbering.reserved)
        raised = raised if hard == resource.RLIM_INFINITY else min(raised, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))


def _unusable_descriptor() -> int:
    """Return a socket that is connected to nothing or, on Linux, just a path to one.

    Unlike the null device, it cannot be read, written, or opened again through /dev/fd.
    """
    number = _socket.socket(_socket.AF_UNIX).detach()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # There is no /proc.
            path = os.open(f"/proc/self/fd/{number}", os.O_PATH)  # Any use of it raises EBADF.
            os.dup2(path, number, inheritable=False)
            os.close(path)
    return number


def with_spare_numbers(numbering: Numbering) -> Numbering:
    """Reserve the next free numbers too, which the parent may be using at a later start.

    A reusable worker does that, so that what its libraries open and keep lies beyond those.
    """
    in_use = {*numbering.passed, *numbering.reserved}
    free = itertools.filterfalse(in_use.__contains__, range(3, _end_of_low_numbers()))
    spare = itertools.islice(free, _SPARE_NUMBERS)
    return numbering._replace(reserved=[*numbering.reserved, *spare])


@contextlib.contextmanager
def low_numbers_taken() -> Iterator[None]:
    """Give what libraries open in this block numbers that starts seldom need."""
    taken, end = [os.open(os.devnull, os.O_RDONLY)], _end_of_low_numbers()
    try:
        while taken[-1] < end:
            taken.append(os.dup(taken[0]))
        yield
    finally:
        for number in taken:
            os.close(number)


def _end_of_low_numbers() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _LOW_NUMBERS if soft == resource.RLIM_INFINITY else min(_LOW_NUMBERS, soft // 2)
