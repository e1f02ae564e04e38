"""The program of docs/tutorial.md. Run it with: spawnsafe run two_epochs.py"""

import time

import psutil
import torch
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self, pixels, transform):
        self.pixels, self.transform = pixels, transform

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.transform(self.pixels[index])


def main():
    brightness = 1
    data = Images(torch.ones(64, 3, 32, 32), lambda image: image * brightness)
    loader = DataLoader(data, batch_size=16, num_workers=2)
    for epoch in (1, 2):
        brightness, began = epoch, time.perf_counter()
        means = {batch.mean().item() for batch in loader}
        print(f"epoch {epoch}: mean {means}, {time.perf_counter() - began:.1f} s")
    program = psutil.Process()
    print("MB:", [each.memory_info().rss // 2**20 for each in (program, *program.children())])


if __name__ == "__main__":
    main()
