"""The packages that are set apart as a whole: slow frameworks, and tools that run programs."""

import sys

# These take seconds to import, and nobody imports one for its effect on another.
ON_TORCH = frozenset(
    {"torch", "torchvision", "torchaudio", "torchmetrics", "lightning", "pytorch_lightning"}
    | {"lightning_fabric", "transformers", "accelerate", "timm", "diffusers", "peft"}
)
# But these add operators to torch, so a worker that has torch needs them too.
WITH_TORCH = frozenset({"torch", "torchvision", "torchaudio"})
FRAMEWORKS = ON_TORCH | {"tensorflow", "keras", "jax", "flax"}
# torch imports these for the first optimizer. They take as long as torch itself.
SELDOM_NEEDED = ("torch._dynamo", "torch._inductor", "torch.distributed.", "torch.fx.experimental")

# Shells, debuggers and test runners. Their state describes the process that they are running.
_PROCESS_LOCAL = frozenset(
    {"spawnsafe", "sitecustomize", "IPython", "ipykernel", "jupyter_client", "comm", "_pyrepl"}
    | {"debugpy", "coverage", "pytest", "_pytest", "xdist", "execnet", "PyInstaller"}
    | {"marimo", "spyder_kernels", "thonny"}
)
_PROCESS_LOCAL_PREFIXES = ("pydev", "_pydev", "pytest_", "pyimod")

recorded_late: set[str] = set()  # Modules that the program may have changed before their record.


def package_of(module: str) -> str:
    """Return a module's top-level package. The standard library counts as one, with no name."""
    top = module.partition(".")[0]
    return "" if top in sys.stdlib_module_names else top


def is_process_local(module: str) -> bool:
    """Whether a module belongs to such a tool."""
    top = module.partition(".")[0]
    return top in _PROCESS_LOCAL or top.startswith(_PROCESS_LOCAL_PREFIXES)
