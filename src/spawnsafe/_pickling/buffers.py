"""Sends buffers by fork's rule: private memory stays private, and shared memory stays shared.

The adapters for numpy, torch and ctypes call `memory_for` in the parent. Private memory is copied,
as a `Block` of the `Attachments`. Memory that is borrowed from another object, as in
`numpy.frombuffer(raw_array)`, is sent as that object, the *lender*, and a range of its bytes.
"""

from __future__ import annotations

import array
import bisect
import contextlib
import gc
import mmap
import operator
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import _state
from .._compat import interpreter, layout, memory_maps, struct_access
from .._compat.layout import module_name_of
from .._inspect import graph
from . import recipes
from .recipes import Attachments, Call, Recipe, Refusal, attempt, attempt_step, reducer

# By module, a class whose instances hold an `mmap`: `gc.get_objects()` may not list the map itself.
_MAP_HOLDERS = {
    "multiprocessing.heap": "Arena",
    "multiprocess.heap": "Arena",
    "multiprocessing.shared_memory": "SharedMemory",
    "multiprocess.shared_memory": "SharedMemory",
    "numpy": "memmap",
}
# The maps that this worker has loaded. It calls `gc.freeze()`, so `gc.get_objects()` misses them.
_inherited_maps: weakref.WeakSet[mmap.mmap] = _state.container(weakref.WeakSet())
_Buffer = tuple[Any, int]  # What loads as a buffer, and that buffer's address in this process.
# For a library's type that owns memory, such as torch's storage: returns its buffer if that memory
# is shared between processes, and otherwise None.
BUFFER_OWNERS: dict[type | str, Callable[[Any, Attachments], _Buffer | None]] = _state.container({})
# Compiled code lends memory under a capsule, which tells nothing. Each of these takes an address
# and a size, and returns the buffer of its library's that has that memory, if there is one.
CAPSULE_LENDERS: list[Callable[[Attachments, int, int], _Buffer | None]] = _state.container([])


def memory_for(
    attachments: Attachments, address: int, size: int, holder: object, owner: Any
) -> Call:
    """Return what loads as a view of some memory, which `holder` keeps alive.

    `owner` is the object that the memory was borrowed from, or None if `holder` allocated it.
    """
    while type(owner) is memoryview:
        owner = owner.obj
    lender = _lender(attachments, address, size, owner) if owner is not None and size else None
    if lender is None:
        return attachments.block(address, size, holder)
    buffer, start = lender
    return Call(attempt, "a buffer", _byte_range, (buffer, address - start, size))


def _lender(attachments: Attachments, address: int, size: int, owner: Any) -> _Buffer | None:
    """Return the buffer to send for some borrowed memory, and its address. None means "copy"."""
    find_shared = recipes.find_for_class(BUFFER_OWNERS, type(owner))
    shared: _Buffer | None = None if find_shared is None else find_shared(owner, attachments)
    if shared is not None:
        return shared
    for find in CAPSULE_LENDERS if type(owner).__name__ == "PyCapsule" else ():
        if (found := find(attachments, address, size)) is not None:
            return found
    if type(owner) is bytes or _is_private_map(owner):
        return None
    is_ctypes = module_name_of(layout.native_base(type(owner))) == "_ctypes"
    is_source = isinstance(owner, (mmap.mmap, bytearray, array.array))
    if not is_source and not (is_ctypes and owner._b_needsfree_):  # `owner` is itself a borrower.
        owner = _mapping_at(attachments, address, size)
    return None if owner is None else (owner, struct_access.buffer_address(owner))


def _byte_range(owner: Any, start: int, size: int) -> memoryview:
    view = memoryview(owner)
    if view.format != "B" or view.ndim != 1:
        view = pickle.PickleBuffer(owner).raw()
    return view[start : start + size]


def _is_private_map(obj: object) -> bool:
    return any(obj is mapping for mapping in recipes.private_maps)


def _mapping_at(attachments: Attachments, address: int, size: int) -> mmap.mmap | None:
    """Return the `mmap` that covers some memory, if there is one."""
    mappings: list[tuple[int, mmap.mmap]] | None = attachments.notes.get("mappings")
    if mappings is None:
        maps = {id(m): m for m in _live_maps() if not _is_private_map(m) and not m.closed}
        mappings = [(struct_access.buffer_address(m), m) for m in maps.values()]
        attachments.notes["mappings"] = mappings
    for start, mapping in mappings:
        if start <= address and address + size <= start + len(mapping):
            return mapping
    return None


def _live_maps() -> Iterator[mmap.mmap]:
    yield from _inherited_maps
    holders = [getattr(sys.modules.get(home), name, None) for home, name in _MAP_HOLDERS.items()]
    kinds = (kind for kind in (mmap.mmap, memoryview, *holders) if kind is not None)
    for obj in interpreter.instances_of_types(gc.get_objects(), kinds):
        parts = [obj, *(value for _, value in graph.attributes(obj))]
        if type(obj) is memoryview:
            with contextlib.suppress(ValueError):  # It was released.
                parts = [obj.obj]
        yield from (part for part in parts if isinstance(part, mmap.mmap))


@reducer(memoryview)
def _reduce_memoryview(view: memoryview, attachments: Attachments) -> Recipe:
    try:
        address = struct_access.buffer_address(view)
    except ValueError:
        return Recipe(_released_view, ())
    stride, size = 1, view.nbytes
    if not view.c_contiguous:
        if view.ndim != 1 or view.strides is None or view.strides[0] % view.itemsize:
            raise TypeError("its items are not evenly spaced")
        stride = view.strides[0] // view.itemsize
        size = ((len(view) - 1) * abs(stride) + 1) * view.itemsize
        address -= size - view.itemsize if stride < 0 else 0
    memory = memory_for(attachments, address, size, view, view.obj)
    parts = (memory, view.format, view.shape if stride == 1 else None, stride, view.readonly)
    return Recipe(attempt, ("a memoryview", _make_view, parts))


def _released_view() -> memoryview:
    with memoryview(b"") as view:
        return view


def _make_view(
    memory: memoryview, code: Any, shape: tuple[int, ...] | None, stride: int, readonly: bool
) -> memoryview:
    code = code.lstrip("@<=")
    view = memory.cast(code, shape) if shape and memory else memory.cast(code)[::stride]
    return view.toreadonly() if readonly else view


@reducer(mmap.mmap)
def _reduce_map(mapping: mmap.mmap, attachments: Attachments) -> Recipe:
    cls = type(mapping)
    if mapping.closed:
        return Recipe(_closed_map, (cls,))
    facts = struct_access.mmap_origin(mapping)
    region = _region_of(mapping, attachments)
    access = _true_access(getattr(mmap, facts.access), region, attachments.named)
    steps = [Call(attempt_step, "an mmap", mmap.mmap.seek, mapping, mapping.tell())]
    source: object = facts.tag  # The name of a map that has no file, on Windows.
    make: Any = _make_map
    if access == mmap.ACCESS_COPY:  # What the parent wrote to it is in no file.
        whole = [slice(0, len(mapping))]
        has_lost_file = facts.file is None and (region is None or region.path.startswith(b"/"))
        written = whole if has_lost_file else memory_maps.used_ranges(mapping, is_private=True)
        file = None if facts.file is None or written == whole else facts.file
        source = None if file is None else attachments.descriptor(file)
        start = struct_access.buffer_address(mapping)
        blocks = [attachments.block(start + s.start, s.stop - s.start, mapping) for s in written]
        copy = (cls, source, len(mapping), facts.offset, [s.start for s in written], blocks)
        return Recipe(attempt, ("an mmap", _copied_map, copy), steps)
    if facts.file is not None and sys.platform == "win32":
        source = attachments.handle("file", facts.file)
    elif facts.file is not None:
        source = attachments.descriptor(facts.file)
    elif source is None:
        from . import anonymous_maps

        source, make = anonymous_maps.source_for(mapping, region, attachments), _make_anonymous_map
        attachments.keep_alive.append(mapping)
    else:
        attachments.keep_alive.append(mapping)
    parts = (cls, source, len(mapping), access, facts.offset)
    return Recipe(attempt, ("an mmap", make, parts), steps)


def _region_of(mapping: mmap.mmap, attachments: Attachments) -> memory_maps.Region | None:
    if "regions" not in attachments.notes:
        attachments.notes["regions"] = memory_maps.regions()
    regions, address = attachments.notes["regions"], struct_access.buffer_address(mapping)
    index = bisect.bisect_right(regions, address, key=operator.attrgetter("start"))
    return regions[index - 1] if index else None


def _true_access(stated: int, region: memory_maps.Region | None, named: frozenset[str]) -> int:
    """Return a map's access mode. One made with `flags=MAP_PRIVATE` claims ACCESS_DEFAULT."""
    if stated != mmap.ACCESS_DEFAULT:
        return stated
    if region is None and "MAP_PRIVATE" in named:
        raise Refusal(
            "It is an mmap that may have been made with MAP_PRIVATE, which only Linux can tell.",
            "Give each mmap access=mmap.ACCESS_COPY or access=mmap.ACCESS_WRITE, and no flags.",
        )
    return mmap.ACCESS_COPY if region is not None and b"p" in region.permissions else stated


def _closed_map(cls: type[mmap.mmap]) -> mmap.mmap:
    with mmap.mmap.__new__(cls, -1, 1) as mapping:
        return mapping


def _copied_map(
    cls: Any, source: int | None, size: int, offset: int, starts: list[int], blocks: list[Any]
) -> mmap.mmap:
    if source is None:
        mapping: mmap.mmap = mmap.mmap.__new__(cls, -1, size, access=mmap.ACCESS_COPY)
        _inherited_maps.add(mapping)
    else:
        mapping = _make_map(cls, source, size, mmap.ACCESS_COPY, offset)
    with memoryview(mapping) as view:
        for start, block in zip(starts, blocks, strict=True):
            view[start : start + len(block)] = block
    return mapping


def _make_map(cls: Any, source: int | str, size: int, access: int, offset: int) -> mmap.mmap:
    make: Any = mmap.mmap.__new__
    if isinstance(source, str):
        mapping: mmap.mmap = make(cls, -1, size, tagname=source, access=access)
    else:
        # On Windows, mapping a file moves its position, which the parent shares.
        position = os.lseek(source, 0, os.SEEK_CUR) if sys.platform == "win32" else None
        mapping = make(cls, source, size, access=access, offset=offset)
        if position is not None:
            os.lseek(source, position, os.SEEK_SET)
        os.close(source)  # The map has its own duplicate.
    _inherited_maps.add(mapping)
    return mapping


def _make_anonymous_map(cls: Any, source: int, size: int, access: int, offset: int) -> mmap.mmap:
    """`source` is from `anonymous_maps.source_for`."""
    if sys.platform == "win32":
        mapping: mmap.mmap = mmap.mmap.__new__(cls, -1, size, access=access)
        memory_maps.put_section_under(mapping, source, access)
        _inherited_maps.add(mapping)
        return mapping
    else:
        return _make_map(cls, source, size, access, offset)
