"""Libraries that take seconds to import, and that nobody imports for their effect on another."""

ON_TORCH = frozenset(
    {"torch", "torchvision", "torchaudio", "torchmetrics", "lightning", "pytorch_lightning"}
    | {"lightning_fabric", "transformers", "accelerate", "timm", "diffusers", "peft"}
)
# But these add operators to torch, so a worker that has torch needs them too.
WITH_TORCH = frozenset({"torch", "torchvision", "torchaudio"})
FRAMEWORKS = ON_TORCH | {"tensorflow", "keras", "jax", "flax"}
