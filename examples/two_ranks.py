"""A model that holds a lambda trains on two ranks. Run it with: spawnsafe run two_ranks.py"""

import tempfile
from pathlib import Path

import torch
from torch import distributed, nn


class Line(nn.Module):
    def __init__(self, floor):
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(()))
        self.guard = lambda x: x.clamp(min=floor)

    def forward(self, x):
        return self.slope * self.guard(x)


def train(rank, model, meeting_place):
    distributed.init_process_group("gloo", meeting_place, rank=rank, world_size=2)
    model.slope = nn.Parameter(model.slope.clone())  # torch's spawn shares tensors between ranks.
    parallel = nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.SGD(parallel.parameters(), lr=0.3)
    x = torch.tensor([1.0 + rank])
    for _ in range(20):
        optimiser.zero_grad()
        (parallel(x) - 3 * x).square().mean().backward()
        optimiser.step()
    if rank == 0:
        print(f"slope {model.slope.item():.3f}")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (Line(floor=0.5), Path(folder, "ranks").as_uri()), 2)
