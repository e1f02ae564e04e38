"""Gives the sets that a worker has loaded the hash tables that they have in the parent.

A set's order is that of its table, and depends on all that was ever added and removed. Pickle and
marshal only add the members to a new set. So the parent sends each set's `Table` too, and `arrange`
moves every member to its slot there. That is possible if the members have the parent's hashes,
which rules out those that are hashed by `id`, and strings if the hash seeds differ.

This relies on `PySetObject`: after the header come `fill`, `used`, `mask`, `table`, `hash`,
`finger` and `smalltable`. A slot is two words: a key and its hash. A removal leaves a *dummy*.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import struct
from collections.abc import Iterable, Sequence
from itertools import chain, compress, count, repeat
from operator import mul, ne
from types import CodeType
from typing import Any

from .._compat import struct_access
from .._compat.layout import SCALARS, WORD, c_api
from .._inspect import bytecode
from .recipes import Call

# The bytes of the slots; the slot at which `pop` goes on; and the members whose hash is not unique.
Table = tuple[bytes, int, tuple[Any, ...]]
SETS = (set, frozenset)

_FILL, _USED, _MASK, _TABLE, _HASH, _FINGER, _SMALL_TABLE = range(7)  # In words, after the header.
_SMALL_SLOTS = 8
_DUMMY_HASH = 2 ** (8 * WORD) - 1  # It is -1, which no object has.


def _address_of(members: object, field: int) -> int:
    return id(members) + object.__basicsize__ + field * WORD


def _fields(members: object) -> memoryview:
    return struct_access.words_from(_address_of(members, _FILL), _SMALL_TABLE)


def _slots(fields: memoryview) -> memoryview:
    return struct_access.words_from(fields[_TABLE], 2 * (fields[_MASK] + 1))


@functools.cache
def _dummy() -> int:
    """Return the address of the dummy key, or 0 if sets are not laid out as described."""
    sample = {1, 2}
    sample.remove(1)
    fields = _fields(sample)
    if fields[:_HASH].tolist() != [2, 1, _SMALL_SLOTS - 1, _address_of(sample, _SMALL_TABLE)]:
        return 0
    dummy, *rest = _slots(fields)[2:6]
    return dummy if rest == [_DUMMY_HASH, id(2), 2] else 0


def with_an_order(sets: Iterable[Any]) -> list[Any]:
    """Return, once each, those of some sets that have or have had more than one member."""
    distinct = list({id(members): members for members in sets}.values())
    if not distinct or not _dummy():
        return []
    return list(compress(distinct, _have_had_several(distinct)))


def _have_had_several(sets: list[Any]) -> Iterable[bool]:
    return map((1).__lt__, struct_access.words_at(sets, object.__basicsize__))


def needing_tables(sets: list[Any]) -> list[int]:
    """Return the indexes of the sets that get another table if their members are added in order."""
    if not _dummy():
        return []
    if len(sets) == 1 or not SCALARS.issuperset(map(id, map(type, chain.from_iterable(sets)))):
        return list(compress(count(), _have_had_several(sets)))  # No `__hash__` of theirs may run.
    copies = list(map(set, map(iter, sets)))
    return list(compress(count(), map(ne, _raw_tables(sets), _raw_tables(copies))))


def _raw_tables(sets: list[Any]) -> Iterable[tuple[bytes, int]]:
    """Yield the slots and the finger of each set."""
    offsets = (object.__basicsize__ + field * WORD for field in (_TABLE, _MASK, _FINGER))
    addresses, masks, fingers = (struct_access.words_at(sets, offset) for offset in offsets)
    lengths = map(mul, map((1).__add__, masks), repeat(2))
    return zip(struct_access.copies_of_words(addresses, lengths), fingers, strict=True)


def tables_of(sets: list[Any]) -> list[Table]:
    """Return the sets' tables. Those with the very same members in each slot share one."""
    raw = list(_raw_tables(sets))
    tables = {key: table_of(each) for key, each in dict(zip(raw, sets, strict=True)).items()}
    return list(map(tables.__getitem__, raw))


def table_of(members: Any) -> Table:
    fields = _fields(members)
    slots = _slots(fields)
    # Besides the members' hashes, there are 0 for the free slots, and the dummies' hash.
    may_have_ties = len(set(slots[1::2])) < fields[_USED] + 1 + (fields[_FILL] > fields[_USED])
    ties = tuple(_tied(members, _hashes(slots))) if may_have_ties else ()
    return slots.tobytes(), fields[_FINGER], ties


def _hashes(slots: memoryview) -> list[int]:
    """Return the members' hashes, in their order."""
    return list(filter(_DUMMY_HASH.__ne__, compress(slots[1::2], slots[::2])))


def _tied(members: Any, hashes: list[int]) -> Iterable[Any]:
    """Return the members that share their hash with another."""
    counts = collections.Counter(hashes)
    base = set if issubclass(type(members), set) else frozenset
    return compress(base.__iter__(members), map((1).__lt__, map(counts.__getitem__, hashes)))


def step_for(sets: Iterable[Any]) -> Call | None:
    """Return what arranges the copies of some sets as it is loaded, or None if none needs it."""
    ordered = with_an_order(sets)
    return Call(arrange, tuple(ordered), tuple(map(table_of, ordered))) if ordered else None


def arrange(sets: Sequence[Any], tables: Sequence[Table]) -> None:
    """In a worker, give each set its table, unless it has other hashes or has failed to load."""
    # Many sets may have the very same members, as pydantic's sets of field names do.
    done: dict[tuple[bytes, int], bytes] = {}  # By the slots before, and the id of the table.
    for members, table in zip(sets, tables, strict=True):
        if issubclass(type(members), SETS) and _dummy():
            (contents, finger, ties), fields = table, _fields(members)
            slots = _slots(fields)
            key = (slots.tobytes(), id(table))
            if key in done:
                struct_access.overwrite(fields[_TABLE], done[key])
            elif ties or slots[1::2] != memoryview(contents).cast("P")[1::2]:
                with contextlib.suppress(Exception):  # The `__eq__` of a tied member has raised.
                    _rearrange(members, bytearray(contents), ties)
                if len(key[0]) == len(contents) and fields[_FILL] == fields[_USED]:
                    done[key] = _slots(fields).tobytes()
            if finger:
                struct_access.overwrite(_address_of(members, _FINGER), struct.pack("P", finger))


def _rearrange(members: Any, contents: bytearray, ties: tuple[Any, ...]) -> None:
    wanted, present = memoryview(contents).cast("P"), _slots(_fields(members))
    hashes = _hashes(present)
    if sorted(hashes) != sorted(_hashes(wanted)):
        return
    keys = dict(zip(compress(present[1::2], present[::2]), filter(None, present[::2]), strict=True))
    keys[_DUMMY_HASH] = _dummy()
    addresses = {member: id(member) for member in _tied(members, hashes)} if ties else {}
    tied_hashes = {h for h, n in collections.Counter(hashes).items() if n > 1} if ties else ()
    tied_keys = map(addresses.__getitem__, ties)
    filled = list(compress(count(0, 2), wanted[::2]))
    for at in filled:
        wanted[at] = next(tied_keys) if wanted[at + 1] in tied_hashes else keys[wanted[at + 1]]
    _replace_table(members, contents, len(filled))


def _replace_table(members: object, contents: bytearray, fill: int) -> None:
    allocate, free = _allocator()
    small, fields = _address_of(members, _SMALL_TABLE), _fields(members)
    old, slots = fields[_TABLE], len(contents) // (2 * WORD)
    new = old if slots == fields[_MASK] + 1 else small if slots == _SMALL_SLOTS else None
    if (new := new or allocate(len(contents))) is None:
        raise MemoryError
    header = struct.pack("4P", fill, fields[_USED], slots - 1, new)
    struct_access.overwrite(new, contents)
    # One write, since the collector could otherwise find a table and a mask that do not agree.
    struct_access.overwrite(_address_of(members, _FILL), header)
    if old not in (small, new):
        free(old)


@functools.cache
def _allocator() -> tuple[Any, Any]:
    import ctypes

    allocate = c_api("PyMem_Malloc", ctypes.c_void_p, ctypes.c_size_t)
    return allocate, c_api("PyMem_Free", None, ctypes.c_void_p)


def _constants_in(code: CodeType) -> list[frozenset[Any]]:
    """Return the sets that the compiler has made for literals such as `{8, 0, 16}`."""
    constants = (value for member in bytecode.family(code) for value in member.co_consts)
    return [value for value in constants if type(value) is frozenset]


def steps_for_code(code: CodeType) -> list[Call]:
    """Return the steps that arrange the constants in the copy of some code."""
    constants = _constants_in(code)
    if not constants or not _dummy():
        return []
    return [Call(_arrange_constants, code, list(map(table_of, constants)))]


def _arrange_constants(code: CodeType, tables: Sequence[Table]) -> None:
    arrange(_constants_in(code), tables)
