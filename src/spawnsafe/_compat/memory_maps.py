"""Tells what memory is mapped, and makes an `mmap` show memory that `mmap.mmap` cannot ask for.

An `mmap` object only remembers an address and a size. So the `put_` functions take one, and have
the operating system put something else there.
"""

from __future__ import annotations

import contextlib
import functools
import io
import mmap
import os
import re
import struct
import sys
from typing import Any

from . import struct_access
from .layout import HEAP_IS_LOW, LOWEST_ADDRESS, WORD, is_address
from .records import NamedTuple

# On macOS, CPython's `mmap` first forces its file to the disk with F_FULLFSYNC (cpython#113861).
# That is slow, and would store every snapshot there. Tests assign this to imitate macOS.
MMAP_SYNCS_FILE = sys.platform == "darwin"
_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs.
_MS_ASYNC = 1
_FILE_MAP_WRITE, _FILE_MAP_READ = 2, 4
_MEMORY_BASIC_INFORMATION, _MEM_COMMIT = "PPLNLLL0P", 0x1000  # The fifth field is the state.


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


def used_ranges(mapping: mmap.mmap, *, is_private: bool) -> list[slice]:
    """Return the parts of a map that may have been written, without touching it. Only Linux tells.

    The map is private, or anonymous. So its other parts are as in its file, or zero.
    """
    address, pages = struct_access.buffer_address(mapping), -(-len(mapping) // mmap.PAGESIZE)
    flags = None
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            flags = (_copied_pages if is_private else _allocated_pages)(address, pages)
    if flags is None or len(flags) != pages:
        return [slice(0, len(mapping))]
    runs = (match.span() for match in re.finditer(rb"[^\0]+", flags))
    return [slice(a * mmap.PAGESIZE, min(b * mmap.PAGESIZE, len(mapping))) for a, b in runs]


def _copied_pages(address: int, count: int) -> bytes | None:
    """Return a byte for each page of a private map: not zero if it is this process's own."""
    present, swapped, of_file = 0x80, 0x40, 0x20  # Bits 63 to 61 of an entry of pagemap.
    is_own = bytes(top & (present | swapped) and not top & of_file for top in range(256))
    with open("/proc/self/pagemap", "rb") as entries:

        def read(start: int, pages: int) -> bytes:
            entries.seek(start // mmap.PAGESIZE * 8)
            return entries.read(pages * 8)[7 if sys.byteorder == "little" else 0 :: 8]

        is_truthful = read(id(is_own), 1).translate(is_own) == b"\1"  # A sandbox may give zeros.
        return read(address, count).translate(is_own) if is_truthful else None


def _allocated_pages(address: int, count: int) -> bytes | None:
    """Return a byte for each page of a shared map: not zero if it is in memory."""
    import ctypes

    def is_all_in_memory() -> bool:  # `mincore` takes a page in swap for one that was never used.
        with open("/proc/self/smaps", "rb") as listing:
            return set(re.findall(rb"\nSwap: +(\d+)", listing.read())) == {b"0"}

    flags, size = ctypes.create_string_buffer(count), ctypes.c_size_t(count * mmap.PAGESIZE)
    if not is_all_in_memory() or _c_library().mincore(ctypes.c_void_p(address), size, flags):
        return None
    return flags.raw if is_all_in_memory() else None


def is_pointer(value: object) -> bool:
    """Whether a value is an aligned address at which this process has memory."""
    if type(value) is not int or value % WORD or not LOWEST_ADDRESS <= value <= sys.maxsize:
        return False
    import ctypes

    page = ctypes.c_void_p(value - value % mmap.PAGESIZE)
    if sys.platform == "win32":
        facts = ctypes.create_string_buffer(struct.calcsize(_MEMORY_BASIC_INFORMATION))
        _c_library().VirtualQuery(page, facts, ctypes.c_size_t(len(facts)))
        return bool(struct.unpack(_MEMORY_BASIC_INFORMATION, facts.raw)[4] == _MEM_COMMIT)
    else:  # With MS_ASYNC, `msync` does nothing but fail where there is no mapping.
        return not _c_library().msync(page, ctypes.c_size_t(1), _MS_ASYNC)


def may_be_id(value: Any) -> bool:
    """Whether a value may be an `id()`, of an object that is alive or gone."""
    return is_address(value) or (HEAP_IS_LOW and is_pointer(value))


@functools.cache
def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None) if sys.platform != "win32" else vars(ctypes)["WinDLL"]("kernel32")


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
