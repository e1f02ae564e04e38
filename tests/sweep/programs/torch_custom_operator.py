"""A custom operator with its own gradient is called through torch.ops."""
# needs: torch

import multiprocessing as mp

import torch

torch.set_num_threads(1)


@torch.library.custom_op("quant::snap", mutates_args=())
def snap(x: torch.Tensor, step: float) -> torch.Tensor:
    return torch.round(x / step) * step


def straight_through(ctx, grad):
    return grad, None


snap.register_autograd(straight_through)


def gradient(values):
    x = torch.tensor(values, requires_grad=True)
    y = torch.ops.quant.snap(x, 0.5)
    (y**2).sum().backward()
    return y.tolist(), x.grad.tolist()


if __name__ == "__main__":
    with mp.Pool(1) as pool:
        print(pool.apply(gradient, ([0.3, 1.1, -1.8],)))
