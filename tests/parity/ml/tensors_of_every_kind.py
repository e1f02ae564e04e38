"""Views, sparse and odd tensors, subclasses, optimizers, generators and borrowed memory."""
# needs: torch, numpy

import ctypes
import multiprocessing as mp
import warnings

import numpy as np
import torch
from torch import nn


class Labelled(torch.Tensor):
    pass


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 5


def work(t):
    t["base"][1] = 9
    t["as array"][2] = 8
    print(
        t["view"].tolist(),
        t["half"].dtype,
        t["conjugate"].tolist(),
        t["sparse"].to_dense().tolist(),
    )
    print(type(t["labelled"]).__name__, t["labelled"].label, t["meta"].device, t["empty"].shape)
    print(t["grows"].resize_(100).shape, t["expanded"].stride(), t["flags"].tolist())
    t["borrowed"] += 1
    t["shared as array"][0] = 3
    t["mapped"][0] = 6
    model, optimizer = t["model"], t["optimizer"]
    optimizer.zero_grad()
    Double.apply(model(torch.ones(2))).sum().backward()
    optimizer.step()
    t["schedule"].step()
    print(model.weight.tolist(), optimizer.param_groups[0]["lr"], t["tied"].weight is model.weight)
    print(torch.rand(1, generator=t["generator"]).item() == t["drawn"], torch.initial_seed())
    print(t["scripted"](torch.tensor([-1.0, 1.0])).tolist(), torch.tensor([1 / 3]))
    print(torch.get_num_threads(), torch.get_float32_matmul_precision(), flush=True)


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(4)
    torch.set_num_threads(1)
    torch.set_printoptions(precision=2)
    torch.set_float32_matmul_precision("medium")
    t = {"base": torch.arange(4), "half": torch.ones(1, dtype=torch.bfloat16)}
    t.update(view=t["base"][1:], conjugate=torch.tensor([1 + 2j]).conj(), empty=torch.empty(0, 2))
    t.update(sparse=torch.eye(2).to_sparse(), meta=torch.empty(2, device="meta"))
    t.update(grows=torch.ones(2), expanded=torch.ones(1).expand(3), flags=torch.tensor([True]))
    t["as array"], t["labelled"] = t["base"].numpy(), torch.ones(1).as_subclass(Labelled)
    t["labelled"].label = "kept"
    t["borrowed"] = torch.from_numpy(np.ctypeslib.as_array(mp.Array(ctypes.c_float, 2).get_obj()))
    shared = torch.zeros(2).share_memory_()
    t["shared as array"] = shared.numpy()
    t["mapped"] = torch.from_numpy(np.memmap("table.bin", "i4", "w+", shape=2))
    model = t["model"] = nn.Linear(2, 1, bias=False)
    nn.init.ones_(model.weight)
    t["tied"] = nn.Linear(2, 1)
    t["tied"].weight = model.weight
    optimizer = t["optimizer"] = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    t["schedule"] = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)
    model.weight.grad = torch.ones(1, 2)
    optimizer.step()
    t["generator"] = torch.Generator().manual_seed(2)
    t["drawn"] = torch.rand(1, generator=torch.Generator().manual_seed(2)).item()
    t["scripted"] = torch.jit.script(nn.ReLU())
    process = mp.Process(target=work, args=(t,))
    process.start()
    process.join()
    print(t["base"].tolist(), t["borrowed"].tolist(), shared.tolist(), t["mapped"].tolist())


if __name__ == "__main__":
    main()
