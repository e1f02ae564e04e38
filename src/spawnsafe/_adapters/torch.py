"""torch's operators: the program's own are defined again, and all are found by their names."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing

from .. import _state
from .._compat import struct_access
from .._compat.interpreter import no_warnings
from .._libraries.paths import deny
from .._pickling import buffers, instances
from .._pickling.instances import make_empty
from .._pickling.placeholder import Obstacle
from .._pickling.recipes import (
    REFUSAL_CHECKS,
    SIZE_ESTIMATORS,
    SIZES,
    Attachments,
    Call,
    Recipe,
    Refusal,
    SizeEstimate,
    attempt,
    attempt_step,
    identity,
    reducer,
)
from .recorders import RecordedLibrary, torch_libraries
from .registry import register

# SECTION: torch: tensors under fork's rule. Its own reducers would move the parent's to shared memory.


_TENSOR = "a tensor"
# A lone storage up to this size gets memory of its own, and so can grow.
_COPIED_UP_TO = 1 << 20


@reducer(torch.Tensor)
def _reduce_tensor(tensor: Any, attachments: Attachments) -> Recipe:
    with torch._C.DisableTorchFunctionSubclass():
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            return instances.reduce_by_hooks(tensor, None)  # A subclass that wraps other tensors.
        if tensor.device.type not in ("cpu", "meta"):
            return _reduce_on_device(tensor, attachments)
        ordinary = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if ordinary and not tensor.is_meta:
            view = (tensor.storage_offset(), tuple(tensor.size()), tensor.stride())
            marks = (tensor.is_conj(), tensor.is_neg())
            storage = _storage_stand_in(tensor.untyped_storage(), attachments)
            data = Call(attempt, _TENSOR, _make_view, (storage, tensor.dtype, *view, *marks))
        else:
            plain = torch.Tensor._make_subclass(torch.Tensor, tensor.detach())
            recipe = instances.reduce_by_hooks(plain, None)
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


def _storage_stand_in(storage: Any, attachments: Attachments) -> Call:
    """Return one stand-in for each storage, however many Python objects wrap it."""
    known = attachments.notes.setdefault("storages", {})
    if storage._cdata not in known:
        known[storage._cdata] = (
            Call(attempt, "a tensor's storage", *_storage(storage, attachments)),
            storage,
        )
    stand_in: Call = known[storage._cdata][0]
    return stand_in


def _storage(storage: Any, attachments: Attachments) -> tuple[Any, tuple[Any, ...]]:
    address, size = storage.data_ptr(), storage.nbytes()
    if size == 0:
        return torch.UntypedStorage, (0,)
    if storage.is_shared():
        return _shared_storage(storage, attachments)
    # One that cannot be resized has borrowed its memory, perhaps from something that is shared.
    lender = None if storage.resizable() else storage
    place = buffers.memory_for(attachments, address, size, storage, lender)
    alone = lender is None and size <= _COPIED_UP_TO and attachments.is_alone(place)
    return _make_storage, (place, alone)


def _shared_storage(storage: Any, attachments: Attachments) -> tuple[Any, tuple[Any, ...]]:
    if getattr(storage, "filename", None) and os.path.exists(storage.filename):
        return torch.UntypedStorage.from_file, (storage.filename, True, storage.nbytes())
    attachments.keep_alive.append(storage)
    try:
        descriptor = storage._get_shared_fd()
    except RuntimeError:
        descriptor = -1
    if descriptor < 0:
        return torch.UntypedStorage._new_shared_filename_cpu, storage._share_filename_cpu_()
    return _attach, (attachments.descriptor(descriptor), storage.nbytes())


def _attach(descriptor: int, size: int) -> Any:
    try:
        return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)
    finally:
        os.close(descriptor)


def _make_storage(place: memoryview, alone: bool) -> Any:
    if alone:  # torch's own copy would start threads, and workers may yet be forked from here.
        storage = torch.UntypedStorage(len(place), device="cpu")
        ctypes.memmove(storage.data_ptr(), struct_access.buffer_address(place), len(place))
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


def _reduce_on_device(tensor: Any, attachments: Attachments) -> Recipe:
    if tensor.is_cuda and attachments.is_argument(tensor):
        from torch.multiprocessing.reductions import reduce_tensor

        attachments.shareable = False  # Each process needs a reference of its own.
        return instances.reduce_by_hooks(tensor, reduce_tensor)
    raise Refusal(
        f"It is a tensor on {tensor.device}, which a forked worker could not use either.",
        "Move it to the CPU first, or pass it to the worker as an argument.",
    )


@reducer(torch.UntypedStorage)
def _reduce_storage(storage: Any, attachments: Attachments) -> Recipe:
    if storage.device.type != "cpu":
        raise TypeError(f"it is on {storage.device}")
    return Recipe(identity, (_storage_stand_in(storage, attachments),), (), False)


@reducer(torch.TypedStorage)
def _reduce_typed_storage(storage: Any, _attachments: Attachments) -> Recipe:
    return Recipe(make_empty, (type(storage),))


@reducer(torch.Generator)
def _reduce_generator(generator: Any, _attachments: Attachments) -> Recipe:
    if generator.device.type != "cpu":
        raise TypeError(f"it is on {generator.device}")
    return Recipe(attempt, ("a generator", _make_generator, (generator.get_state(),)))


def _make_generator(state: Any) -> Any:
    return torch.Generator().set_state(state.clone())


@reducer("torch.jit._script.RecursiveScriptModule", "torch.jit._trace.TopLevelTracedModule")
def _reduce_script_module(module: Any, _attachments: Attachments) -> Recipe:
    saved = io.BytesIO()
    with no_warnings():
        torch.jit.save(module, saved)
    return Recipe(attempt, ("a TorchScript module", _load_script, (saved.getvalue(),)), (), False)


def _load_script(saved: bytes) -> Any:
    with no_warnings():
        return torch.jit.load(io.BytesIO(saved))


def _lend(tensor: Any, attachments: Attachments) -> tuple[Call, int] | None:
    """An array made by `tensor.numpy()` is shared if the tensor is."""
    storage = tensor.untyped_storage()
    if not storage.is_shared():
        return None
    return Call(
        attempt, _TENSOR, _as_bytes, (_storage_stand_in(storage, attachments),)
    ), storage.data_ptr()


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _size(tensor: Any) -> int:
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.layout is not torch.strided:
            return int(tensor.numel())
        return 0 if tensor.is_meta else int(tensor.untyped_storage().nbytes())


def _glance(tensors: list[Any]) -> SizeEstimate:
    in_graph = Obstacle(
        "It is a tensor that is part of an autograd graph, which cannot leave its process.",
        "Call detach() on it.",
    )
    with torch._C.DisableTorchFunctionSubclass():
        refused = [(one, in_graph) for one in tensors if one.requires_grad and not one.is_leaf]
        return SizeEstimate(
            0, [(one, [*_storages(one), *vars(one).values()]) for one in tensors], refused
        )


def _storages(tensor: Any) -> list[Any]:
    try:
        return [] if tensor.is_meta else [tensor.untyped_storage()]
    except RuntimeError:  # It is sparse, or wraps other tensors.
        return []


SIZE_ESTIMATORS[torch.Tensor] = _glance
SIZE_ESTIMATORS[torch.UntypedStorage] = lambda storages: SizeEstimate(
    sum(one.nbytes() for one in storages)
)
buffers.BUFFER_OWNERS[torch.Tensor] = _lend
SIZES[torch.Tensor] = _size
SIZES[torch.UntypedStorage] = lambda storage: storage.nbytes()
REFUSAL_CHECKS[torch.Tensor] = lambda tensor: not (tensor.is_cpu or tensor.is_meta)


# SECTION: torch's global and per-thread settings, and its random stream.


# The function that reads a setting, and the one that writes it, as paths from `torch`.
_PAIRS = (
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_num_threads", "set_num_threads"),
    ("is_anomaly_enabled", "set_anomaly_enabled"),
    ("is_warn_always_enabled", "set_warn_always"),
    ("multiprocessing.get_sharing_strategy", "multiprocessing.set_sharing_strategy"),
    ("_C._get_mkldnn_enabled", "_C._set_mkldnn_enabled"),
    ("_C._get_cudnn_enabled", "_C._set_cudnn_enabled"),
    ("_C._get_cudnn_benchmark", "_C._set_cudnn_benchmark"),
    ("_C._get_cudnn_deterministic", "_C._set_cudnn_deterministic"),
    ("_C._get_cudnn_allow_tf32", "_C._set_cudnn_allow_tf32"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("_C._get_qengine", "_C._set_qengine"),
    ("get_num_interop_threads", "set_num_interop_threads"),
    *(
        (f"_C._get_{name}", f"_C._set_{name}")
        for name in (
            *("mkldnn_deterministic", "nnpack_enabled", "deterministic_fill_uninitialized_memory"),
            *(
                "cublas_allow_tf32",
                "cublas_allow_fp16_accumulation",
                "cublas_allow_fp16_reduced_precision_reduction",
                "cublas_allow_bf16_reduced_precision_reduction",
            ),
        )
    ),
    *(
        (f"_C._get_{name}_sdp_enabled", f"_C._set_sdp_use_{name}")
        for name in ("flash", "mem_efficient", "math", "cudnn")
    ),
)
_PRECISIONS = (
    *(("generic", "all"), ("cuda", "all"), ("mkldnn", "all")),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")),
)
_SMALLEST = 5e-324  # Any product of this is zero while the processor flushes denormal numbers.
_open_modes: list[Any] = _state.own([])


def _function(path: str) -> Any:
    return functools.reduce(getattr, path.split("."), torch)


def _read(path: str) -> object:
    try:
        return _function(path)()
    except (AttributeError, RuntimeError):  # This version lacks it, or a newer API has taken over.
        return None


def _precision(backend: str, operation: str) -> object:
    try:
        return torch._C._get_fp32_precision_getter(backend, operation)
    except (AttributeError, RuntimeError):  # It came with torch 2.9.
        return None


def _determinism() -> tuple[bool, bool]:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warns


def _capture() -> dict[str, Any]:
    """Keep to plain values, so that a worker which needs no torch does not import it for these."""
    with no_warnings():
        return {
            "pairs": [_read(reader) for reader, _ in _PAIRS],
            "dtype": str(torch.get_default_dtype()),
            "device": str(_read("get_default_device") or "cpu"),
            "determinism": _determinism(),
            "inference": torch.is_inference_mode_enabled(),
            "autocast": torch.is_autocast_cpu_enabled() and str(torch.get_autocast_cpu_dtype()),
            "print": dict(vars(torch._tensor_str.PRINT_OPTS)),
            "flushes_denormals": _SMALLEST * 2 == 0,
            "precisions": [_precision(*pair) for pair in _PRECISIONS],
            "random": bytes(torch.get_rng_state().tolist()),
        }


def _restore(state: dict[str, Any]) -> None:
    def dtype(name: str) -> Any:
        return _function(name.removeprefix("torch."))

    torch.set_rng_state(torch.frombuffer(bytearray(state["random"]), dtype=torch.uint8))
    if state["inference"]:
        _enter(torch.inference_mode())
    if state["autocast"]:
        _enter(torch.autocast("cpu", dtype(state["autocast"])))
    with no_warnings():
        for (reader, writer), value in zip(_PAIRS, state["pairs"], strict=True):
            if value is not None and value != _read(reader):
                _function(writer)(*(value if type(value) is tuple else [value]))
        for pair, value in zip(_PRECISIONS, state["precisions"], strict=True):
            if value != _precision(*pair):
                torch._C._set_fp32_precision_setter(*pair, value)
    torch.set_flush_denormal(state["flushes_denormals"])
    torch.set_default_dtype(dtype(state["dtype"]))
    if state["device"] != str(_read("get_default_device") or "cpu"):
        torch.set_default_device(state["device"])
    if state["determinism"] != _determinism():
        enabled, warns = state["determinism"]
        torch._C._set_deterministic_algorithms(enabled, warn_only=warns)
    vars(torch._tensor_str.PRINT_OPTS).update(state["print"])


def _enter(mode: Any) -> None:
    """A forked worker never leaves the `with` block in which it was started."""
    mode.__enter__()
    _open_modes.append(mode)


def _mark() -> Callable[[], None]:
    state = _capture()

    def undo() -> None:
        while _open_modes:
            _open_modes.pop().__exit__(None, None, None)
        _restore(state)

    return undo


register("torch", _capture, _restore, _mark)
for _device in ("cuda", "xpu", "mtia"):
    deny(
        "They describe the parent's context on a device, which a worker must make for itself.",
        f"torch.{_device}",
        *("_initialized", "_tls", "_queued_calls", "default_generators", "_cached_device_count"),
    )
deny(
    "They describe the parent's loaders.",
    "torch.utils.data._utils",
    "worker._worker_info",
    "signal_handling",
    "python_exit_status",
)
deny("They are the parent's shared tensors.", "torch.multiprocessing.reductions", "shared_cache")
deny("Its adapter carries it.", "torch.multiprocessing", "_sharing_strategy")
deny("They describe the parent's process group.", "torch.distributed.distributed_c10d")
deny("An operator is looked up again on demand.", "torch", "ops", "_ops", "classes")
deny("TorchScript fills these caches again as it compiles.", "torch._sources")
deny(
    "TorchScript fills these caches again as it compiles.",
    "torch.jit",
    "_state",
    "_recursive",
    "_builtins",
)
deny("Its adapter carries it.", "torch._C", "default_generator")
deny("Its adapter carries it.", "torch", "default_generator")

_WHAT = "a library of torch operators"


@reducer(RecordedLibrary)
def _reduce_library(library: RecordedLibrary, _attachments: object) -> Recipe:
    """The definitions come first, since a kernel may hold its own operator."""
    definitions = [call for call in library.calls if call[0] == "define"]
    others = [call for call in library.calls if call[0] != "define"]
    making = (_WHAT, _make_library, (library.arguments, definitions))
    return Recipe(attempt, making, [Call(attempt_step, _WHAT, _repeat, library, others)], False)


def _make_library(arguments: tuple[Any, ...], definitions: list[Any]) -> RecordedLibrary:
    library = RecordedLibrary(*arguments)
    _repeat(library, definitions)
    return library


def _repeat(library: RecordedLibrary, calls: list[Any]) -> None:
    for name, args, kwargs in calls:
        library.call(name, *args, **kwargs)


def _by_name(name: str) -> Recipe:
    words = name.replace("::", ".").split(".")
    makers = [one for one in torch_libraries.values() if one.arguments[1] == words[0]]
    return Recipe(attempt, (f"the operator {name}", _find, (words, makers)), (), False)


@reducer(torch._ops.OpOverload)
def _reduce_overload(overload: Any, _attachments: object) -> Recipe:
    return _by_name(f"{overload._schema.name}.{overload._overloadname}")


@reducer(torch._ops.OpOverloadPacket)
def _reduce_packet(packet: Any, _attachments: object) -> Recipe:
    return _by_name(packet._qualified_op_name)


@reducer(torch._ops._OpNamespace)
def _reduce_namespace(namespace: Any, _attachments: object) -> Recipe:
    return _by_name(namespace.name)


def _find(words: list[str], _makers: object) -> object:
    return functools.reduce(getattr, words, torch.ops)


def _keep(libraries: list[RecordedLibrary]) -> None:
    """Its operators go when a library does."""
    _state.kept_alive.extend(libraries)


register("torch", lambda: list(torch_libraries.values()), _keep, lambda: lambda: None)
