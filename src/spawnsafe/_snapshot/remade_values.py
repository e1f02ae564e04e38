"""Sums up a value, so that a worker can tell whether a rerun has made the same one again."""

from __future__ import annotations

import binascii
import pickle
from types import GeneratorType
from typing import Any

from .._adapters.registry import CHECKSUMS
from .._compat import layout
from .._compat.records import NamedTuple
from .._inspect import graph, names
from .._pickling import placeholder
from .._pickling.recipes import find_for_class


class Pickled(NamedTuple):
    """The checksum of a value of which a worker has a copy. That stays if the new one differs."""

    size: int
    crc: int

    @classmethod
    def of(cls, pickled: bytes) -> Pickled:
        return cls(len(pickled), binascii.crc32(pickled))

    def matches(self, value: object) -> bool:
        try:
            return self == Pickled.of(pickle.dumps(value))
        except Exception:  # The value that was recorded could be pickled.
            return False


def kind_of(obj: object) -> str | None:
    """Return the name of a value's class, its own if it is a class, or None if loading failed."""
    if id(obj) in placeholder.failed:
        return None
    return names.name_of(obj if issubclass(type(obj), type) else type(obj))[1]


def progress_of(obj: Any) -> object:
    """Return how far a generator has got, the digest of one of hashlib's objects, or None."""
    if layout.module_name_of(type(obj)).startswith(("_hashlib", "_blake2", "_sha", "_md5")):
        return obj.digest() if obj.digest_size else obj.digest(32)
    if type(obj) is not GeneratorType or obj.gi_frame is None:
        return None
    values = obj.gi_frame.f_locals.items()
    return obj.gi_frame.f_lasti, {k: v for k, v in values if graph.is_plain(v)}


def checksum_of(obj: object) -> object:
    """Return a checksum of all of a value's contents, or None if there is no way to take one."""
    checksum = find_for_class(CHECKSUMS, type(obj))
    try:
        return progress_of(obj) if type(progress_of(obj)) is bytes else checksum and checksum(obj)
    except Exception:
        return float("nan")  # It equals no checksum.
