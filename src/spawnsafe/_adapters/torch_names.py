"""Lists the names in torch that its adapter needs, and finds those that an installed torch lacks.

Many are private, so a release may drop one. Without this check, a setting would be lost in silence.
"""

from __future__ import annotations

import re
from typing import Any

_C_FLAGS = (  # Each has a `_C._get_{name}` and a `_C._set_{name}`.
    *("mkldnn_deterministic", "nnpack_enabled", "deterministic_fill_uninitialized_memory"),
    *("cublas_allow_tf32", "cublas_allow_fp16_accumulation"),
    *(f"cublas_allow_{dtype}_reduced_precision_reduction" for dtype in ("fp16", "bf16")),
)
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
# The getter and the setter of each setting, as dotted names in `torch`. They are set in this order.
ACCESSORS = (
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
    *((f"_C._get_{name}", f"_C._set_{name}") for name in _C_FLAGS),
    *((f"_C._get_{name}_sdp_enabled", f"_C._set_sdp_use_{name}") for name in _ATTENTION_KERNELS),
)
_OTHER_NAMES = (
    *("_C.DisableTorchFunctionSubclass", "_C.DispatchKey.Python", "_C._dispatch_keys"),
    *("_C._dispatch_library", "_C._set_deterministic_algorithms", "_neg_view"),
    *("_C._get_fp32_precision_getter", "_C._set_fp32_precision_setter"),
    *("_ops.OpOverload", "_ops.OpOverloadPacket", "_ops._OpNamespace", "_tensor_str.PRINT_OPTS"),
    *("Tensor._make_subclass", "Tensor._backward_hooks", "Tensor._post_accumulate_grad_hooks"),
    *("UntypedStorage._cdata", "UntypedStorage._get_shared_fd", "UntypedStorage.resizable"),
    *("UntypedStorage._new_shared_fd_cpu", "UntypedStorage._new_shared_filename_cpu"),
    *("UntypedStorage._share_filename_cpu_", "cuda._initialized", "cuda._lazy_seed_tracker"),
    *("jit._script.RecursiveScriptModule", "jit._trace.TopLevelTracedModule"),
    *("overrides._get_current_function_mode_stack", "utils.data._utils.worker._worker_info"),
    "utils.data._utils.worker._worker_loop",
    "utils.data.dataloader._MultiProcessingDataLoaderIter",
)
# torch 2.1 has none of the names that match this, and no such settings. `_HAS_ALL` has them all.
_NEWER = re.compile(
    "mkldnn_deterministic|nnpack|fill_uninitialized|fp16_accumulation|cudnn_sdp|sdp_use_cudnn"
    "|fp32_precision|resizable"
)
_HAS_ALL = (2, 13)


def missing_names(torch: Any) -> list[str]:
    """Return the full names of what this torch should have, and does not."""
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    names = (*(name for pair in ACCESSORS for name in pair), *_OTHER_NAMES)
    required = (name for name in names if version >= _HAS_ALL or not _NEWER.search(name))
    return [f"torch.{name}" for name in required if not _has(torch, name)]


def _has(owner: object, path: str) -> bool:
    name, _, rest = path.partition(".")
    return hasattr(owner, name) and (not rest or _has(getattr(owner, name), rest))
