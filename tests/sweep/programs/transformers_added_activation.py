"""An activation added to the table of named ones is built from a configuration string."""
# needs: transformers, torch

from concurrent.futures import ProcessPoolExecutor

import torch
from transformers.activations import ACT2FN

torch.set_num_threads(1)


class Clipped(torch.nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def forward(self, x):
        return x.clamp(-self.limit, self.limit)


ACT2FN["clipped"] = (Clipped, {"limit": 1.5})


def activate(name):
    return ACT2FN[name](torch.tensor([-4.0, 0.5, 2.0])).tolist()


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(activate, ["relu", "clipped"])))
