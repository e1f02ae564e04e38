"""torch's global and per-thread settings, and its random stream."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing

from .._cpython.warning_filters import no_warnings
from .._libraries.denials import deny
from . import register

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
_open_modes: list[Any] = []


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
