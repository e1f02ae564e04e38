import contextlib
import logging
import os

from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, number):
        self.number = number

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return os.pread(self.number, 9, 0).decode(), logging.makeLogRecord({}).process


if __name__ == "__main__":
    pids = set()
    for epoch in range(3):
        os.open(os.devnull, os.O_RDONLY)
        number = os.open(f"epoch{epoch}", os.O_CREAT | os.O_RDWR)
        os.write(number, f"epoch {epoch}".encode())
        ((text, pid),) = DataLoader(Rows(number), num_workers=1, batch_size=None)
        os.close(number)
        print(text)
        pids.add(pid)
    held = []
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):  # The worker is still running.
            held.append(os.readlink(entry))
    print(len(pids), [path for path in held if "epoch" in os.path.basename(path)])
