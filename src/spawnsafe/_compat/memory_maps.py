"""Tells what memory an `mmap` shows, and makes one show memory that `mmap.mmap` cannot ask for.

An `mmap` object only remembers an address and a size. So the `put_` functions take one, and have
the operating system put something else there.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import struct
import sys
from typing import Any

from . import struct_access
from .records import NamedTuple

# On macOS, CPython's `mmap` first forces its file to the disk with F_FULLFSYNC (cpython#113861).
# That is slow, and would store every snapshot there. Tests assign this to imitate macOS.
MMAP_SYNCS_FILE = sys.platform == "darwin"
_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs.
_FILE_MAP_WRITE, _FILE_MAP_READ = 2, 4


class Region(NamedTuple):
    """A range of this process's addresses."""

    start: int
    permissions: bytes  # Such as b"rw-p", where "p" is private and "s" is shared.
    path: bytes


def regions() -> list[Region]:
    """Return what is mapped in this process, in order of address. Only Linux tells."""
    rows: list[list[bytes]] = []
    if sys.platform == "linux":
        with contextlib.suppress(OSError), io.FileIO("/proc/self/maps") as listing:
            rows = [line.split(None, 5) for line in listing.readall().splitlines()]
    return [Region(int(row[0].partition(b"-")[0], 16), row[1], b"".join(row[5:])) for row in rows]


def map_file(descriptor: int, size: int, access: int) -> mmap.mmap:
    """Map one of spawnsafe's own anonymous files. A `size` of 0 maps all of it."""
    if not MMAP_SYNCS_FILE or descriptor == -1:
        return mmap.mmap(descriptor, size, access=access)
    mapping = mmap.mmap(-1, size or os.fstat(descriptor).st_size, access=access)
    put_file_under(mapping, descriptor, access)
    return mapping


if sys.platform != "win32":

    def put_file_under(mapping: mmap.mmap, descriptor: int, access: int) -> None:
        """Replace a map's memory with the start of a file. Views of the map stay valid."""
        import ctypes

        call = ctypes.CDLL(None, use_errno=True).mmap
        number, pointer = ctypes.c_int, ctypes.c_void_p
        call.argtypes = (pointer, ctypes.c_size_t, number, number, number, ctypes.c_long)
        call.restype = pointer
        protection = mmap.PROT_READ | (0 if access == mmap.ACCESS_READ else mmap.PROT_WRITE)
        flags = _MAP_FIXED | (mmap.MAP_PRIVATE if access == mmap.ACCESS_COPY else mmap.MAP_SHARED)
        address = struct_access.buffer_address(mapping)
        if call(address, len(mapping), protection, flags, descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

else:

    def put_file_under(mapping: mmap.mmap, descriptor: int, access: int) -> None:
        raise NotImplementedError("Windows cannot map a file over memory that is in use")

    def put_section_under(mapping: mmap.mmap, section: int, access: int) -> None:
        """Make a new anonymous map show another's section, whose handle it then owns."""
        import ctypes

        kernel, pointer = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_void_p
        kernel.MapViewOfFile.restype = pointer
        rights = _FILE_MAP_READ if access == mmap.ACCESS_READ else _FILE_MAP_WRITE
        view = kernel.MapViewOfFile(pointer(section), rights, 0, 0, ctypes.c_size_t(len(mapping)))
        if not view:
            raise ctypes.WinError(ctypes.get_last_error())
        data, handle = _view_and_section(mapping)
        kernel.UnmapViewOfFile(data)
        kernel.CloseHandle(handle)
        data.value, handle.value = view, section

    def section_of(mapping: mmap.mmap) -> int:
        """Return the handle of the section that a map shows."""
        return int(_view_and_section(mapping)[1].value)

    def _view_and_section(mapping: mmap.mmap) -> tuple[Any, Any]:
        """Return the `data` and `map_handle` of an mmap_object, as variables of ctypes."""
        import ctypes

        struct_access.mmap_origin(mapping)  # It raises if the fields lie elsewhere.
        start = id(mapping) + object.__basicsize__
        data = ctypes.c_void_p.from_address(start)
        if data.value != struct_access.buffer_address(mapping):
            raise ValueError("this version of Python lays it out in an unknown way")
        between = struct.calcsize("Pnnqn")  # data, size, pos, offset and exports.
        return data, ctypes.c_void_p.from_address(start + between)
