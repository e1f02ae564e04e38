"""The adapter for torch: tensors, global settings, and the operators that the program has defined.

torch's own reducers for multiprocessing would move the parent's tensors to shared memory. Here, as
under fork, a private tensor is copied, a shared one stays shared, and views stay views. `_reduce_*`
and `_capture` run in the parent, and recipes and `_restore` in a worker. `_make_undo` serves a
reusable DataLoader worker. `deny` keeps changes to torch's globals from being carried.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
import sys
import warnings
import zlib
from typing import TYPE_CHECKING, Any

import torch
import torch.multiprocessing
from torch.multiprocessing import reductions

from .. import _state
from .._compat import pools, requirements, struct_access
from .._compat.interpreter import no_warnings
from .._errors import NotCarriedWarning
from .._libraries.paths import allow, denied_wrappers, deny
from .._pickling import buffers, instances, recipes
from .._pickling.instances import make_empty
from .._pickling.placeholder import Obstacle, Placeholder
from .._pickling.recipes import Attachments, Call, Recipe, Refusal, attempt, attempt_step, reducer
from .recorders import MethodCall, RecordedLibrary, torch_libraries
from .registry import BY_ADAPTER, CHECKSUMS, Undo, nothing_to_undo, register
from .torch_names import ACCESSORS, missing_names

if TYPE_CHECKING:
    from .._transport.columns import Column, ColumnMaker

# --- Tensors, storages, generators and TorchScript modules ---

_TENSOR = "a tensor"
# A storage up to this size that overlaps no other gets memory of its own, so `resize_` works on it.
_COPIED_UP_TO = 1 << 20
_SMALL_IN_COLUMN = 1 << 14  # Bytes.
_HOOK_ATTRIBUTES = ("_backward_hooks", "_post_accumulate_grad_hooks")
_SCRIPTS = ("torch.jit._script.RecursiveScriptModule", "torch.jit._trace.TopLevelTracedModule")
_SCRIPT_MODULE = "a TorchScript module"
_SEND_A_COPY = "Send a copy on the CPU, and move that to the device in the worker."
_script_lock = _state.Lock()


@reducer(torch.Tensor)
def _reduce_tensor(tensor: Any, attachments: Attachments) -> Recipe:
    with torch._C.DisableTorchFunctionSubclass():
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            return instances.reduce_by_hooks(tensor, None)  # A subclass that wraps other tensors.
        if _is_on_device(tensor):
            return _reduce_on_device(tensor, attachments)
        ordinary = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if ordinary and not tensor.is_meta:
            view = (tensor.storage_offset(), tuple(tensor.size()), tensor.stride())
            bits = (tensor.is_conj(), tensor.is_neg())
            storage = _storage_call(tensor.untyped_storage(), attachments)
            data = Call(attempt, _TENSOR, _make_view, (storage, tensor.dtype, *view, *bits))
        else:
            plain = torch.Tensor._make_subclass(torch.Tensor, tensor.detach())
            recipe = instances.reduce_by_hooks(plain, None)
            data = Call(recipe.function, *recipe.args)
        steps = []
        if tensor.is_leaf and (tensor.requires_grad or tensor.grad is not None):
            hooks = [getattr(tensor, name) for name in _HOOK_ATTRIBUTES]
            steps.append(Call(attempt_step, _TENSOR, _fill_autograd, tensor, tensor.grad, hooks))
        elif tensor.requires_grad:
            steps.append(Call(attempt_step, _TENSOR, _watch_backward, tensor))
        arguments = (type(tensor), data, tensor.requires_grad)
    return Recipe(attempt, (_TENSOR, _make_tensor, arguments), steps)


def _watch_backward(tensor: Any) -> None:
    torch.Tensor.register_hook(tensor, _warn_of_lost_graph)


@torch.utils.hooks.unserializable_hook  # type: ignore[misc,untyped-decorator,unused-ignore]
def _warn_of_lost_graph(_gradient: object) -> None:
    message = (
        "A gradient stops at a tensor that the parent computed, whose graph did not reach this"
        " worker.\n  Compute that tensor in the worker, or detach() it in the parent."
    )
    warnings.warn(message, NotCarriedWarning, stacklevel=1)


def _storage_call(storage: Any, attachments: Attachments) -> Call:
    """Return the call that rebuilds a storage. All Python objects that wrap it share the call."""
    known: dict[int, tuple[Call, object]] = attachments.notes.setdefault("storages", {})
    if storage._cdata not in known:
        call = Call(attempt, "a tensor's storage", *_storage_maker(storage, attachments))
        known[storage._cdata] = call, storage  # Held, so that its `_cdata` is not reused.
    return known[storage._cdata][0]


def _storage_maker(storage: Any, attachments: Attachments) -> tuple[Any, tuple[Any, ...]]:
    """Return the function that makes a storage in a worker, and its arguments."""
    address, size = storage.data_ptr(), storage.nbytes()
    if size == 0:
        return torch.UntypedStorage, (0,)
    if not storage.is_shared():
        # A storage that cannot be resized has borrowed its memory, perhaps from something shared.
        # torch 2.1 cannot tell (None), so its storages are searched for in shared memory first.
        is_resizable = storage.resizable() if hasattr(storage, "resizable") else None
        owner = None if is_resizable else storage
        memory = buffers.memory_for(attachments, address, size, storage, owner)
        is_own = is_resizable is not False and memory.function is recipes.ReceivedAttachments.block
        is_copied = is_own and size <= _COPIED_UP_TO and attachments.is_alone(memory)
        return _make_storage, (memory, is_copied)
    if getattr(storage, "filename", None) and os.path.exists(storage.filename):
        return torch.UntypedStorage.from_file, (storage.filename, True, size)
    attachments.keep_alive.append(storage)
    try:
        descriptor = storage._get_shared_fd()
    except RuntimeError:
        descriptor = -1
    if descriptor < 0:  # It is shared by name: the "file_system" strategy.
        return torch.UntypedStorage._new_shared_filename_cpu, storage._share_filename_cpu_()
    return _map_shared_storage, (attachments.descriptor(descriptor), size)


def _map_shared_storage(descriptor: int, size: int) -> Any:
    try:
        return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)
    finally:
        os.close(descriptor)


def _make_storage(memory: memoryview, is_copied: bool) -> Any:
    if is_copied:  # torch's own copy would start threads, and a fork server may be running this.
        storage = torch.UntypedStorage(len(memory), device="cpu")
        ctypes.memmove(storage.data_ptr(), struct_access.buffer_address(memory), len(memory))
        return storage
    with no_warnings() if memory.readonly else contextlib.nullcontext():
        return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()


def _make_view(
    storage: Any, dtype: Any, offset: int, size: Any, stride: Any, conjugate: bool, negative: bool
) -> Any:
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, size, stride)
    tensor = tensor.conj() if conjugate else tensor
    return torch._neg_view(tensor) if negative else tensor


def _make_tensor(cls: Any, data: Any, requires_grad: bool) -> Any:
    if not isinstance(data, torch.Tensor):  # It is a placeholder.
        return data
    if cls is torch.Tensor:
        return data.requires_grad_() if requires_grad else data
    return torch.Tensor._make_subclass(cls, data, requires_grad)


def _encode_tensors(tensors: list[Any], encoder: ColumnMaker) -> Column:
    """Make a column of many small tensors (see `_transport.columns`)."""

    def encode(label: tuple[Any, bool] | None, alike: list[Any]) -> Column | None:
        if label is None:
            return None
        dtype, is_alone = label
        encoder.note(alike)
        shapes = encoder.plain([tuple(tensor.shape) for tensor in alike])
        if is_alone:
            memory = (struct_access.memory_at(t.data_ptr(), t.nbytes) for t in alike)
            contents = encoder.data(b"".join(memory))
            return encoder.make(len(alike), _make_copies, dtype, contents, shapes)
        calls = (_storage_call(tensor.untyped_storage(), encoder.attachments) for tensor in alike)
        offsets = encoder.plain(list(map(torch.Tensor.storage_offset, alike)))
        strides = encoder.plain(list(map(torch.Tensor.stride, alike)))
        parts = (dtype, encoder.leaves(list(calls)), offsets, shapes, strides)
        return encoder.make(len(alike), _make_views, *parts)

    alone = _holders_of_memory(torch.ones(1, device="cpu"))
    return encoder.by_label(tensors, [_column_label(tensor, alone) for tensor in tensors], encode)


def _column_label(tensor: Any, alone: object) -> tuple[Any, bool] | None:
    """Return an ordinary tensor's dtype, and whether it is small and has its memory to itself."""
    if tensor.requires_grad or not tensor.is_cpu or tensor.layout is not torch.strided:
        return None
    if (
        tensor.is_quantized
        or tensor.is_nested
        or tensor.is_conj()
        or tensor.is_neg()
        or tensor.grad is not None
        or vars(tensor)
    ):
        return None
    is_whole = 0 < tensor.nbytes <= _SMALL_IN_COLUMN and tensor.is_contiguous()
    return tensor.dtype, is_whole and alone is not None and _holders_of_memory(tensor) == alone


def _holders_of_memory(tensor: Any) -> object:
    """Count who holds a tensor's storage, in C++ and in Python. None if it is not all private."""
    storage, count = tensor.untyped_storage(), getattr(torch._C, "_storage_Use_Count", None)
    if count is None or not hasattr(storage, "resizable") or not storage.resizable():
        return None
    if storage.nbytes() != tensor.nbytes or storage.is_shared():
        return None
    return count(storage._cdata), tensor._use_count(), sys.getrefcount(storage)


def _make_copies(dtype: Any, contents: memoryview, shapes: list[Any]) -> list[Any]:
    tensors = [torch.empty(shape, dtype=dtype, device="cpu") for shape in shapes]
    source = struct_access.buffer_address(contents)
    for tensor in tensors:
        ctypes.memmove(tensor.data_ptr(), source, tensor.nbytes)
        source += tensor.nbytes
    return tensors


def _make_views(dtype: Any, *columns: Any) -> list[Any]:
    views = zip(*columns, strict=True)  # Each has a storage, an offset, a shape and strides.
    return [torch.empty(0, dtype=dtype, device="cpu").set_(*view) for view in views]


def _fill_autograd(tensor: Any, gradient: Any, hooks: list[Any]) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        tensor.grad = gradient
        for name, value in zip(_HOOK_ATTRIBUTES, hooks, strict=True):
            if value is not None:
                setattr(tensor, name, value)


def _is_on_device(tensor: Any) -> bool:
    return not (tensor.is_cpu or tensor.is_meta)


def _reduce_on_device(tensor: Any, attachments: Attachments) -> Recipe:
    cause = f"It is a tensor on {tensor.device}, which a forked worker could not use either."
    if not tensor.is_cuda:
        raise Refusal(cause, _SEND_A_COPY)
    return _export(tensor, reductions.reduce_tensor, attachments, cause, _SEND_A_COPY)


@reducer("torch.cuda.streams.Event")
def _reduce_event(event: Any, attachments: Attachments) -> Recipe:
    cause = "It is a CUDA event, which a forked worker could not use either."
    return _export(event, reductions.reduce_event, attachments, cause, "Create it in the worker.")


def _export(obj: Any, reduce: Any, attachments: Attachments, cause: str, remedy: str) -> Recipe:
    """Share an object by CUDA IPC, as stock spawn does, if it is an argument that may be used.

    Loading such an object gives the worker a CUDA context, so all others are refused.
    """
    if not _has_cuda_ipc():
        cause += " CUDA cannot share memory between processes on Windows or WSL."
    elif attachments.is_used_argument(obj):
        attachments.shareable = False  # Each process needs a reference of its own.
        return instances.reduce_by_hooks(obj, reduce)
    raise Refusal(cause, remedy)


def _checksum(*tensors: Any) -> int:
    checksum = 0
    for tensor in tensors:
        copy = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        if size := copy.numel() * copy.element_size():
            checksum = zlib.crc32(struct_access.memory_at(copy.data_ptr(), size), checksum)
    return checksum


def _has_cuda_ipc() -> bool:
    """On Windows and WSL, exporting a tensor is reported to zero the parent's (pytorch#109094)."""
    if sys.platform == "win32":
        return False
    else:
        return "microsoft" not in os.uname().release.lower()


@reducer(torch.UntypedStorage)
def _reduce_storage(storage: Any, attachments: Attachments) -> Recipe:
    if storage.device.type != "cpu":
        raise TypeError(f"it is on {storage.device}")
    return Recipe(recipes.identity, (_storage_call(storage, attachments),), attributes=False)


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


@reducer(*_SCRIPTS)
def _reduce_script_module(module: Any, attachments: Attachments) -> Recipe:
    for tensor in filter(_is_on_device, _script_tensors(module)):
        cause = f"It is {_SCRIPT_MODULE} on {tensor.device}, which a forked worker could not use."
        raise Refusal(cause, _SEND_A_COPY)
    file = io.BytesIO()
    with no_warnings():
        torch.jit.save(module, file)
    saved = file.getbuffer()
    block = attachments.block(struct_access.buffer_address(saved), len(saved), saved)
    attachments.protect(block)
    return Recipe(_make_unloaded_script, (block,), attributes=False)


def _script_tensors(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()]


class _UnloadedScript(torch.jit.RecursiveScriptModule):  # type: ignore[misc,unused-ignore]
    """A saved TorchScript module, which turns into the loaded one when it is first used.

    `torch.jit.load` copies every weight, and opens the device of a frozen module's constants.
    """

    # `type(module)` does not load the module, so its name must be that of the loaded one.
    __module__, __qualname__ = _SCRIPTS[0].rsplit(".", 1)

    def __getattribute__(self, name: str) -> Any:
        return getattr(_load_in_place(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_load_in_place(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_load_in_place(self), name)


_UnloadedScript.__name__ = _UnloadedScript.__qualname__


def _make_unloaded_script(saved: memoryview) -> Any:
    module = object.__new__(_UnloadedScript)
    object.__getattribute__(module, "__dict__")["saved"] = saved
    return module


def _load_in_place(module: Any) -> Any:
    """Load an `_UnloadedScript` and return it, or return a placeholder if loading fails."""
    with _script_lock, no_warnings():
        if type(module) is _UnloadedScript:
            saved = object.__getattribute__(module, "__dict__")["saved"]
            loaded = attempt(_SCRIPT_MODULE, torch.jit.load, (io.BytesIO(saved),))
            if type(loaded) is Placeholder:
                return loaded
            object.__setattr__(module, "__dict__", vars(loaded))
            object.__setattr__(module, "__class__", type(loaded))
    return module


def _shared_buffer(tensor: Any, attachments: Attachments) -> tuple[Call, int] | None:
    """Return a shared tensor's memory and its address, so that `tensor.numpy()` stays shared."""
    storage = tensor.untyped_storage()
    if not storage.is_shared():
        return None
    as_bytes = Call(attempt, _TENSOR, _as_bytes, (_storage_call(storage, attachments),))
    return as_bytes, storage.data_ptr()


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _size(tensor: Any) -> int:
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.layout is not torch.strided:
            return int(tensor.numel())
        return 0 if tensor.is_meta else int(tensor.untyped_storage().nbytes())


def _estimate_size(tensors: list[Any]) -> recipes.SizeEstimate:
    in_graph = Obstacle(
        "It is a tensor that is part of an autograd graph, which cannot leave its process.",
        "Call detach() on it.",
    )
    with torch._C.DisableTorchFunctionSubclass():
        refused = [(t, in_graph) for t in tensors if t.requires_grad and not t.is_leaf]
        parts = [(tensor, [*_storages(tensor), *vars(tensor).values()]) for tensor in tensors]
    return recipes.SizeEstimate(0, parts, refused)  # The bytes are counted by storage.


def _storages(tensor: Any) -> list[Any]:
    try:
        return [] if tensor.is_meta else [tensor.untyped_storage()]
    except RuntimeError:  # It is sparse, or wraps other tensors.
        return []


recipes.SIZE_ESTIMATORS[torch.Tensor] = _estimate_size
recipes.SIZE_ESTIMATORS[torch.UntypedStorage] = lambda storages: recipes.SizeEstimate(
    sum(storage.nbytes() for storage in storages)
)
buffers.BUFFER_OWNERS[torch.Tensor] = _shared_buffer
recipes.COLUMN_ENCODERS[id(torch.Tensor)] = _encode_tensors
recipes.SIZES[torch.Tensor] = _size
recipes.SIZES[torch.UntypedStorage] = lambda storage: storage.nbytes()
recipes.REFUSAL_CHECKS[torch.Tensor] = _is_on_device
CHECKSUMS[torch.Tensor] = _checksum
for _script in _SCRIPTS:
    recipes.SIZES[_script] = lambda module: sum(map(_size, _script_tensors(module)))
    recipes.REFUSAL_CHECKS[_script] = lambda m: any(map(_is_on_device, _script_tensors(m)))
    CHECKSUMS[_script] = lambda module: _checksum(*_script_tensors(module))

# --- Global and per-thread settings, and the random state ---

_PRECISIONS = (  # Each backend and operation that has an `fp32_precision`.
    *(("generic", "all"), ("cuda", "all"), ("mkldnn", "all")),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")),
)
_DENORMAL = 5e-324  # Twice this is zero after `set_flush_denormal(True)`, which has no getter.
_open_modes: list[Any] = _state.container([])  # See `_enter_for_good`.


def _torch_attribute(path: str) -> Any:
    return functools.reduce(getattr, path.split("."), torch)


def _read(path: str) -> object:
    try:
        return _torch_attribute(path)()
    except (AttributeError, RuntimeError):  # This torch predates it, or a newer API has taken over.
        return None


def _precision(backend: str, operation: str) -> object:
    try:
        return torch._C._get_fp32_precision_getter(backend, operation)
    except (AttributeError, RuntimeError):  # It came with torch 2.9.
        return None


def _default_device() -> str | None:
    """Read what `set_default_device` or `with torch.device(...)` has set, or return None.

    `get_default_device` would make a tensor, to turn "cuda" into "cuda:0", and so open the GPU.
    """
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((str(m.device) for m in modes if type(m).__name__ == "DeviceContext"), None)


def _device_for_worker() -> str | None:
    """Return the default device, except that a loader's worker makes its batches on the CPU.

    A forked one could not use a GPU, and torch cannot send a batch that is on MPS (pytorch#87688).
    """
    device = _default_device()
    if device is None or device.startswith(("cpu", "meta")) or not pools.is_starting_loader():
        return device
    if device.startswith("cuda") and _has_cuda_ipc():  # Stock spawn might send batches on the GPU.
        message = (
            f"The default device, {device}, does not reach a DataLoader's workers.\n"
            "  Each would open the GPU, which a forked worker could not do.\n"
            "  Move each batch to the device in the training loop."
        )
        warnings.warn(message, NotCarriedWarning, stacklevel=1)
    return None


def _determinism() -> tuple[bool, bool]:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warns


def _capture() -> dict[str, Any]:
    """Read the settings as plain values, so that unpickling them does not import torch."""
    if missing := missing_names(torch):
        raise requirements.unsupported_torch(missing)
    device = _device_for_worker()
    with no_warnings():
        return {
            "accessors": [_read(getter) for getter, _ in ACCESSORS],
            "dtype": str(torch.get_default_dtype()),
            "device": device,
            "determinism": _determinism(),
            "inference": torch.is_inference_mode_enabled(),
            "autocast": torch.is_autocast_cpu_enabled() and str(torch.get_autocast_cpu_dtype()),
            "print": dict(vars(torch._tensor_str.PRINT_OPTS)),
            "flushes_denormals": _DENORMAL * 2 == 0,
            "precisions": [_precision(*pair) for pair in _PRECISIONS],
            "random": bytes(torch.get_rng_state().tolist()),
        }


def _restore(state: dict[str, Any]) -> None:
    def dtype(name: str) -> Any:
        return _torch_attribute(name.removeprefix("torch."))

    torch.set_rng_state(torch.frombuffer(bytearray(state["random"]), dtype=torch.uint8))
    if state["inference"]:
        _enter_for_good(torch.inference_mode())
    if state["autocast"]:
        _enter_for_good(torch.autocast("cpu", dtype(state["autocast"])))
    with no_warnings():
        for (getter, setter), value in zip(ACCESSORS, state["accessors"], strict=True):
            if value is not None and value != _read(getter):
                _torch_attribute(setter)(*(value if type(value) is tuple else [value]))
        for pair, value in zip(_PRECISIONS, state["precisions"], strict=True):
            if value != _precision(*pair):
                torch._C._set_fp32_precision_setter(*pair, value)
    torch.set_flush_denormal(state["flushes_denormals"])
    torch.set_default_dtype(dtype(state["dtype"]))
    if state["device"] != _default_device():
        torch.set_default_device(state["device"])
    if state["determinism"] != _determinism():
        enabled, warns = state["determinism"]
        torch._C._set_deterministic_algorithms(enabled, warn_only=warns)
    vars(torch._tensor_str.PRINT_OPTS).update(state["print"])


def _enter_for_good(mode: Any) -> None:
    """Enter a mode and stay in it, as a worker that is forked inside a `with` block does."""
    mode.__enter__()
    _open_modes.append(mode)


def _make_undo() -> Undo:
    state = _capture()

    def undo() -> None:
        while _open_modes:
            _open_modes.pop().__exit__(None, None, None)
        with no_warnings():
            torch.set_autocast_cpu_enabled(False)  # The epoch may have called this itself.
        _restore(state)

    return undo


register("torch", _capture, _restore, make_undo=_make_undo)
deny(BY_ADAPTER, "torch", "default_generator", "_C.default_generator", "_GLOBAL_DEVICE_CONTEXT")
deny(BY_ADAPTER, "torch.utils._device", "CURRENT_DEVICE")
deny(BY_ADAPTER, "torch.multiprocessing", "_sharing_strategy")
_DEVICE = "They describe the parent's context on a device, which a worker must make for itself."
for _module in ("torch.cuda", "torch.xpu", "torch.mtia"):
    deny(_DEVICE, _module, "_initialized", "_tls")
    # Starting the device assigns these two from C.
    deny(_DEVICE, _module, "default_generators", "_get_device_properties")
    deny(_DEVICE, _module, "_cached_device_count", "_cached_zes_device_infos")
    deny(_DEVICE, _module, "_cached_hip_to_amdsmi", "_graph_annotations")
    deny(_DEVICE, f"{_module}.graphs", "graph.default_capture_stream")
deny(_DEVICE, "torch.mps", "_default_mps_generator")
deny(_DEVICE, "torch.nn.parallel._functions", "_streams")
deny(_DEVICE, "triton.runtime.driver")
deny("These tables never change. Their order is a set's, and differs.", "torch.masked.maskedtensor")
_COMPILER = "They belong to what torch.compile has compiled, which a worker compiles again."
deny(_COMPILER, "torch", "_dynamo", "_inductor", "_functorch", "_subclasses", "_guards")
deny(_COMPILER, "torch", "fx.experimental", "utils._sympy", "_decomp.decompositions_for_rng")
deny(_COMPILER, "torch", "compiler._cache", "_logging.structured", "fx.graph_module._loader")
deny(_COMPILER, "*", "___needs_generation_tag_patch", "_init_group")
denied_wrappers.update(["torch._dynamo.eval_frame", "torch._dynamo.mutation_guard"])
allow("torch", "_dynamo.config", "_inductor.config", "_functorch.config", "fx.experimental._config")
allow("torch._dynamo", "eval_frame._stance", "backends.registry._COMPILER_FNS")
allow("torch._dynamo", "backends.registry._BACKENDS")
_LOADERS = "They describe the parent's loaders."
deny(_LOADERS, "torch.utils.data._utils", "signal_handling", "python_exit_status")
deny(_LOADERS, "torch.utils.data._utils.worker", "_worker_info")
deny("torch makes this wrapper on a function's first call.", "*", "__dynamo_disable")
deny("They are the parent's shared tensors.", "torch.multiprocessing.reductions", "shared_cache")
deny("They describe the parent's process group.", "torch.distributed.distributed_c10d")
_OPERATORS = "An operator is looked up again on demand."
deny(_OPERATORS, "torch", "ops", "_ops", "classes", "_ops.OpOverloadPacket.*", "_ops.OpOverload.*")
_SCRIPT = "TorchScript fills these caches again as it compiles."
deny(_SCRIPT, "torch", "_sources", "jit._state", "jit._recursive", "jit._builtins")

# --- Operators: a worker defines the program's again, and finds every operator by its name ---

_LIBRARY = "a library of torch operators"


@reducer(RecordedLibrary)
def _reduce_library(library: RecordedLibrary, _attachments: object) -> Recipe:
    """Repeat the `define` calls first, since a kernel may refer to its own operator."""
    definitions = [call for call in library.calls if call.name == "define"]
    others = [call for call in library.calls if call.name != "define"]
    making = (_LIBRARY, _make_library, (library.arguments, definitions))
    registering = Call(attempt_step, _LIBRARY, _repeat, library, others)
    return Recipe(attempt, making, [registering], attributes=False)


def _make_library(arguments: tuple[Any, ...], definitions: list[MethodCall]) -> RecordedLibrary:
    library = RecordedLibrary(*arguments)
    _repeat(library, definitions)
    return library


def _repeat(library: RecordedLibrary, calls: list[MethodCall]) -> None:
    for name, args, kwargs in calls:
        library.call(name, *args, **kwargs)


def _reduce_operator(name: str) -> Recipe:
    path = name.replace("::", ".").split(".")  # The namespace, the operator and the overload.
    libraries = [each for each in torch_libraries.values() if each.arguments[1] == path[0]]
    making = (f"the operator {name}", _find_operator, (path, libraries))
    return Recipe(attempt, making, attributes=False)


@reducer(torch._ops.OpOverload)
def _reduce_overload(overload: Any, _attachments: object) -> Recipe:
    return _reduce_operator(f"{overload._schema.name}.{overload._overloadname}")


@reducer(torch._ops.OpOverloadPacket)
def _reduce_packet(packet: Any, _attachments: object) -> Recipe:
    return _reduce_operator(packet._qualified_op_name)


@reducer(torch._ops._OpNamespace)
def _reduce_namespace(namespace: Any, _attachments: object) -> Recipe:
    return _reduce_operator(namespace.name)


def _find_operator(path: list[str], _libraries: object) -> object:
    """`_libraries` define the operator. They are an argument so that they are loaded first."""
    return functools.reduce(getattr, path, torch.ops)


def _keep_libraries(libraries: list[RecordedLibrary]) -> None:
    """Keep the libraries alive, since torch unregisters the operators of one that is freed."""
    _state.kept_alive.extend(libraries)


register(
    "torch", lambda: list(torch_libraries.values()), _keep_libraries, make_undo=nothing_to_undo
)
