"""numpy: arrays that stay views, private or shared as they were, and its global settings."""

from __future__ import annotations

import itertools
import operator
import pickle
import sys
from typing import Any

import numpy as np

from .._inspect import graph
from .._libraries.paths import deny
from .._pickling import buffers, instances
from .._pickling.recipes import (
    SIZE_ESTIMATORS,
    SIZES,
    Attachments,
    Call,
    Recipe,
    SizeEstimate,
    attempt,
    attempt_step,
    reducer,
)
from .registry import register

_ARRAY = "a numpy array"
# A lone array up to this size gets memory of its own, and so can be resized in place.
_COPIED_UP_TO = 1 << 16
# A view takes its base along unless that is both larger than this, and mostly outside the view.
_SMALL_BASE = 1 << 20


def _field(array: Any, name: str) -> Any:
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


@reducer(np.ndarray)
def _reduce_array(original: Any, attachments: Attachments) -> Recipe:
    cls = type(original)
    array = original if cls is np.ndarray else np.ndarray.view(original, np.ndarray)
    if array.dtype.hasobject:
        return _reduce_objects(original, array)
    first, low, size = _extent(array)
    base, alone = _field(original, "base"), False
    if _is_worth_taking(base, array, size):
        place, low = base, _extent(np.ndarray.view(base, np.ndarray))[1]
    else:
        lender = base
        while isinstance(lender, np.ndarray):
            lender = _field(lender, "base")
        place = buffers.memory_for(attachments, low, size, original, lender)
        if not array.flags.writeable:
            attachments.protect(place)
        if base is None and size <= _COPIED_UP_TO:
            alone = attachments.is_alone(place)  # type: ignore[assignment]
    shape = (array.shape, array.dtype, first - low, array.strides, array.flags.writeable)
    return Recipe(attempt, (_ARRAY, _make_array, (cls, place, alone, *shape)))


def _is_worth_taking(base: Any, view: Any, size: int) -> bool:
    if not isinstance(base, np.ndarray) or not size:
        return False
    flags, whole = _field(base, "flags"), _field(base, "nbytes")
    if not flags.forc or _field(base, "dtype").hasobject or flags.writeable < view.flags.writeable:
        return False
    # A base that holds one of its own views, as a subclass can, would have to be built first.
    return type(base) is np.ndarray and bool(whole <= max(_SMALL_BASE, 2 * size))


def _make_array(
    cls: Any,
    place: Any,
    alone: bool,
    shape: tuple[int, ...],
    dtype: Any,
    offset: int,
    strides: tuple[int, ...],
    writeable: bool,
) -> Any:
    if alone or 0 in shape or not dtype.itemsize:
        array = np.ndarray.__new__(
            cls, shape, dtype, strides=strides if alone and all(shape) else None
        )
        if array.nbytes:
            source = np.ndarray(shape, dtype, place, offset, strides)
            np.ndarray.view(array, np.ndarray)[...] = source
    else:
        array = np.ndarray.__new__(cls, shape, dtype, place, offset, strides)
    if not writeable:
        _field(array, "flags").writeable = False
    return array


def _reduce_objects(original: Any, array: Any) -> Recipe:
    if array.dtype != object:  # Records with objects in them, and variable-width strings.
        return instances.reduce_by_hooks(original, None)
    base = _field(original, "base")
    if type(base) is np.ndarray and base.dtype == object and base.flags.forc and array.size:
        start = (_extent(array)[0] - _extent(base)[0]) // array.itemsize
        parts = (type(original), base, start, array.shape, array.strides, array.flags.writeable)
        return Recipe(attempt, (_ARRAY, _make_object_view, parts))
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    items = array.ravel(order).tolist()
    fill = Call(attempt_step, _ARRAY, _fill_objects, original, items, array.flags.writeable)
    return Recipe(attempt, (_ARRAY, _make_objects, (type(original), array.shape, order)), [fill])


def _make_objects(cls: Any, shape: tuple[int, ...], order: str) -> Any:
    return np.ndarray.__new__(cls, shape, object, order=order)


def _fill_objects(array: Any, items: list[Any], writeable: bool) -> None:
    flat = np.ndarray.view(array, np.ndarray).ravel("K")
    for place, item in enumerate(items):
        flat[place] = item
    _field(array, "flags").writeable = writeable


def _make_object_view(
    cls: Any, base: Any, start: int, shape: Any, strides: Any, writeable: bool
) -> Any:
    flat = base.ravel("K")[start:]
    return np.lib.stride_tricks.as_strided(flat, shape, strides, writeable=writeable).view(cls)


def _glance(arrays: list[Any]) -> SizeEstimate:
    if isinstance(arrays[0], np.memmap):  # Its memory is the file's.
        return SizeEstimate(0)
    fields = vars(np.ndarray)
    has_objects = map(operator.attrgetter("hasobject"), map(fields["dtype"].__get__, arrays))
    holders = itertools.compress(arrays, has_objects)
    parts = [(one, [np.ndarray.view(one, np.ndarray).ravel().tolist()]) for one in holders]
    if type(arrays[0]) is not np.ndarray:
        parts += ((one, [value for _, value in graph.attributes(one)]) for one in arrays)
    return SizeEstimate(sum(map(fields["nbytes"].__get__, arrays)), parts)


def _capture() -> dict[str, Any]:
    """Keep to plain values, so that a worker which needs no numpy does not import it for these."""
    state = {"errors": np.geterr(), "callback": np.geterrcall(), "print": np.get_printoptions()}
    if "numpy.random" in sys.modules:
        generator = (
            np.random.get_bit_generator() if hasattr(np.random, "get_bit_generator") else None
        )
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
    elif "numpy.random" in sys.modules:  # A template has seeded it, the same for every worker.
        np.random.seed()


SIZES[np.ndarray] = lambda array: 0 if isinstance(array, np.memmap) else _field(array, "nbytes")
SIZE_ESTIMATORS[np.ndarray] = _glance
register("numpy", _capture, _restore)
deny("Its adapter carries it.", "numpy._core._multiarray_umath", "_extobj_contextvar")
deny("Its adapter carries it.", "numpy.random.mtrand", "_rand")
