"""Keeps an anonymous `mmap(-1, size)` shared between the parent and its workers, as fork does.

On POSIX such memory has no handle that another process could be given. So the first snapshot that
holds the map copies its contents to an anonymous file, and maps that file at the same address.
On Windows the map has a handle to its *section*, of which a worker gets a duplicate.
"""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from typing import Any

from .. import _state
from .._compat import anonymous_files, memory_maps
from .._compat.memory_maps import Region
from .recipes import Attachments, Refusal

_REMEDY = "Use multiprocessing.RawArray or shared_memory.SharedMemory, or map a temporary file."
# By map, the descriptor of the file that has been put under it.
_files: weakref.WeakKeyDictionary[mmap.mmap, int] = _state.container(weakref.WeakKeyDictionary())


def source_for(mapping: mmap.mmap, region: Region | None, attachments: Attachments) -> Any:
    """Return what loads as a descriptor of the map's memory, or on Windows as its section."""
    if sys.platform == "win32":
        return attachments.handle("handle", memory_maps.section_of(mapping))
    else:
        if mapping not in _files:
            _refuse_if_unsafe(region, attachments.named)
            _files[mapping] = _move_to_file(mapping)
            weakref.finalize(mapping, os.close, _files[mapping]).atexit = False
        return attachments.duplicate(_files[mapping])


def _refuse_if_unsafe(region: Region | None, named: frozenset[str]) -> None:
    """Where the system does not describe the map, go by the options that the program `named`."""
    if region is None:
        is_file, is_code = "trackfd" in named, "PROT_EXEC" in named
    else:
        is_file = not region.path.startswith((b"/dev/zero", b"[anon"))
        is_code = b"x" in region.permissions
    if is_file:  # From Python 3.13, a map made with `trackfd=False` has no descriptor either.
        raise Refusal("It is an mmap that has not kept its file open.", "Omit trackfd=False.")
    if is_code:
        raise Refusal("It is an anonymous mmap of machine code.", "Create it in the worker.")
    if _state.has_forked.value:
        raise Refusal(
            "It is an anonymous mmap, which a process from os.fork() may be sharing. It cannot be"
            " shared with a worker too.",
            _REMEDY,
        )


def _move_to_file(mapping: mmap.mmap) -> int:
    with memoryview(mapping) as contents:
        access = mmap.ACCESS_READ if contents.readonly else mmap.ACCESS_WRITE
        pieces: list[memoryview | int] = []
        end = 0
        for used in memory_maps.used_ranges(mapping, is_private=False):
            pieces += used.start - end, contents[used]
            end = used.stop
        file = anonymous_files.write([*pieces, len(contents) - end])
    if file is None:
        raise Refusal("It is an anonymous mmap, and there is no room for a file of it.", _REMEDY)
    with file:
        memory_maps.put_file_under(mapping, file.fileno(), access)
        return os.dup(file.fileno())
