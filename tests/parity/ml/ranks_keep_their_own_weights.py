"""Two ranks get a model that keeps a lambda made in __init__, and neither sees the other train."""
# needs: torch

import torch
import torch.multiprocessing as mp
from torch import nn


class FrontEnd(nn.Module):
    def __init__(self, floor):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))
        self.compress = lambda frames: frames.clamp(min=floor) * self.weight


def train(rank, model, barrier, results):
    model.compress(torch.tensor([2.0 * rank])).sum().backward()
    with torch.no_grad():
        model.weight -= model.weight.grad
    barrier.wait()
    results.put((rank, model.weight.item()))


if __name__ == "__main__":
    model, results = FrontEnd(floor=0.5), mp.SimpleQueue()
    arguments = (model, mp.Barrier(2), results)
    mp.start_processes(train, arguments, nprocs=2, start_method=mp.get_start_method())
    print(sorted(results.get() for _ in range(2)), model.weight.item())
