"""Prints the real environment that a loader's worker finds in each epoch."""
import ctypes
import os

from torch.utils.data import DataLoader


def look_and_change(batch):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    seen = [getenv(b"BY_PARENT"), getenv(b"BY_WORKER")]
    os.putenv("BY_WORKER", "left")
    return os.readlink("/proc/self"), seen


if __name__ == "__main__":
    loader = DataLoader([0], num_workers=1, collate_fn=look_and_change)
    os.putenv("BY_PARENT", "set")
    [(first, before)] = loader
    os.unsetenv("BY_PARENT")
    [(second, after)] = loader
    print(first == second, before, after)
