"""Translates, in a worker, the `id()`s in the messages that it sends and receives.

A snapshot turns each id that the program has kept into that of the object's copy (see
`_pickling.references`). The same ids may come as tasks, or go back as results. So between processes
they always have the parent's values. Only a worker whose snapshot had ids does any of this.
"""

from __future__ import annotations

import functools
import io
import pickle
import re
from typing import Any

from .. import _state
from . import sending

# From the parent's ids to this worker's. Each is as `pickle.LONG1` writes it.
_incoming: dict[bytes, bytes] = _state.container({}, _state.AT_SNAPSHOT_END)
_LONG = re.compile(rb"\x8a(?=(\x05.{5}|\x06.{6}|\x07.{7}))", re.DOTALL)
_SMALLEST = 1 << 32  # A smaller id cannot be told from ordinary data.


def follow(translated: dict[int, int], pickler: Any) -> None:
    """Translate some ids from now on. `pickler` is multiprocessing's `ForkingPickler`."""
    pairs = (pair for pair in translated.items() if min(pair) >= _SMALLEST)
    _incoming.update((_encoded(old), _encoded(new)) for old, new in pairs)
    outgoing = {new: old for old, new in _incoming.items()}
    sending.translate.value = functools.partial(_translate, table=outgoing)
    if pickler.loads is pickle.loads:
        pickler.loads = staticmethod(loads)


def _encoded(number: int) -> bytes:
    digits = number.to_bytes(number.bit_length() // 8 + 1, "little")
    return bytes([len(digits)]) + digits


def loads(message: Any, /, **options: Any) -> Any:
    return pickle.loads(_translate(message, _incoming), **options)


def _translate(message: Any, table: dict[bytes, bytes]) -> Any:
    """Return a pickle with some of its numbers replaced."""
    if not table or table.keys().isdisjoint(_LONG.findall(message)):
        return message
    import pickletools

    source, pieces = io.BytesIO(message), []
    for opcode, _, start in pickletools.genops(source):
        piece = bytes(message[start : source.tell()])
        if opcode.name == "LONG1":
            piece = pickle.LONG1 + table.get(piece[1:], piece[1:])
        if opcode.name != "FRAME":  # Frames are optional, and their sizes may no longer be right.
            pieces.append(piece)
    return memoryview(b"".join(pieces))
