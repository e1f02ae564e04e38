"""The adapter for numpy: arrays, and the global settings and random state.

numpy's own pickling makes a separate copy of each array. Here, as under fork, a view stays a view
of its base, private memory stays private, and shared memory stays shared. `_reduce_*` and
`_capture` run in the parent, and `_make_*` and `_restore` in a worker.
"""

from __future__ import annotations

import itertools
import operator
import pickle
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from .._compat import struct_access
from .._inspect import graph
from .._libraries.paths import deny
from .._pickling import buffers, instances, recipes
from .._pickling.recipes import Attachments, Call, Recipe, SizeEstimate, attempt, attempt_step
from .registry import BY_ADAPTER, register

if TYPE_CHECKING:
    from .._transport.columns import Column, ColumnMaker

_ARRAY = "a numpy array"
# An array up to this size that overlaps no other gets memory of its own, so `resize` works on it.
_COPIED_UP_TO = 1 << 16
# A view takes its base along, unless the base is larger than this and mostly outside the view.
_SMALL_BASE = 1 << 20
_SMALL_IN_COLUMN = 1 << 14  # Bytes. Workers share a larger array's pages, which a column copies.


def _field(array: Any, name: str) -> Any:
    """Read an attribute of `ndarray` itself, which a subclass may have overridden."""
    return vars(np.ndarray)[name].__get__(array)


def _extent(array: Any) -> tuple[int, int, int]:
    """Return the address of the first item, the lowest address, and the bytes spanned."""
    first = low = high = array.__array_interface__["data"][0]
    if array.size == 0:
        return first, first, 0
    for length, stride in zip(array.shape, array.strides, strict=True):
        low += min(0, (length - 1) * stride)
        high += max(0, (length - 1) * stride)
    return first, low, high - low + array.itemsize


@recipes.reducer(np.ndarray)
def _reduce_array(original: Any, attachments: Attachments) -> Recipe:
    cls = type(original)
    array = original if cls is np.ndarray else np.ndarray.view(original, np.ndarray)
    if array.dtype.hasobject:
        return _reduce_object_array(original, array)
    first, low, size = _extent(array)
    base = _field(original, "base")
    is_copied: Call | bool = False
    if _should_send_base(base, array, size):
        memory, low = base, _extent(np.ndarray.view(base, np.ndarray))[1]
    else:
        owner = base
        while isinstance(owner, np.ndarray):
            owner = _field(owner, "base")
        memory = buffers.memory_for(attachments, low, size, original, owner)
        if not array.flags.writeable:
            attachments.protect(memory)
        if base is None and size <= _COPIED_UP_TO:
            is_copied = attachments.is_alone(memory)
    view = (array.shape, array.dtype, first - low, array.strides, array.flags.writeable)
    return Recipe(attempt, (_ARRAY, _make_array, (cls, memory, is_copied, *view)))


def _should_send_base(base: Any, view: Any, size: int) -> bool:
    if not isinstance(base, np.ndarray) or not size:
        return False
    flags, base_size = _field(base, "flags"), _field(base, "nbytes")  # `forc` is "contiguous".
    if not flags.forc or _field(base, "dtype").hasobject or flags.writeable < view.flags.writeable:
        return False
    # A base that holds one of its own views, as a subclass can, would have to be built first.
    return type(base) is np.ndarray and bool(base_size <= max(_SMALL_BASE, 2 * size))


def _make_array(
    cls: Any,
    memory: Any,
    is_copied: bool,
    shape: tuple[int, ...],
    dtype: Any,
    offset: int,
    strides: tuple[int, ...],
    writeable: bool,
) -> Any:
    if is_copied or 0 in shape or not dtype.itemsize:
        new_strides = strides if is_copied and all(shape) else None
        array = np.ndarray.__new__(cls, shape, dtype, strides=new_strides)
        if array.nbytes:
            source = np.ndarray(shape, dtype, memory, offset, strides)
            np.ndarray.view(array, np.ndarray)[...] = source
    else:
        array = np.ndarray.__new__(cls, shape, dtype, memory, offset, strides)
    if not writeable:
        _field(array, "flags").writeable = False
    return array


def _reduce_object_array(original: Any, array: Any) -> Recipe:
    if array.dtype != object:  # Records with objects in them, and variable-width strings.
        return instances.reduce_by_hooks(original, None)
    base = _field(original, "base")
    if type(base) is np.ndarray and base.dtype == object and base.flags.forc and array.size:
        start = (_extent(array)[0] - _extent(base)[0]) // array.itemsize
        parts = (type(original), base, start, array.shape, array.strides, array.flags.writeable)
        return Recipe(attempt, (_ARRAY, _make_object_view, parts))
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    items = array.ravel(order).tolist()
    fill = Call(attempt_step, _ARRAY, _fill_object_array, original, items, array.flags.writeable)
    arguments = (type(original), array.shape, order)
    return Recipe(attempt, (_ARRAY, _make_object_array, arguments), [fill])


def _make_object_array(cls: Any, shape: tuple[int, ...], order: str) -> Any:
    return np.ndarray.__new__(cls, shape, object, order=order)


def _fill_object_array(array: Any, items: list[Any], writeable: bool) -> None:
    flat = np.ndarray.view(array, np.ndarray).ravel("K")
    for index, item in enumerate(items):  # One by one, or numpy would unpack nested sequences.
        flat[index] = item
    _field(array, "flags").writeable = writeable


def _make_object_view(
    cls: Any, base: Any, start: int, shape: Any, strides: Any, writeable: bool
) -> Any:
    flat = base.ravel("K")[start:]
    return np.lib.stride_tricks.as_strided(flat, shape, strides, writeable=writeable).view(cls)


# --- Columns of many small arrays (see `_transport.columns`) ---

_C_CONTIGUOUS, _OWNDATA, _WRITEABLE = 0x1, 0x4, 0x400  # Bits of `ndarray.flags.num`.
_DTYPE, _SHAPE, _STRIDES, _BASE, _SIZE, _FLAGS = map(
    operator.attrgetter, ("dtype", "shape", "strides", "base", "nbytes", "flags.num")
)


def _encode_arrays(arrays: list[Any], encoder: ColumnMaker) -> Column:
    def encode(label: tuple[int, int], alike: list[Any]) -> Column | None:
        flags, dtype = label[0], alike[0].dtype
        if dtype.hasobject or not dtype.itemsize or not flags & _WRITEABLE:
            return None
        column = (
            _encode_owners(alike, encoder) if flags & _OWNDATA else _encode_views(alike, encoder)
        )
        if column is not None:
            encoder.note(alike)
        return column

    labels = zip(map(_FLAGS, arrays), map(id, map(_DTYPE, arrays)), strict=True)
    return encoder.by_label(arrays, list(labels), encode)


def _encode_owners(arrays: list[Any], encoder: ColumnMaker) -> Column | None:
    """Nothing else uses such an array's memory, since a view would refer to the array."""
    sizes = list(map(_SIZE, arrays))
    if not _FLAGS(arrays[0]) & _C_CONTIGUOUS or not 0 < max(sizes) <= _SMALL_IN_COLUMN:
        return None
    contents = encoder.data(b"".join(map(np.ndarray.tobytes, arrays)))
    shapes = encoder.plain(list(map(_SHAPE, arrays)))
    parts = (arrays[0].dtype, contents, shapes, encoder.plain(sizes))
    return encoder.make(len(arrays), _make_owners, *parts)


def _make_owners(dtype: Any, contents: memoryview, shapes: list[Any], sizes: list[int]) -> Any:
    offsets = itertools.accumulate(sizes, initial=0)
    same = (itertools.repeat(dtype), itertools.repeat(contents))
    return list(map(np.ndarray.copy, map(np.ndarray, shapes, *same, offsets)))


def _encode_views(views: list[Any], encoder: ColumnMaker) -> Column | None:
    """Send views with their bases, if those are plain arrays of which most is in use."""
    bases = list(map(_BASE, views))
    if set(map(id, map(type, bases))) != {id(np.ndarray)} or not all(map(_SIZE, views)):
        return None
    distinct = dict(zip(map(id, bases), bases, strict=True)).values()
    needed = _C_CONTIGUOUS | _WRITEABLE
    if any(flags & needed != needed for flags in set(map(_FLAGS, distinct))):
        return None
    if any(map(operator.attrgetter("dtype.hasobject"), distinct)):
        return None
    if sum(map(_SIZE, distinct)) > _SMALL_BASE + 2 * sum(map(_SIZE, views)):
        return None
    del distinct  # Its references would make the bases look shared.
    offsets = list(map(operator.sub, _addresses(views), _addresses(bases)))
    geometry = (list(map(_SHAPE, views)), offsets, list(map(_STRIDES, views)))
    parts = (views[0].dtype, encoder.parts(bases), *map(encoder.plain, geometry))
    return encoder.make(len(views), _make_views, *parts)


def _addresses(arrays: list[Any]) -> list[int]:
    """Read `data`, the first field of `PyArrayObject`. `__array_interface__` is much slower."""
    words = struct_access.words_at(arrays, object.__basicsize__)
    if words[0] != _extent(arrays[0])[0]:
        return [_extent(array)[0] for array in arrays]
    return words


def _make_views(dtype: Any, bases: Any, shapes: Any, offsets: Any, strides: Any) -> Any:
    return list(map(np.ndarray, shapes, itertools.repeat(dtype), bases, offsets, strides))


recipes.COLUMN_ENCODERS[id(np.ndarray)] = _encode_arrays

# --- Sizes and settings ---


def _estimate_size(arrays: list[Any]) -> SizeEstimate:
    """Measure many arrays of one type. `map` and `compress` keep the loops in C."""
    if isinstance(arrays[0], np.memmap):  # Its memory is the file's.
        return SizeEstimate(0)
    fields = vars(np.ndarray)
    has_objects = map(operator.attrgetter("hasobject"), map(fields["dtype"].__get__, arrays))
    holders = itertools.compress(arrays, has_objects)
    parts = [(array, [np.ndarray.view(array, np.ndarray).ravel().tolist()]) for array in holders]
    if type(arrays[0]) is not np.ndarray:
        parts += ((array, [value for _, value in graph.attributes(array)]) for array in arrays)
    return SizeEstimate(sum(map(fields["nbytes"].__get__, arrays)), parts)


def _capture() -> dict[str, Any]:
    """Read the settings. The generator goes as bytes, so that loading them imports no numpy."""
    state = {"errors": np.geterr(), "callback": np.geterrcall(), "print": np.get_printoptions()}
    state["buffer"] = np.getbufsize()
    if "numpy.random" in sys.modules:
        generator = getattr(np.random, "get_bit_generator", lambda: None)()  # From numpy 1.24.
        state["random"] = pickle.dumps((generator, np.random.get_state(legacy=False)))
    return state


def _restore(state: dict[str, Any]) -> None:
    np.seterr(**state["errors"])
    np.seterrcall(state["callback"])
    np.set_printoptions(**state["print"])
    np.setbufsize(state["buffer"])
    if "random" in state:
        generator, stream = pickle.loads(state["random"])
        if generator is not None and not isinstance(generator, np.random.MT19937):
            np.random.set_bit_generator(generator)
        np.random.set_state(stream)
    elif "numpy.random" in sys.modules:  # Every worker would inherit the fork server's seed.
        np.random.seed()


recipes.SIZES[np.ndarray] = lambda a: 0 if isinstance(a, np.memmap) else _field(a, "nbytes")
recipes.SIZE_ESTIMATORS[np.ndarray] = _estimate_size
register("numpy", _capture, _restore)
deny(BY_ADAPTER, "numpy._core._multiarray_umath", "_extobj_contextvar")
deny(BY_ADAPTER, "numpy._core.printoptions", "format_options")
deny(BY_ADAPTER, "numpy.random.mtrand", "_rand")
