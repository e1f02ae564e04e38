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
from typing import Any

import numpy as np

from .._inspect import graph
from .._libraries.paths import deny
from .._pickling import buffers, instances, recipes
from .._pickling.recipes import Attachments, Call, Recipe, SizeEstimate, attempt, attempt_step
from .registry import BY_ADAPTER, register

_ARRAY = "a numpy array"
# An array up to this size that overlaps no other gets memory of its own, so `resize` works on it.
_COPIED_UP_TO = 1 << 16
# A view takes its base along, unless the base is larger than this and mostly outside the view.
_SMALL_BASE = 1 << 20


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
    if "numpy.random" in sys.modules:
        generator = getattr(np.random, "get_bit_generator", lambda: None)()  # From numpy 1.24.
        state["random"] = pickle.dumps((generator, np.random.get_state(legacy=False)))
    return state


def _restore(state: dict[str, Any]) -> None:
    np.seterr(**state["errors"])
    np.seterrcall(state["callback"])
    np.set_printoptions(**state["print"])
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
deny(BY_ADAPTER, "numpy.random.mtrand", "_rand")
