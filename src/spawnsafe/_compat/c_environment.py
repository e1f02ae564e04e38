"""Reads and writes the environment that C code and subprocesses see, as opposed to `os.environ`.

`os.putenv`, `os.unsetenv` and C's `setenv` change the real environment and leave `os.environ` as it
was. A forked child inherits both, so a worker is given these *hidden changes* too.
"""

from __future__ import annotations

import functools
import itertools
import operator
import os
import sys
from typing import Any

from .. import _state

Changes = dict[str, str | None]  # By name, the real value, or None where there is none.

_system: Any = sys.modules[os.name]  # Its `putenv` is neither our wrapper nor the program's mock.
_applied: Changes = _state.container({})  # What `apply` has last set in this process.


def hidden_changes() -> Changes:
    """Return the variables in which the real environment differs from `os.environ`."""
    real: dict[str, str] = {}
    for entry in _entries():
        name, has_value, value = entry.partition("=")
        if name and has_value:  # Windows keeps each drive's folder in an entry like "=C:=C:\".
            real.setdefault(name.upper() if sys.platform == "win32" else name, value)
    visible = dict(os.environ)
    return {k: real.get(k) for k in real.keys() | visible.keys() if real.get(k) != visible.get(k)}


def known_changes() -> Changes:
    """Return `hidden_changes`, or only those that `apply` has made if that saves importing ctypes.

    A reusable DataLoader worker, in which the program's code has run, has ctypes through torch.
    """
    return hidden_changes() if "ctypes" in sys.modules else _applied.copy()


def apply(changes: Changes) -> None:
    """Change the real environment, and not `os.environ`."""
    for name, value in changes.items():
        if value is None:
            _system.unsetenv(name)
        else:
            _system.putenv(name, value)
    _applied.clear()
    _applied.update(changes)


def _entries() -> list[str]:
    """Return each "NAME=value" of the real environment."""
    import ctypes

    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.GetEnvironmentStringsW.restype = ctypes.c_void_p
        block = at = kernel.GetEnvironmentStringsW()
        entries = []
        while length := kernel.lstrlenW(ctypes.c_void_p(at)):
            entries.append(ctypes.wstring_at(at, length))
            at += (length + 1) * ctypes.sizeof(ctypes.c_wchar)
        kernel.FreeEnvironmentStringsW(ctypes.c_void_p(block))
        return entries
    else:
        # No bytecode runs while the array is read, so no other thread's `putenv` can move it.
        is_entry = functools.partial(operator.is_not, None)
        environ = _environ()
        return list(map(os.fsdecode, list(itertools.takewhile(is_entry, environ or ()))))


@functools.cache
def _environ() -> Any:
    """Return C's variable `environ`, a pointer to an array that ends with NULL."""
    import ctypes

    array, library = ctypes.POINTER(ctypes.c_char_p), ctypes.CDLL(None)
    if sys.platform == "darwin":  # There, only the main program can link to `environ`.
        return array.from_address(ctypes.CFUNCTYPE(ctypes.c_void_p)(("_NSGetEnviron", library))())
    else:
        return array.in_dll(library, "environ")
