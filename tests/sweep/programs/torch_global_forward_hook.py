"""A hook on every module and print options report the layers that a worker runs."""
# needs: torch

from multiprocessing import Process

import torch
from torch import nn

torch.set_num_threads(1)
torch.set_printoptions(precision=2)
torch.manual_seed(5)


def report(module, inputs, output):
    print(type(module).__name__, tuple(output.shape))


hook = nn.modules.module.register_module_forward_hook(report)
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def infer():
    with torch.inference_mode():
        print(model(torch.ones(1, 3)))
        hook.remove()
        print(model(torch.zeros(1, 3)))


if __name__ == "__main__":
    p = Process(target=infer)
    p.start()
    p.join()
