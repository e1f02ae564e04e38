"""A torch operator, and a reducer for results, are both registered at the top level."""
# needs: torch

import threading
from multiprocessing import Pool
from multiprocessing.reduction import ForkingPickler

import torch

torch.library.define("house::triple", "(Tensor x) -> Tensor")


@torch.library.impl("house::triple", "cpu")
def _(x):
    return x * 3


class Guarded:
    def __init__(self, value):
        self.value, self.lock = value, threading.Lock()


ForkingPickler.register(Guarded, lambda guarded: (Guarded, (guarded.value,)))


def work(n):
    return Guarded(torch.ops.house.triple(torch.tensor(n)).item())


if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.apply(work, (2,)).value)
