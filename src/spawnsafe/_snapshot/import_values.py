"""The numbers and strings that imports have given to libraries' globals.

A worker's import may compute others: the time, a uuid, or a setting of another library's that the
program had changed before this one was imported.
"""

from __future__ import annotations

import atexit
import marshal
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .._cpython.layout import SCALARS
from .._libraries import baseline, storage
from .._records import NamedTuple
from . import choices
from .library_state import is_denied

_LONGEST_CONSTANT, _LARGEST = 64, 300


class _Digest(NamedTuple):
    rows: tuple[Any, ...]  # Of the group from which it was made.
    overrides: dict[str, bool]
    values: bytes
    constants: dict[int, tuple[str, str, str]]


_digests: dict[int, _Digest] = {}  # By the group's first number.


def marshalled() -> list[bytes]:
    """Return dicts of the values by module and name."""
    return [_digest(group).values for group in _groups() if group.is_exact and group.package]


def constants() -> dict[int, tuple[str, str, str]]:
    """Return by id the strings that a library may compare by identity, as argparse does SUPPRESS.

    Each comes with its module and name.
    """
    found: dict[int, tuple[str, str, str]] = {}
    for group in reversed(_groups()):
        found.update(_digest(group).constants)
    return found


def _groups() -> list[baseline.Group]:
    return [group for group in baseline.groups() if group.storage is storage.GLOBALS]


def _digest(group: baseline.Group) -> _Digest:
    known, rows = _digests.get(group.first_number), tuple(group.values)
    is_current = known is not None and known.overrides == choices.library_overrides
    if known is None or not is_current or not storage.are_identical(known.rows, rows):
        names = (baseline.module_names[id(namespace)] for namespace in group.objects)
        modules = zip(names, group.keys, group.values, strict=True)
        values = {name: dict(_plain(name, *row)) for name, *row in modules}
        named = {
            id(value): (module, key, value)
            for module, own in reversed(values.items())
            for key, value in own.items()
            if type(value) is str and key.isupper() and 1 < len(value) < _LONGEST_CONSTANT
        }
        known = _Digest(rows, choices.library_overrides.copy(), marshal.dumps(values), named)
        _digests[group.first_number] = known
    return known


def _plain(module: str, keys: Iterable[Any], values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for key, value in zip(keys, values, strict=False):
        if id(type(value)) in SCALARS and type(key) is str and not key.startswith("__"):
            is_local = type(value) is int and (abs(value) >= 1 << 32)  # An id, or a hash.
            is_small = sys.getsizeof(value) < _LARGEST
            if is_small and not is_local and not is_denied(f"{module}.{key}"):
                yield key, value


atexit.register(_digests.clear)
