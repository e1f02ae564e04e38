"""Compares large stretches of memory, on several cores."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable

_CHUNK = 1 << 24
_MOST_THREADS = 4  # More only wait for the memory.


def are_equal(stretches: Iterable[tuple[int, int, int]]) -> bool:
    """Whether, for each pair of addresses and a size, the same bytes lie at both."""
    chunks = [
        (one + at, other + at, min(_CHUNK, size - at))
        for one, other, size in stretches
        for at in range(0, size, _CHUNK)
    ]
    pending, differs = iter(chunks), _memcmp()
    equal: list[object] = []

    def compare() -> None:
        for chunk in pending:
            if differs(*chunk):
                chunks.clear()  # That ends the other threads' loops too.
            else:
                equal.append(chunk)

    count = len(chunks)
    total = sum(size for _, _, size in chunks)
    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # No thread is to be had.
            for _ in range(min(_MOST_THREADS, os.cpu_count() or 1, total // _CHUNK) - 1):
                helper = threading.Thread(target=compare)
                helper.start()
                helpers.append(helper)
        compare()
    finally:
        chunks.clear()
        for helper in helpers:
            helper.join()
    return len(equal) == count


@functools.cache
def _memcmp() -> Callable[[int, int, int], int]:
    """Return C's, which is about 15 times as fast as comparing memoryviews, and frees the GIL."""
    library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return prototype(("memcmp", library))
