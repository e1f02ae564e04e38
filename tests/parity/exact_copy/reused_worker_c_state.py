# needs: torch, posix
"""State in C that one epoch's worker changed must not show in the next: autocast, a timer, rand()."""

import ctypes
import signal

import torch
from torch.utils.data import DataLoader


class Probe:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        dtype = (torch.ones(2, 2) @ torch.ones(2, 2)).dtype
        has_timer = signal.setitimer(signal.ITIMER_VIRTUAL, 1000)[0] > 0
        torch.set_autocast_enabled("cpu", True)
        libc = ctypes.CDLL(None)
        return str(dtype), has_timer, libc.rand()


if __name__ == "__main__":
    first, second = (list(DataLoader(Probe(), batch_size=None, num_workers=1))[0] for _ in range(2))
    print([a == b for a, b in zip(first, second)])
