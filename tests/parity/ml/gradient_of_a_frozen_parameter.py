# needs: torch
"""A tensor keeps its gradient, though it requires none."""

import multiprocessing

import torch


def show(frozen, many):
    print(frozen.requires_grad, frozen.grad, many[7].grad, many[8].grad)


if __name__ == "__main__":
    frozen = torch.nn.Parameter(torch.ones(1))
    (frozen * 2).sum().backward()
    frozen.requires_grad_(False)
    many = [torch.zeros(1) for _ in range(300)]
    many[7].grad = torch.ones(1)
    worker = multiprocessing.Process(target=show, args=(frozen, many))
    worker.start()
    worker.join()
