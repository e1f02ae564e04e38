"""A class allowed for weights-only loading comes out of a checkpoint in a worker."""
# needs: torch

import multiprocessing as mp
from dataclasses import dataclass

import torch


@dataclass
class Schedule:
    epoch: int
    rate: float


def resume(path):
    checkpoint = torch.load(path, weights_only=True)
    return (
        checkpoint["schedule"],
        checkpoint["bias"].tolist(),
        torch.get_float32_matmul_precision(),
    )


def main():
    torch.serialization.add_safe_globals([Schedule])
    torch.set_float32_matmul_precision("medium")
    torch.save({"schedule": Schedule(3, 0.01), "bias": torch.arange(3.0)}, "last.pt")
    with mp.Pool(1) as pool:
        print(pool.apply(resume, ("last.pt",)))


if __name__ == "__main__":
    main()
