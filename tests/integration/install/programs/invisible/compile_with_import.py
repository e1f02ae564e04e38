# needs: torch, wrapt
"""A library is first imported while a function under torch.compile runs."""
import torch


@torch.compile(backend="eager")
def step(x):
    x = x + 1
    try:
        print("a graph break")
        import wrapt  # noqa: F401
    except ImportError:
        pass
    return x * 2


print(step(torch.ones(1)))
