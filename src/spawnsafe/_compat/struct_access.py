"""Tells quickly that none of many objects has changed, from words of their memory.

A stamp that is equal to an earlier one proves that. One that differs proves nothing, and the
caller then compares the objects themselves.
"""

from __future__ import annotations

import functools
import gc
import io
import operator
import os
import struct
import sys
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, GetSetDescriptorType
from typing import Any

from .layout import WORD
from .records import NamedTuple

# SECTION: Reads state that built-in objects keep but do not offer, without changing them.
#
# Whatever is read from raw memory is first checked against what the object does offer. A layout
# that is not recognised raises, which makes the object a tombstone and never a wrong copy.


_UNKNOWN = "this version of Python lays it out in an unknown way"


def _words(obj: object) -> list[int]:
    import ctypes

    count = type(obj).__basicsize__ // WORD
    return list((ctypes.c_ssize_t * count).from_address(id(obj)))


def buffer_address(buffer: Any) -> int:
    """Return the address of a buffer's first item."""
    import ctypes

    view = (ctypes.c_void_p * 12)()  # Room for a Py_buffer, which begins with the address.
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
    release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    any_strides = 0x18
    acquire(("PyObject_GetBuffer", ctypes.pythonapi))(ctypes.py_object(buffer), view, any_strides)
    address: int = view[0] or 0
    release(("PyBuffer_Release", ctypes.pythonapi))(view)
    return address


def object_at(address: int) -> Any:
    """Return the object with an id. The caller must know it to be alive."""
    import ctypes

    return ctypes.cast(address, ctypes.py_object).value


def memory_at(address: int, size: int) -> memoryview:
    """Return a view of raw memory, whose owner the caller must keep alive."""
    import ctypes

    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)
    read_only = 0x100
    view: memoryview = prototype(("PyMemoryView_FromMemory", ctypes.pythonapi))(
        address, size, read_only
    )
    return view


class MapFacts(NamedTuple):
    """What an `mmap` was made from."""

    file: int | None  # A descriptor, or on Windows a handle.
    tag: str | None
    offset: int
    access: str


def map_facts(mapping: Any) -> MapFacts:
    """Return what an open `mmap` was made from."""
    import ctypes
    import mmap

    described = dict(part.split("=") for part in mmap.mmap.__repr__(mapping)[:-1].split(", ")[1:])
    offset, access = int(described["offset"]), described["access"]
    words = _words(mapping)
    known = [buffer_address(mapping), len(mapping), mapping.tell(), offset]
    start = words.index(known[0])
    if words[start : start + 4] != known:
        raise ValueError(_UNKNOWN)
    rest = start + 5  # Past the count of exports.
    if sys.platform == "win32":
        file, pointer = words[rest + 1 : rest + 3]
        tag = None
        if pointer:  # The name is narrow in older versions and wide in newer ones.
            wide = ctypes.string_at(pointer + 1, 1) == b"\0"
            tag = ctypes.wstring_at(pointer) if wide else ctypes.string_at(pointer).decode()
        return MapFacts(None if file == -1 else file, tag, offset, access)
    descriptor = ctypes.c_int.from_address(id(mapping) + rest * WORD).value
    if descriptor >= 0 and os.fstat(descriptor).st_size != mapping.size():
        raise ValueError(_UNKNOWN)
    return MapFacts(None if descriptor < 0 else descriptor, None, offset, access)


def newline_mode(file: io.TextIOWrapper) -> str | None:
    """Return the `newline` argument with which a text file was opened."""
    held = gc.get_referents(file)
    texts = [item for item in held if type(item) is str and item is not file.encoding]
    if not file.readable():
        return texts[0] if texts and texts[0] in ("", "\n", "\r", "\r\n") else None
    for decoder in held:
        if type(decoder) is io.IncrementalNewlineDecoder:
            # Universal newlines. An empty string could be the mode or the decoded text.
            last = _words(file).index(id(decoder))
            return "" if _words(file)[last + 1] else None
    return texts[0]


def undelivered_text(file: io.TextIOWrapper) -> str:
    """Return the text that a file being iterated over has decoded and not yet handed out."""
    words = _words(file)
    texts = [item for item in gc.get_referents(file) if type(item) is str]
    decoded = texts[texts.index(file.errors or "strict") - 1]
    place = len(words) - 1 - words[::-1].index(id(decoded))
    used = words[place + 1]
    if not 0 <= used <= len(decoded):
        raise ValueError(_UNKNOWN)
    return decoded[used:]


class CachedCall(NamedTuple):
    """One entry of an `lru_cache`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


LRU_CACHE: type = type(functools.lru_cache(len))


def cache_contents(wrapper: Any) -> tuple[Any, list[CachedCall]]:
    """Return an `lru_cache`'s function, and its entries from the oldest to the newest."""
    *linked, table, function, mark = gc.get_referents(wrapper)[1:-3]
    parameters = wrapper.cache_parameters()
    if type(mark) is not object or type(table) is not dict:
        raise ValueError(_UNKNOWN)
    bounded = parameters["maxsize"] is not None
    calls = []
    for key, result in zip(linked[::3], linked[1::3], strict=True) if bounded else table.items():
        key = key if type(key) is tuple else (key,)
        split = next((at for at, item in enumerate(key) if item is mark), None)
        if split is None:
            calls.append(
                CachedCall(key[: len(key) // 2] if parameters["typed"] else key, {}, result)
            )
            continue
        named = key[split + 1 :]
        if parameters["typed"]:  # One type follows for each argument.
            named = named[: (len(named) - split) // 3 * 2]
        calls.append(
            CachedCall(key[:split], dict(zip(named[::2], named[1::2], strict=True)), result)
        )
    return function, calls


def refill_cache(wrapper: Any, calls: list[Any]) -> None:
    """Give an `lru_cache` these entries, by calling it while a stand-in knows the answers."""
    import ctypes

    answers: list[object] = []

    def stand_in(*_args: object, **_kwargs: object) -> object:
        return answers.pop()

    function = cache_contents(wrapper)[0]
    at = id(wrapper) + WORD * _words(wrapper).index(id(function))
    pointer = ctypes.c_ssize_t.from_address(at)
    wrapper.cache_clear()
    pointer.value = id(stand_in)
    try:
        for args, kwargs, result in calls:
            answers[:] = [result]
            wrapper(*args, **kwargs)
    finally:
        pointer.value = id(function)


def is_writable(descriptor: Any) -> bool:
    """Whether an attribute that is defined in C can be assigned."""
    import ctypes

    if type(descriptor) is property:
        return descriptor.fset is not None
    definition = _words(descriptor)[-1]  # A PyGetSetDef, or a PyMemberDef.
    if type(descriptor) is GetSetDescriptorType:
        return bool(ctypes.c_ssize_t.from_address(definition + 2 * WORD).value)
    return not ctypes.c_int.from_address(definition + 3 * WORD).value & 1


def has_option(obj: object, without: object, with_it: object) -> bool:
    """Whether an object in C was made with an option, in which alone two samples differ.

    Only the fields that hold flags are compared: a pointer differs between any two objects.
    """
    import ctypes

    count = type(without).__basicsize__ // 4
    words = zip(*map(_words, (obj, without, with_it)), strict=False)
    pointers = {
        place
        for place, pair in enumerate(words)
        if any(1 << 32 <= word < 1 << 48 and word & 0xFFFFFFFF > 1 << 24 for word in pair)
        or place < object.__basicsize__ // WORD
    }
    fields = ((ctypes.c_uint32 * count).from_address(id(one)) for one in (obj, without, with_it))
    verdicts = {
        own & (off ^ on) == on & (off ^ on)
        for place, (own, off, on) in enumerate(zip(*fields, strict=True))
        if off != on and place * 4 // WORD not in pointers and max(off, on) < 1 << 24
    }
    if not verdicts:
        raise ValueError(_UNKNOWN)
    return all(verdicts)


def local_arguments(local: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments with which a `threading.local` initialises itself in each thread."""
    held = gc.get_referents(local)
    for place, item in enumerate(held[:-1]):
        if type(item) is tuple:
            following = held[place + 1]
            named = type(following) is dict and all(type(key) is str for key in following)
            return item, following if named else {}
    return (), {}


def proxy_target(proxy: object) -> object:
    """Return what a `weakref.proxy` refers to, or None once that is gone."""
    import ctypes

    address = _words(proxy)[object.__basicsize__ // WORD]
    return ctypes.cast(address, ctypes.py_object).value


def cycle_position(cycle: object, saved: list[Any]) -> int:
    """Return the index of the item that an `itertools.cycle` on a later round yields next."""
    words = _words(cycle)
    position = words[words.index(id(saved)) + 1]
    if not 0 <= position <= len(saved):
        raise ValueError(_UNKNOWN)
    return position


def object_within(obj: object, cls: type) -> object:
    """Return an instance of `cls` that a native object points to but does not offer, or None."""
    import ctypes

    reader, writer = os.pipe()
    try:
        for word in _words(obj)[2:]:
            if word <= 0xFFFF or word % WORD:
                continue
            try:  # The system reports a bad address, where reading it ourselves would crash.
                os.write(writer, memory_at(word + object.__basicsize__ - WORD, WORD))
            except OSError:
                continue
            if int.from_bytes(os.read(reader, WORD), sys.byteorder) == id(cls):
                return ctypes.cast(word, ctypes.py_object).value
    finally:
        os.close(reader)
        os.close(writer)
    return None


def is_under_way(generator: Any) -> bool:
    """Whether a generator has begun and not ended."""
    frame = generator.gi_frame
    if frame is None:
        return False
    return bool(generator.gi_running or getattr(generator, "gi_suspended", frame.f_lasti >= 0))


def free_cells(generator: Any) -> tuple[CellType, ...]:
    """Return the closure of the function that made a generator."""
    code, held = generator.gi_code, gc.get_referents(generator)
    for part in held:
        if type(part) is FunctionType and part.__code__ is code:
            return part.__closure__ or ()
    # In 3.10 the frame keeps no function, and has the free variables last.
    cells = [part for part in gc.get_referents(generator.gi_frame) if type(part) is CellType]
    return tuple(cells[len(cells) - len(code.co_freevars) :])


def lazy_statement(lazy: object) -> str:
    """Return a statement that makes an unresolved lazy import again, and binds only that."""
    parts = gc.get_referents(lazy)
    if type(parts[0]) is not type(lazy):
        return f"lazy import {parts[1]}"
    attribute = parts[1]
    while type(parts[0]) is type(lazy):
        parts = gc.get_referents(parts[0])
    if any(type(part) is tuple for part in parts):
        return f"lazy from {parts[1]} import {attribute}"
    return f"lazy import {parts[1]} as {attribute}"


Stamper = Callable[[], object]

# From 3.13, an attribute can be stored without the instance's `__dict__` noticing.
VERSIONS_COVER_INSTANCES = sys.version_info < (3, 13)
VERSION_OFFSET = object.__basicsize__ + WORD  # In a dict, it follows the count of items.
_ITEMS_OFFSET = object.__basicsize__ + WORD  # In a list, so does the address of the items.
_FEW = 16


@functools.cache
def _memory() -> memoryview:
    """Return all memory as words. A view cannot begin at address 0, so it begins one word later."""
    return memory_at(WORD, sys.maxsize // WORD * WORD).cast("P")


def word_reader(objects: Iterable[object], offsets: Iterable[int]) -> Stamper:
    """Return what reads the words at some offsets in objects, which the caller must keep alive."""
    starts = [id(obj) // WORD - 1 for obj in objects]
    places = [start + offset // WORD for offset in offsets for start in starts]
    # numpy reads scattered words several times faster. A program with many objects often has it.
    array = getattr(sys.modules.get("numpy._core._multiarray_umath"), "ndarray", None)
    if len(places) > _FEW and type(array) is type:
        memory = array(len(_memory()), "P", _memory())
        indexes = array(len(places), "p", struct.pack(f"{len(places)}n", *places))
        return lambda: memory[indexes].tobytes()
    return functools.partial(operator.itemgetter(*places), _memory()) if places else tuple


def addresses_in(objects: list[Any]) -> bytes:
    """Return the addresses of a list's items. Unlike the list, they keep nothing alive."""
    start = _memory()[(id(objects) + _ITEMS_OFFSET) // WORD - 1] // WORD - 1
    return _memory()[start : start + len(objects)].tobytes() if objects else b""


def offset_of(holder: object, part: object) -> int:
    """Return where an object keeps its pointer to a part."""
    offsets = range(object.__basicsize__, type(holder).__basicsize__, WORD)
    return next(at for at in offsets if word_reader([holder], [at])() == id(part))


@functools.cache
def dicts_have_versions() -> bool:
    """Whether a dict holds a number that grows with each change, as it does up to Python 3.13."""
    if WORD < 8 or sys.version_info >= (3, 14) or "t" in getattr(sys, "abiflags", ""):
        return False
    probe: dict[str, object] = {}
    read: Any = word_reader([probe], [VERSION_OFFSET])
    ways = ("a = 1", "a = 2", "global a; a = 3", "globals().update(a=4)", "del a")
    seen = []
    for way in (*ways, "globals().setdefault('a')", "globals().popitem()", "globals().clear()"):
        exec(way, probe)
        seen.append(read())
    return seen == sorted(set(seen))
