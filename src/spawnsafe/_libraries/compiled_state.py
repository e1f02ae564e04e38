"""State that an object keeps in C, but lets Python read: buffers, caches, generators, options."""

from __future__ import annotations

import binascii
import contextlib
import functools
import gc
import itertools
from collections.abc import Callable
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from .._cpython import layout, peek, stamps
from .._cpython.layout import SCALARS
from .._cpython.warning_filters import no_warnings
from . import storage
from .storage import Edit, Empty, Row, Storage

_DEEPEST = 6


class CopiedState(Storage):
    """The record holds only a `summary`. If that changes, `export` gives what `restore` needs."""

    can_change = True
    leads_on = False

    def __init__(
        self,
        name: str,
        summary: Callable[[Any], object],
        export: Callable[[Any], object],
        restore: Callable[[Any, Any], object],
    ) -> None:
        super().__init__(name, lambda obj: [_unless_failing(summary, obj)], (name,))
        self.form = ""
        self._export = export
        self._restore = restore

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        return lambda: self.rows(objects)[1]

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        if self.rows([obj])[1] == [values]:
            return None
        return Edit([(self.name, _unless_failing(self._export, obj))], [])

    def write(self, obj: Any, edit: Edit) -> None:
        ((_, state),) = edit.assigned
        if state is Empty:
            raise ValueError(f"its {self.name} cannot be read")
        self._restore(obj, state)


def _unless_failing(read: Callable[[Any], object], obj: object) -> object:
    try:
        return read(obj)
    except Exception:  # Compiled code may refuse in any way.
        return Empty


def _checksum(obj: Any) -> object:
    with memoryview(obj) as view:
        return view.shape, binascii.crc32(view if view.c_contiguous else view.tobytes())


def _export_buffer(obj: Any) -> object:
    return obj.copy() if hasattr(obj, "copy") else obj[:]


def _restore_buffer(obj: Any, contents: Any) -> None:
    obj[... if hasattr(obj, "ndim") else slice(None)] = contents


def _restore_tensor(tensor: Any, contents: Any) -> None:
    if tensor.shape == contents.shape:
        tensor.data.copy_(contents)
    else:
        tensor.data = contents


def _summarise(state: Any, depth: int = 0) -> object:
    if id(type(state)) in SCALARS:
        return repr(state)
    if depth < _DEEPEST and type(state) in (tuple, list, dict):
        parts = itertools.chain(*state.items()) if type(state) is dict else state
        return [_summarise(part, depth + 1) for part in parts]
    checksum = _unless_failing(_checksum, state)
    return type(state).__name__ if checksum is Empty else checksum


def _pickled_state(obj: Any) -> object:
    with no_warnings():
        return obj.__reduce_ex__(2)[2]


def _random_state(generator: Any) -> object:
    return vars(layout.native_base(type(generator)))["getstate"](generator)


def _restore_random(generator: Any, state: object) -> None:
    vars(layout.native_base(type(generator)))["setstate"](generator, state)


def _advance(counter: Any, wanted: str) -> None:
    (start, *step), (end, *_) = (
        map(int, text[6:-1].split(",")) for text in (repr(counter), wanted)
    )
    distance = (end - start) // (step[0] if step else 1)
    next(itertools.islice(counter, distance, distance), None)


def _export_cache(cache: Any) -> object:
    return list(map(tuple, peek.cache_contents(cache)[1]))


BUFFER = CopiedState("contents", _checksum, _export_buffer, _restore_buffer)
TENSOR = CopiedState(
    "values", lambda t: (t._version, t.data_ptr()), lambda t: t.detach(), _restore_tensor
)
# A hit counts as a change, since the caller may have altered the result that it was given.
CACHE = CopiedState("entries", lambda c: tuple(c.cache_info()), _export_cache, peek.refill_cache)
RANDOM = CopiedState("stream", lambda g: hash(_random_state(g)), _random_state, _restore_random)
COUNTER = CopiedState("count", repr, repr, _advance)
PICKLED_STATE = CopiedState(
    "state",
    lambda obj: _summarise(_pickled_state(obj)),
    _pickled_state,
    lambda obj, state: obj.__setstate__(state),
)


class CompiledParts(Storage):
    """The Python objects that a compiled one holds. A change in them can be seen, but not made."""

    can_change = True

    def __init__(self) -> None:
        super().__init__("compiled parts", _held_by)
        self.form = ".<part {}>"

    def edit_between(self, keys: Row, values: Row, new_keys: Row, new_values: Row) -> Edit | None:
        is_same = len(values) == len(new_values) and all(map(_is_as_good, values, new_values))
        return None if is_same else Edit([(self.name, Empty)], [])

    def write(self, obj: Any, edit: Edit) -> None:
        raise ValueError("it is compiled, and has no way to set its parts")


def _is_as_good(old: object, new: object) -> bool:
    """A compiled part that was None is one that is made on first use, as lxml's contexts are."""
    is_compiled = layout.is_native(type(new)) and type(new).__module__ != "builtins"
    return storage.is_same(old, new) or (old is None and is_compiled)


def _held_by(obj: object) -> list[object]:
    """Its `__dict__`, which may be made at any time, is a storage of its own."""
    descriptor = layout.dict_descriptor(type(obj))
    if descriptor is None and not layout.all_slots(type(obj)):
        return gc.get_referents(obj)
    own = [] if descriptor is None else [descriptor.__get__(obj)]
    own += (
        part
        for slot in layout.all_slots(type(obj))
        for part in [_unless_failing(slot.__get__, obj)]
    )
    return [part for part in gc.get_referents(obj) if id(part) not in map(id, own)]


class CompiledAttributes(Storage):
    """Those that hold plain values, as in `h5py.get_config().track_order`."""

    can_change = True
    leads_on = False

    def rows(self, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        pairs = [dict(plain_attributes(obj)) for obj in objects]
        return list(map(tuple, pairs)), [tuple(one.values()) for one in pairs]

    def stamper(self, objects: list[Any]) -> stamps.Stamper:
        return lambda: self.rows(objects)

    def edit(self, obj: Any, keys: Row, values: Row) -> Edit | None:
        edit = super().edit(obj, keys, values)
        return Edit(edit.assigned, []) if edit and edit.assigned else None

    def write(self, obj: Any, edit: Edit) -> None:
        for name, value in edit.assigned:
            descriptors_of(layout.native_base(type(obj)))[name].__set__(obj, value)


@functools.cache
def descriptors_of(base: type) -> dict[str, Any]:
    """Return the public attributes of a compiled class that can be assigned."""
    return {
        name: value
        for ancestor in reversed(layout.class_field(base, "__mro__"))
        for name, value in layout.class_dict(ancestor).items()
        if not name.startswith("_")
        and type(value) in (GetSetDescriptorType, MemberDescriptorType, property)
        and peek.is_writable(value)
    }


def plain_attributes(obj: object) -> list[tuple[str, object]]:
    """Return those of them whose values are numbers or strings."""
    found = []
    for name, descriptor in descriptors_of(layout.native_base(type(obj))).items():
        with contextlib.suppress(Exception), no_warnings():
            value = descriptor.__get__(obj)
            if id(type(value)) in SCALARS:
                found.append((name, value))
    return found


COMPILED_ATTRIBUTES = CompiledAttributes("compiled attributes", tuple, ("",))
COMPILED_PARTS = CompiledParts()
