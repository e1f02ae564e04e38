"""Prints the real environment that a loader's worker finds in each epoch."""
import os
import subprocess

from torch.utils.data import DataLoader


def look_and_change(batch):
    real = dict(line.partition(b"=")[::2] for line in subprocess.check_output("env").splitlines())
    seen = [real.get(b"BY_PARENT"), real.get(b"BY_WORKER")]
    os.putenv("BY_WORKER", "left")
    return os.readlink("/proc/self"), seen


if __name__ == "__main__":
    loader = DataLoader([0], num_workers=1, collate_fn=look_and_change)
    os.putenv("BY_PARENT", "set")
    [(first, before)] = loader
    os.unsetenv("BY_PARENT")
    [(second, after)] = loader
    print(first == second, before, after)
