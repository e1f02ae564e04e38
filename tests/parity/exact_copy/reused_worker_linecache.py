# needs: torch
"""A dataset reads its lines with linecache, and the file is written anew for each epoch."""

import linecache

from torch.utils.data import DataLoader


class Lines:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return linecache.getline("shard.txt", index + 1).strip()


if __name__ == "__main__":
    for epoch in range(3):
        with open("shard.txt", "w") as file:
            file.write(f"epoch {epoch}\n")
        print(list(DataLoader(Lines(), batch_size=None, num_workers=1)))
