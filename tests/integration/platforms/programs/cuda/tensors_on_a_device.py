import multiprocessing
import os
import sys

import fakecuda
import torch
from torch.utils.data import DataLoader, Dataset

import spawnsafe


class Rows(Dataset):
    """Only the training loop uses the network."""

    def __init__(self, net):
        self.names = [(f"{n}.jpg", n) for n in range(1000)]
        self.net = net

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.names[index][1]


class Job:
    def __init__(self):
        self.used = torch.ones(5).to("lazy")
        self.unused = torch.ones(7).to("lazy")

    def run(self):
        try:
            print(tuple(self.used.shape))
        except spawnsafe.NotCarriedError as error:
            print(str(error).splitlines()[1].strip())


if __name__ == "__main__":
    if sys.argv[1:] == ["wsl"]:
        system = os.uname()
        os.uname = lambda: os.uname_result([*system[:2], "6.6-microsoft-standard-WSL2", *system[3:]])
    loader = DataLoader(Rows(torch.nn.Linear(3, 4).to("lazy")), num_workers=1)
    print([int(batch) for batch in loader], flush=True)
    worker = multiprocessing.Process(target=Job().run)
    worker.start()
    worker.join()
