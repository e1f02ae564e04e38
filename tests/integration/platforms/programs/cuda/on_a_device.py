"""Prints, as JSON, what workers see of a parent that uses a GPU."""
import json
import multiprocessing
import os
import warnings

import fakecuda
import torch
from torch.utils.data import DataLoader, Dataset

import spawnsafe

warnings.filterwarnings("ignore", category=DeprecationWarning)
warnings.filterwarnings("ignore", category=FutureWarning)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1, bias=False)
        torch.nn.init.ones_(self.layer.weight)


trained = Net().to("lazy")
pretrained = Net().to("lazy")
optimizer_state = list(trained.parameters())
timer = fakecuda.Event()


class Config:
    def __init__(self):
        self._initialized = True  # Also the name of a flag in torch.cuda.


class Rows(Dataset):
    """Only the training loop uses the network."""

    def __init__(self, net):
        self.names = [(f"{n}.jpg", n) for n in range(1000)]
        self.net = net

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return str(torch.zeros(1).device), torch.cuda.is_initialized()


class DropsItsModel(Rows):
    """Its code names the model, which lies too deep for a quick look to find."""

    def __init__(self, net):
        super().__init__(None)
        self.labels = [[n] for n in range(1000)]
        self.models = {"main": [[[net]]]}

    def evaluate(self):
        return self.models

    def __getstate__(self):
        return {**vars(self), "models": None}


class Job:
    def __init__(self):
        self.used = torch.ones(5).to("lazy")
        self.unused = torch.ones(7).to("lazy")

    def run(self):
        return tuple(self.used.shape)


def report(results, function):
    try:
        results.put(function())
    except spawnsafe.NotCarriedError as error:
        results.put(str(error).splitlines()[1].strip())


def in_worker(function):
    results = multiprocessing.SimpleQueue()
    worker = multiprocessing.Process(target=report, args=(results, function), name="user")
    worker.start()
    worker.join()
    return "failed" if worker.exitcode else results.get()


def first_item(dataset):
    return next(iter(DataLoader(dataset, None, num_workers=1, generator=torch.Generator())))


def load_with_default_device():
    """The loader draws its seed on the default device, which the lazy device cannot do."""
    stock, torch.empty = torch.empty, lambda *a, **k: stock(*a, **{**k, "device": "cpu"})
    try:
        iterator = iter(DataLoader(Rows(None), None, num_workers=1))
    finally:
        torch.empty = stock
    return next(iterator)


if __name__ == "__main__":
    seen = {}
    Config()
    with torch.no_grad():
        optimizer_state[0].add_(5)
    torch.cuda.set_rng_state(torch.Generator().manual_seed(77).get_state(), 0)
    seen["queued call"] = in_worker(lambda: torch.cuda.initial_seed())
    torch.cuda.init()
    seen["weights"] = in_worker(lambda: [n.layer.weight.cpu().tolist() for n in (trained, pretrained)])
    del trained, pretrained, optimizer_state

    seen["unused"] = first_item(Rows(torch.nn.Linear(3, 4).to("lazy")))
    seen["dropped"] = first_item(DropsItsModel(torch.nn.Linear(3, 6).to("lazy")))
    seen["used"] = in_worker(Job().run)
    script = torch.jit.script(torch.nn.Linear(1, 1)).to("lazy")
    seen["script"] = in_worker(lambda: script.weight)

    torch.set_default_device("lazy")
    seen["device in loader"] = load_with_default_device()
    seen["device in process"] = in_worker(lambda: str(torch.zeros(1).device))
    torch.set_default_device("cuda")  # With no index, each process chooses its own GPU.
    seen["index"] = in_worker(lambda: str(torch.utils._device.CURRENT_DEVICE))
    torch.set_default_device(None)

    system = os.uname()
    os.uname = lambda: os.uname_result([*system[:2], "6.6-microsoft-standard-WSL2", *system[3:]])
    job = Job()
    job.used = torch.ones(9).to("lazy")
    seen["wsl"] = in_worker(job.run)
    print(json.dumps(seen))
