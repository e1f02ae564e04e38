"""Runs a function in a thread that Linux keeps from changing any file, even from compiled code.

The kernel's Landlock does that. It binds one thread, and those that this starts, for good.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # System calls, on every processor.
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _CHANGE_FOLDER, _TRUNCATE = 1 << 1, 0b1111111111 << 4, 1 << 14  # LANDLOCK_ACCESS_FS_*.
_FIRST_WITH_TRUNCATE = 3  # The version of Linux 6.2.


def _call(number: int, *arguments: bytes | int | None) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def is_available() -> bool:
    try:
        is_linux = sys.platform == "linux"
        return is_linux and _call(_CREATE_RULESET, None, 0, _ASK_VERSION) >= _FIRST_WITH_TRUNCATE
    except OSError:
        return False


def call_confined(function: Callable[[], _T], scratch: str) -> _T:
    """Return `function()`, which can write only to devices, and in the folder `scratch`."""

    def confined() -> _T:
        every_change = _WRITE_FILE | _CHANGE_FOLDER | _TRUNCATE
        ruleset = _call(_CREATE_RULESET, struct.pack("Q", every_change), 8, 0)
        devices = [entry.path for entry in os.scandir("/dev") if entry.name != "shm"]
        allowed = {scratch: every_change} | dict.fromkeys(devices, _WRITE_FILE)
        for path, rights in allowed.items():
            if not os.path.islink(path) or path == scratch:  # /dev/stdout may lead to a file.
                place = os.open(path, getattr(os, "O_PATH", 0))
                _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
                os.close(place)
        ctypes.CDLL(None).prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)
        return function()

    with ThreadPoolExecutor(1, "spawnsafe") as executor:
        return executor.submit(confined).result()
