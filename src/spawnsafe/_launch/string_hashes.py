"""Warns, in the parent, if the program uses `hash()` and its workers cannot have its hash seed.

An interpreter's seed is chosen as it starts. Only `spawnsafe run` or PYTHONHASHSEED can make that
one which another interpreter can be given.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from itertools import islice, repeat
from types import CodeType

from .._inspect import bytecode
from .._inspect.ownership import carried_by_value
from .._snapshot import worker_options
from .._snapshot.program import Program
from .._snapshot.reporting import Loss, warn_of_losses
from . import bootstrap

_COMPARED_BYTES = 8
_OTHER_SEED = Loss(
    "hash()",
    "of a string is not the same in workers as in their parent.",
    "Python chose this process's hash seed before spawnsafe was on.",
    "If that matters, use `spawnsafe run`, set PYTHONHASHSEED before Python starts, or use"
    " zlib.crc32.",
)


def warn_if_they_differ() -> None:
    if not _is_own_seed(int(bootstrap.hash_seed.value)):
        worker_options.has_other_hash_seed.value = True
        program = Program()
        is_shadowed = any("hash" in namespace for namespace in program.globals.values())
        # Django's own modules travel as the user's do.
        theirs = {program.globals.get(name, {}).get("__file__") for name in carried_by_value}
        if not is_shadowed and program.found_in_code(_files_calling_hash).keys() - theirs:
            warn_of_losses([_OTHER_SEED])


def _files_calling_hash(code: CodeType) -> list[str]:
    """`__hash__` methods do not count, since a worker fills its dicts and sets anew."""
    naming = (member for member in bytecode.family(code) if "hash" in member.co_names)
    callers = (member for member in naming if "hash" in bytecode.read_globals(member))
    return [member.co_filename for member in callers if member.co_name != "__hash__"]


@functools.cache
def _is_own_seed(seed: int) -> bool:
    """The variable cannot tell, since a "seed everything" helper sets it when it is too late."""
    import ctypes

    secret = (ctypes.c_ubyte * _COMPARED_BYTES).in_dll(ctypes.pythonapi, "_Py_HashSecret")
    return list(secret) == list(islice(_secret_for(seed), _COMPARED_BYTES))


def _secret_for(seed: int) -> Iterator[int]:
    """Yield the bytes that CPython derives from a seed, with a linear congruential generator."""
    yield from () if seed else repeat(0)  # 0 turns randomisation off.
    while True:
        seed = (seed * 214013 + 2531011) % 2**32
        yield seed >> 16 & 0xFF
