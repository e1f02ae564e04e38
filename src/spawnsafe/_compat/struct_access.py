"""Reads state that built-in objects keep in their C structs and do not offer to Python.

Reducers use this in the parent to copy such objects, and the baseline to spot changes quickly. Each
function names the CPython struct, or the order of `gc.get_referents`, that it relies on, and where
possible checks what it reads against the object's public attributes. An unknown layout raises
ValueError, so that the object becomes a placeholder and not a wrong copy. A *word* is a pointer's
worth of memory. `ctypes` is imported late, since most workers need none of this.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import operator
import os
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, GetSetDescriptorType
from typing import Any

from .layout import LOWEST_ADDRESS, WORD, c_api
from .records import NamedTuple

# Returns a *stamp*: some words from the memory of certain objects. Equal stamps prove that those
# objects are unchanged. Different stamps prove nothing, so the caller then compares the objects.
Stamper = Callable[[], object]

LRU_CACHE: type = type(functools.lru_cache(len))
# From 3.13, an attribute can be stored without changing the version of the instance's `__dict__`.
VERSIONS_COVER_INSTANCES = sys.version_info < (3, 13)
VERSION_OFFSET = object.__basicsize__ + WORD  # PyDictObject.ma_version_tag, after ma_used.
_ITEMS_OFFSET = object.__basicsize__ + WORD  # PyListObject.ob_item, after ob_size.
_HEADER_WORDS = object.__basicsize__ // WORD  # PyObject, which ends with the type.
_PYBUF_STRIDES, _PYBUF_READ, _PYBUF_WRITE = 0x18, 0x100, 0x200
_WORDS_BEFORE_FLAGS, _IMMUTABLETYPE = 19, 1 << 8  # From `ob_size` to `tp_as_buffer`.
_MANY_WORDS = 16  # Above this count, reading with numpy repays its overhead.
_UNKNOWN = "this version of Python lays it out in an unknown way"


def _words(obj: object) -> list[int]:
    """Return an object's C struct as signed words."""
    import ctypes

    count = type(obj).__basicsize__ // WORD
    return list((ctypes.c_ssize_t * count).from_address(id(obj)))


def buffer_address(buffer: Any) -> int:
    """Return the address of a buffer's first item."""
    from ctypes import c_int, c_void_p, py_object

    view = (c_void_p * 12)()  # Room for a Py_buffer, which begins with the address.
    get_buffer = c_api("PyObject_GetBuffer", c_int, py_object, c_void_p, c_int)
    get_buffer(py_object(buffer), view, _PYBUF_STRIDES)
    address: int = view[0] or 0
    c_api("PyBuffer_Release", None, c_void_p)(view)
    return address


def object_at(address: int) -> Any:
    """Return the object with an id. The caller must know it to be alive."""
    import ctypes

    return ctypes.cast(address, ctypes.py_object).value


def memory_at(address: int, size: int, access: int = _PYBUF_READ) -> memoryview:
    """Return a view of raw memory, whose owner the caller must keep alive."""
    from ctypes import c_int, c_ssize_t, c_void_p, py_object

    from_memory = c_api("PyMemoryView_FromMemory", py_object, c_void_p, c_ssize_t, c_int)
    view: memoryview = from_memory(address, size, access)
    return view


class MmapOrigin(NamedTuple):
    """What an `mmap` was made from."""

    file: int | None  # A descriptor, or on Windows a handle.
    tag: str | None
    offset: int
    access: str


def mmap_origin(mapping: Any) -> MmapOrigin:
    """Return what an open `mmap` was made from."""
    import mmap

    described = dict(part.split("=") for part in mmap.mmap.__repr__(mapping)[:-1].split(", ")[1:])
    offset, access = int(described["offset"]), described["access"]
    if sys.platform == "win32":
        import ctypes

        _, file, pointer = _mmap_fields(mapping, offset, "nnP")  # map_handle, file_handle, tagname.
        tag = None
        if pointer:
            is_wide = _mmap_tags_are_wide()
            tag = ctypes.wstring_at(pointer) if is_wide else ctypes.string_at(pointer).decode()
        return MmapOrigin(None if file == -1 else file, tag, offset, access)
    (descriptor,) = _mmap_fields(mapping, offset, "i")
    if descriptor >= 0 and os.fstat(descriptor).st_size != mapping.size():
        raise ValueError(_UNKNOWN)
    return MmapOrigin(None if descriptor < 0 else descriptor, None, offset, access)


def _mmap_fields(mapping: Any, offset: int, codes: str) -> tuple[int, ...]:
    """Read the fields, with these `struct` codes, that follow `exports` in an mmap_object."""
    # It begins with data, size, pos, offset and exports. `offset` has 64 bits on every platform.
    known = (buffer_address(mapping), len(mapping), mapping.tell(), offset)
    memory = bytes(memory_at(id(mapping), type(mapping).__basicsize__))
    start = memory.find(struct.pack("P", known[0]), object.__basicsize__)
    fields = struct.unpack_from(f"{start}xPnnqn{codes}", memory) if start > 0 else ()
    if fields[:4] != known:
        raise ValueError(_UNKNOWN)
    return fields[5:]


if sys.platform == "win32":

    @functools.cache
    def _mmap_tags_are_wide() -> bool:
        """Whether `tagname` is UTF-16, as in newer versions, and not UTF-8. A sample tells."""
        import mmap

        with mmap.mmap(-1, 1, f"spawnsafe-{os.getpid()}") as sample:
            return bytes(memory_at(_mmap_fields(sample, 0, "nnP")[2], 2)) == b"s\0"


def newline_mode(file: io.TextIOWrapper) -> str | None:
    """Return the `newline` argument with which a text file was opened: `readnl` in textio.c."""
    referents = gc.get_referents(file)  # `readnl`, unless null, is the string after the encoding.
    texts = [item for item in referents if type(item) is str and item is not file.encoding]
    if not file.readable():
        return texts[0] if texts and texts[0] in ("", "\n", "\r", "\r\n") else None
    for decoder in referents:
        if type(decoder) is io.IncrementalNewlineDecoder:
            # The mode is "" or None. A "" in `texts` may be decoded text, so read `readnl` itself.
            words = _words(file)
            return "" if words[words.index(id(decoder)) + 1] else None
    return texts[0]


def undelivered_text(file: io.TextIOWrapper) -> str:
    """Return the text that a file has decoded and not yet handed out."""
    # In textio.c, `decoded_chars` is the string before `errors` among the referents, and the field
    # after it is `decoded_chars_used`.
    words = _words(file)
    texts = [item for item in gc.get_referents(file) if type(item) is str]
    decoded, errors = texts[-2:]
    place = len(words) - 1 - words[::-1].index(id(decoded))
    if place < words.index(id(errors)):  # That is an earlier field, so `decoded_chars` is null.
        return ""
    used = words[place + 1]
    if not 0 <= used <= len(decoded):
        raise ValueError(_UNKNOWN)
    return decoded[used:]


def undelivered_bytes(file: io.BufferedReader) -> bytes:
    """Return what a file has read ahead. `peek` would wait for any thread that is reading it."""
    # The fields of `buffered` in bufferedio.c: raw, six flags, abs_pos, buffer, pos, raw_pos and
    # read_end, which is -1 if the buffer is empty.
    memory = memory_at(id(file), io.BufferedReader.__basicsize__)
    raw, *_, buffer, start, _, end = struct.unpack_from("P4iciqP3q", memory, object.__basicsize__)
    if raw != id(file.raw) or not -1 <= end <= io.BufferedReader.__sizeof__(file):
        raise ValueError(_UNKNOWN)
    return bytes(memory_at(buffer + start, end - start)) if 0 <= start < end else b""


class CachedCall(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


def cache_contents(wrapper: Any) -> tuple[Any, list[CachedCall]]:
    """Return an `lru_cache`'s function, and its entries from the oldest to the newest."""
    # `lru_cache_tp_traverse` visits the type; a key, result and type for each entry of a bounded
    # cache; the dict of entries; the function; `kwd_mark`, which precedes a key's keywords; 3 more.
    *links, table, function, mark = gc.get_referents(wrapper)[1:-3]
    parameters = wrapper.cache_parameters()
    if type(mark) is not object or type(table) is not dict:
        raise ValueError(_UNKNOWN)
    is_bounded, is_typed = parameters["maxsize"] is not None, parameters["typed"]
    calls = []
    for key, result in zip(links[::3], links[1::3], strict=True) if is_bounded else table.items():
        # The key of f(1, b=2) is (1, mark, "b", 2), to which a typed cache adds (int, int).
        key = key if type(key) is tuple else (key,)
        split = next((index for index, item in enumerate(key) if item is mark), None)
        if split is None:
            calls.append(CachedCall(key[: len(key) // 2] if is_typed else key, {}, result))
            continue
        named = key[split + 1 :]
        if is_typed:
            named = named[: (len(named) - split) // 3 * 2]
        kwargs = dict(zip(named[::2], named[1::2], strict=True))
        calls.append(CachedCall(key[:split], kwargs, result))
    return function, calls


def refill_cache(wrapper: Any, calls: list[Any]) -> None:
    """Give an `lru_cache` these entries, by calling it with its `func` field set to a stub."""
    import ctypes

    results: list[object] = []

    def stub(*_args: object, **_kwargs: object) -> object:
        return results.pop()

    function = cache_contents(wrapper)[0]
    field = ctypes.c_ssize_t.from_address(id(wrapper) + WORD * _words(wrapper).index(id(function)))
    wrapper.cache_clear()
    field.value = id(stub)
    try:
        for args, kwargs, result in calls:
            results[:] = [result]
            wrapper(*args, **kwargs)
    finally:
        field.value = id(function)


def is_writable(descriptor: Any) -> bool:
    """Whether an attribute that is defined in C can be assigned."""
    import ctypes

    if type(descriptor) is property:
        return descriptor.fset is not None
    definition = _words(descriptor)[-1]  # Points to a PyGetSetDef or a PyMemberDef.
    if type(descriptor) is GetSetDescriptorType:
        return bool(ctypes.c_ssize_t.from_address(definition + 2 * WORD).value)  # Its `set`.
    return not ctypes.c_int.from_address(definition + 3 * WORD).value & 1  # READONLY in `flags`.


def has_option(obj: object, make: Callable[[Any], object], off: object, on: object) -> bool:
    """Whether a compiled object, such as an lxml parser, was made with an option that it hides.

    `make(off)` and `make(on)` give samples that differ only in that option. `obj` has the option if
    it matches the latter wherever their bits differ. A word that differs even between two samples
    that were made alike is a pointer to something of their own, and is skipped.
    """
    samples = [make(value) for value in (off, off, on, on)]
    words = itertools.islice(zip(*map(_words, [obj, *samples]), strict=False), _HEADER_WORDS, None)
    matches = {
        actual & (without ^ with_it) == with_it & (without ^ with_it)
        for actual, without, without_too, with_it, with_it_too in words
        if without == without_too != with_it == with_it_too
    }
    if not matches:
        raise ValueError(_UNKNOWN)
    return all(matches)


def local_arguments(local: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments with which a `threading.local` initialises itself in each thread."""
    for item, following in itertools.pairwise(gc.get_referents(local)):
        if type(item) is tuple:  # `local_traverse` visits `args`, and then `kw` if there is one.
            named = type(following) is dict and all(type(key) is str for key in following)
            return item, following if named else {}
    return (), {}


def proxy_target(proxy: object) -> object:
    """Return what a `weakref.proxy` refers to, or None once that is gone."""
    return object_at(_words(proxy)[_HEADER_WORDS])  # PyWeakReference.wr_object.


def cycle_position(cycle: object, saved: list[Any]) -> int:
    """Return the index in `saved` of a `cycle`'s next item. In round one, 0 or (from 3.14) -1."""
    words = _words(cycle)
    position = words[words.index(id(saved)) + 1]  # In cycleobject, `index` follows `saved`.
    if not -1 <= position <= len(saved):
        raise ValueError(_UNKNOWN)
    return position


def object_within(obj: object, cls: type) -> object:
    """Return an instance of `cls` that a native object points to but does not offer, or None."""
    reader, writer = os.pipe()
    try:
        for word in _words(obj)[2:]:
            if word < LOWEST_ADDRESS or word % WORD:  # Too small or unaligned for a pointer.
                continue
            try:  # Read `ob_type` through a pipe: at a bad address that fails, and does not crash.
                os.write(writer, memory_at(word + object.__basicsize__ - WORD, WORD))
            except OSError:
                continue
            if int.from_bytes(os.read(reader, WORD), sys.byteorder) == id(cls):
                return object_at(word)
    finally:
        os.close(reader)
        os.close(writer)
    return None


def is_unfinished_generator(generator: Any) -> bool:
    """Whether a generator has begun and not ended. 3.10 has no `gi_suspended`."""
    frame = generator.gi_frame
    if frame is None:
        return False
    return bool(generator.gi_running or getattr(generator, "gi_suspended", frame.f_lasti >= 0))


def free_cells(generator: Any) -> tuple[CellType, ...]:
    """Return the closure of the function that made a generator."""
    code = generator.gi_code
    for part in gc.get_referents(generator):
        if type(part) is FunctionType and part.__code__ is code:
            return part.__closure__ or ()
    # In 3.10 the frame keeps no function, and has the free variables last.
    cells = [part for part in gc.get_referents(generator.gi_frame) if type(part) is CellType]
    return tuple(cells[len(cells) - len(code.co_freevars) :])


def lazy_statement(lazy: object) -> str:
    """Return a statement that repeats an unresolved `lazy import` (3.15), and binds one name."""
    # The referents are (another lazy import, an attribute of it), or have a module's name second.
    parts = gc.get_referents(lazy)
    if type(parts[0]) is not type(lazy):
        return f"lazy import {parts[1]}"
    attribute = parts[1]
    while type(parts[0]) is type(lazy):
        parts = gc.get_referents(parts[0])
    if any(type(part) is tuple for part in parts):
        return f"lazy from {parts[1]} import {attribute}"
    return f"lazy import {parts[1]} as {attribute}"


@functools.cache
def _memory() -> memoryview:
    """Return all memory as words. No view can begin at 0, so `address // WORD - 1` is the index."""
    return memory_at(WORD, sys.maxsize // WORD * WORD).cast("P")


def words_from(address: int, count: int) -> memoryview:
    """Return a view of some words of memory, whose owner the caller must keep alive."""
    return _memory()[address // WORD - 1 : address // WORD - 1 + count]


def copies_of_words(addresses: list[int], counts: Iterable[int]) -> Iterator[bytes]:
    """Yield what `words_from` would show at each address, with the loop in C."""
    starts = list(map((-1).__add__, map(operator.floordiv, addresses, itertools.repeat(WORD))))
    ranges = map(slice, starts, map(operator.add, starts, counts))
    return map(memoryview.tobytes, map(_memory().__getitem__, ranges))


def overwrite(address: int, contents: bytes | bytearray) -> None:
    """Write to raw memory in one step, during which no other thread runs."""
    _writable_memory()[address - 1 : address - 1 + len(contents)] = contents


@functools.cache
def _writable_memory() -> memoryview:
    return memory_at(1, sys.maxsize - 1, _PYBUF_WRITE)


def word_reader(objects: Iterable[object], offsets: Iterable[int]) -> Stamper:
    """Return a reader of the words at these offsets in objects, which the caller keeps alive."""
    addresses, shifts = list(map(id, objects)), [offset // WORD - 1 for offset in offsets]
    # numpy reads scattered words several times faster. A program with many objects often has it.
    array = getattr(sys.modules.get("numpy._core._multiarray_umath"), "ndarray", None)
    if len(addresses) > _MANY_WORDS and type(array) is type:
        memory = array(len(_memory()), "P", _memory())
        starts = array((len(addresses), 1), "p", struct.pack(f"{len(addresses)}N", *addresses))
        indexes = starts // WORD + shifts
        return lambda: memory[indexes].tobytes()
    places = [address // WORD + shift for shift in shifts for address in addresses]
    return functools.partial(operator.itemgetter(*places), _memory()) if places else tuple


def words_at(objects: list[Any], offset: int) -> list[int]:
    """Return the word at one offset in each object."""
    places = map(operator.floordiv, map(id, objects), itertools.repeat(WORD))
    shifted = map(operator.add, places, itertools.repeat(offset // WORD - 1))
    return list(map(_memory().__getitem__, shifted))


@contextlib.contextmanager
def made_mutable(cls: type) -> Iterator[None]:
    """Let a block assign to a compiled class, by clearing its Py_TPFLAGS_IMMUTABLETYPE."""
    import ctypes

    flags = ctypes.c_ulong.from_address(id(cls) + object.__basicsize__ + _WORDS_BEFORE_FLAGS * WORD)
    if flags.value != cls.__flags__:
        raise TypeError("this Python lays out its classes in another way")
    immutable = flags.value & _IMMUTABLETYPE
    flags.value &= ~immutable
    try:
        yield
    finally:
        flags.value |= immutable


def ready_types_of(objects: list[Any]) -> None:
    """Call `PyType_Ready` for each of the objects' classes that has no type of its own."""
    for address in set(map(id, map(type, objects))):
        if not words_from(address + object.__basicsize__ - WORD, 1)[0]:
            import ctypes

            ctypes.pythonapi.PyType_Ready(ctypes.c_void_p(address))


def addresses_in(objects: list[Any]) -> bytes:
    """Return the addresses of a list's items. Unlike the list, they keep nothing alive."""
    start = _memory()[(id(objects) + _ITEMS_OFFSET) // WORD - 1] // WORD - 1
    return _memory()[start : start + len(objects)].tobytes() if objects else b""


def offset_of(holder: object, part: object) -> int:
    """Return the offset, in the C struct of `holder`, of its pointer to `part`."""
    offsets = range(object.__basicsize__, type(holder).__basicsize__, WORD)
    return next(at for at in offsets if word_reader([holder], [at])() == id(part))


@functools.cache
def dicts_have_versions() -> bool:
    """Whether a dict has a `ma_version_tag` that each change increases (PEP 509, up to 3.13)."""
    is_free_threaded = _HEADER_WORDS > 2
    if WORD < 8 or sys.version_info >= (3, 14) or is_free_threaded:
        return False
    probe: dict[str, object] = {}
    read: Any = word_reader([probe], [VERSION_OFFSET])
    changes = ["a = 1", "a = 2", "global a; a = 3", "globals().update(a=4)", "del a"]
    changes += ["globals().setdefault('a')", "globals().popitem()", "globals().clear()"]
    seen = []
    for change in changes:
        exec(change, probe)
        seen.append(read())
    return seen == sorted(set(seen))
