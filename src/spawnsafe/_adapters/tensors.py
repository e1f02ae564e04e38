"""torch: tensors under fork's rule. Its own reducers would move the parent's to shared memory."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
from typing import Any

import torch

from .._cpython import peek
from .._cpython.warning_filters import no_warnings
from .._pickling import hooks, memory
from .._pickling.cargo import Cargo
from .._pickling.instances import make_blank
from .._pickling.recipes import (
    GLANCES,
    SCREENS,
    SIZES,
    Call,
    Glance,
    Recipe,
    Refusal,
    attempt,
    attempt_step,
    reducer,
    same,
)
from .._pickling.tombstone import Obstacle

_TENSOR = "a tensor"
# A lone storage up to this size gets memory of its own, and so can grow.
_COPIED_UP_TO = 1 << 20


@reducer(torch.Tensor)
def _reduce_tensor(tensor: Any, cargo: Cargo) -> Recipe:
    with torch._C.DisableTorchFunctionSubclass():
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            return hooks.reduce_by_hooks(tensor, None)  # A subclass that wraps other tensors.
        if tensor.device.type not in ("cpu", "meta"):
            return _reduce_on_device(tensor, cargo)
        ordinary = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if ordinary and not tensor.is_meta:
            view = (tensor.storage_offset(), tuple(tensor.size()), tensor.stride())
            marks = (tensor.is_conj(), tensor.is_neg())
            storage = _storage_stand_in(tensor.untyped_storage(), cargo)
            data = Call(attempt, _TENSOR, _make_view, (storage, tensor.dtype, *view, *marks))
        else:
            plain = torch.Tensor._make_subclass(torch.Tensor, tensor.detach())
            recipe = hooks.reduce_by_hooks(plain, None)
            data = Call(recipe.function, *recipe.args)
        steps = []
        if tensor.requires_grad and tensor.is_leaf:
            handlers = [
                tensor._backward_hooks,
                getattr(tensor, "_post_accumulate_grad_hooks", None),
            ]
            steps.append(Call(attempt_step, _TENSOR, _fill_autograd, tensor, tensor.grad, handlers))
        parts = (type(tensor), data, tensor.requires_grad)
    return Recipe(attempt, (_TENSOR, _make_tensor, parts), steps)


def _storage_stand_in(storage: Any, cargo: Cargo) -> Call:
    """Return one stand-in for each storage, however many Python objects wrap it."""
    known = cargo.notes.setdefault("storages", {})
    if storage._cdata not in known:
        known[storage._cdata] = (
            Call(attempt, "a tensor's storage", *_storage(storage, cargo)),
            storage,
        )
    stand_in: Call = known[storage._cdata][0]
    return stand_in


def _storage(storage: Any, cargo: Cargo) -> tuple[Any, tuple[Any, ...]]:
    address, size = storage.data_ptr(), storage.nbytes()
    if size == 0:
        return torch.UntypedStorage, (0,)
    if storage.is_shared():
        return _shared_storage(storage, cargo)
    # One that cannot be resized has borrowed its memory, perhaps from something that is shared.
    lender = None if storage.resizable() else storage
    place = memory.stand_in(cargo, address, size, storage, lender)
    alone = lender is None and size <= _COPIED_UP_TO and cargo.is_alone(place)
    return _make_storage, (place, alone)


def _shared_storage(storage: Any, cargo: Cargo) -> tuple[Any, tuple[Any, ...]]:
    if getattr(storage, "filename", None) and os.path.exists(storage.filename):
        return torch.UntypedStorage.from_file, (storage.filename, True, storage.nbytes())
    cargo.pins.append(storage)
    try:
        descriptor = storage._get_shared_fd()
    except RuntimeError:
        descriptor = -1
    if descriptor < 0:
        return torch.UntypedStorage._new_shared_filename_cpu, storage._share_filename_cpu_()
    return _attach, (cargo.descriptor(descriptor), storage.nbytes())


def _attach(descriptor: int, size: int) -> Any:
    try:
        return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)
    finally:
        os.close(descriptor)


def _make_storage(place: memoryview, alone: bool) -> Any:
    if alone:  # torch's own copy would start threads, and workers may yet be forked from here.
        storage = torch.UntypedStorage(len(place), device="cpu")
        ctypes.memmove(storage.data_ptr(), peek.buffer_address(place), len(place))
        return storage
    with no_warnings() if place.readonly else contextlib.nullcontext():
        return torch.frombuffer(place, dtype=torch.uint8).untyped_storage()


def _make_view(
    storage: Any, dtype: Any, offset: int, size: Any, stride: Any, conjugate: bool, negative: bool
) -> Any:
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, size, stride)
    tensor = tensor.conj() if conjugate else tensor
    return torch._neg_view(tensor) if negative else tensor


def _make_tensor(cls: Any, data: Any, requires_grad: bool) -> Any:
    if not isinstance(data, torch.Tensor):
        return data
    if cls is torch.Tensor:
        return data.requires_grad_() if requires_grad else data
    return torch.Tensor._make_subclass(cls, data, requires_grad)


def _fill_autograd(tensor: Any, gradient: Any, handlers: list[Any]) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        tensor.grad = gradient
        for name, hooked in zip(
            ("_backward_hooks", "_post_accumulate_grad_hooks"), handlers, strict=True
        ):
            if hooked is not None:
                setattr(tensor, name, hooked)


def _reduce_on_device(tensor: Any, cargo: Cargo) -> Recipe:
    if tensor.is_cuda and cargo.is_argument(tensor):
        from torch.multiprocessing.reductions import reduce_tensor

        cargo.shareable = False  # Each process needs a reference of its own.
        return hooks.reduce_by_hooks(tensor, reduce_tensor)
    raise Refusal(
        f"It is a tensor on {tensor.device}, which a forked worker could not use either.",
        "Move it to the CPU first, or pass it to the worker as an argument.",
    )


@reducer(torch.UntypedStorage)
def _reduce_storage(storage: Any, cargo: Cargo) -> Recipe:
    if storage.device.type != "cpu":
        raise TypeError(f"it is on {storage.device}")
    return Recipe(same, (_storage_stand_in(storage, cargo),), (), False)


@reducer(torch.TypedStorage)
def _reduce_typed_storage(storage: Any, _cargo: Cargo) -> Recipe:
    return Recipe(make_blank, (type(storage),))


@reducer(torch.Generator)
def _reduce_generator(generator: Any, _cargo: Cargo) -> Recipe:
    if generator.device.type != "cpu":
        raise TypeError(f"it is on {generator.device}")
    return Recipe(attempt, ("a generator", _make_generator, (generator.get_state(),)))


def _make_generator(state: Any) -> Any:
    return torch.Generator().set_state(state.clone())


@reducer("torch.jit._script.RecursiveScriptModule", "torch.jit._trace.TopLevelTracedModule")
def _reduce_script_module(module: Any, _cargo: Cargo) -> Recipe:
    saved = io.BytesIO()
    with no_warnings():
        torch.jit.save(module, saved)
    return Recipe(attempt, ("a TorchScript module", _load_script, (saved.getvalue(),)), (), False)


def _load_script(saved: bytes) -> Any:
    with no_warnings():
        return torch.jit.load(io.BytesIO(saved))


def _lend(tensor: Any, cargo: Cargo) -> tuple[Call, int] | None:
    """An array made by `tensor.numpy()` is shared if the tensor is."""
    storage = tensor.untyped_storage()
    if not storage.is_shared():
        return None
    return Call(
        attempt, _TENSOR, _as_bytes, (_storage_stand_in(storage, cargo),)
    ), storage.data_ptr()


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _size(tensor: Any) -> int:
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.layout is not torch.strided:
            return int(tensor.numel())
        return 0 if tensor.is_meta else int(tensor.untyped_storage().nbytes())


def _glance(tensors: list[Any]) -> Glance:
    in_graph = Obstacle(
        "It is a tensor that is part of an autograd graph, which cannot leave its process.",
        "Call detach() on it.",
    )
    with torch._C.DisableTorchFunctionSubclass():
        refused = [(one, in_graph) for one in tensors if one.requires_grad and not one.is_leaf]
        return Glance(
            0, [(one, [*_storages(one), *vars(one).values()]) for one in tensors], refused
        )


def _storages(tensor: Any) -> list[Any]:
    try:
        return [] if tensor.is_meta else [tensor.untyped_storage()]
    except RuntimeError:  # It is sparse, or wraps other tensors.
        return []


GLANCES[torch.Tensor] = _glance
GLANCES[torch.UntypedStorage] = lambda storages: Glance(sum(one.nbytes() for one in storages))
memory.LENDERS[torch.Tensor] = _lend
SIZES[torch.Tensor] = _size
SIZES[torch.UntypedStorage] = lambda storage: storage.nbytes()
SCREENS[torch.Tensor] = lambda tensor: not (tensor.is_cpu or tensor.is_meta)
