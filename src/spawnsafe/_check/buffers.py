"""Looks at numpy's arrays and torch's tensors, without importing either."""

from __future__ import annotations

import mmap
import sys
import zlib
from typing import Any

_MOST_SUMMED = 1 << 20  # Elements.
_MOST_SHOWN = 4


def _is_instance(obj: object, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and issubclass(type(obj), cls)


def is_tensor(obj: object) -> bool:
    return _is_instance(obj, "torch", "Tensor")


def is_model(obj: object) -> bool:
    return _is_instance(obj, "torch.nn", "Module")


def is_array(obj: object) -> bool:
    """Whether it is an array or a tensor."""
    return _is_instance(obj, "numpy", "ndarray") or is_tensor(obj)


def describe(obj: Any) -> str | None:
    """Return the shape and the first values, or None for any other object."""
    if not is_array(obj):
        return None
    first = _sample(obj, 1, _MOST_SHOWN + 1).tolist()
    texts = [f"{v:.4g}" if type(v) is float else repr(v) for v in first[:_MOST_SHOWN]]
    listed = ", ".join(texts + ["..."] * (len(first) > _MOST_SHOWN))
    return f"<{type(obj).__name__} of shape {tuple(obj.shape)}: {listed}>"


def _sample(obj: Any, stride: int, count: int) -> Any:
    flat = obj.detach().reshape(-1) if is_tensor(obj) else obj.flat
    return flat[: stride * count : stride]


def checksum(obj: Any) -> object:
    """Return what changes if the contents do. Of a large one, it takes a sample."""
    size = obj.numel() if is_tensor(obj) else obj.size
    sample = _sample(obj, 1 + size // _MOST_SUMMED, _MOST_SUMMED)
    if is_tensor(obj):
        storage = sample.cpu().clone().untyped_storage()
        import ctypes

        contents = ctypes.string_at(storage.data_ptr(), storage.nbytes())
    else:
        contents = repr(sample.tolist()).encode() if obj.dtype.hasobject else sample.tobytes()
    return tuple(obj.shape), str(obj.dtype), zlib.crc32(contents)


def extent(obj: Any) -> range:
    """Return the addresses that it spans; for a tensor, those of its whole storage."""
    if is_tensor(obj):
        try:
            storage = obj.untyped_storage()
            return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        except RuntimeError:  # It is sparse, or wraps other tensors.
            return range(0)
    start = obj.__array_interface__["data"][0]
    reaches = [(count - 1) * stride for count, stride in zip(obj.shape, obj.strides, strict=True)]
    low, high = (sum(pick(0, reach) for reach in reaches) for pick in (min, max))
    return range(start + low, start + high + obj.itemsize) if obj.size else range(0)


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def are_copied_apart(one: Any, other: Any) -> bool:
    """For two whose extents overlap: whether they share memory, which their copies would not."""
    if is_tensor(one) or is_tensor(other):
        return not (is_tensor(one) and is_tensor(other))
    return bool(sys.modules["numpy"].shares_memory(one, other))


def is_shared(obj: Any) -> bool:
    """Whether what a forked worker writes to it reaches the parent."""
    if is_tensor(obj):
        return bool(obj.is_shared())
    if getattr(obj, "mode", None) in ("r", "c"):  # It is a memmap.
        return False
    base = obj
    while base is not None and not is_tensor(base):
        if isinstance(base, mmap.mmap) or hasattr(base, "_wrapper"):  # RawArray's mark.
            return True
        base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return base is not None and is_shared(base)
