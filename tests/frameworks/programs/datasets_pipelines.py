"""Hugging Face datasets maps and filters with num_proc, and feeds a loader through transforms."""
# needs: datasets, torch

import datasets
from torch.utils.data import DataLoader

SETTINGS = {}


def weigh(n):
    return n * SETTINGS["weight"]


if __name__ == "__main__":
    datasets.disable_progress_bars()
    SETTINGS["weight"] = 3
    data = datasets.Dataset.from_dict({"n": list(range(12))})
    data = data.map(lambda row: {"w": weigh(row["n"])}, num_proc=2)
    data = data.filter(lambda row: row["w"] % 2 == 0, num_proc=2)
    print(list(data["w"]))
    changed = data.with_transform(lambda rows: {"w": [weigh(w) for w in rows["w"]]})
    print([b["w"].tolist() for b in DataLoader(changed, batch_size=3, num_workers=2)])
    stream = data.to_iterable_dataset(num_shards=2).map(lambda row: {"w": weigh(row["n"]) + 1})
    stream = stream.shuffle(seed=1, buffer_size=3)
    for epoch in range(2):
        stream.set_epoch(epoch)
        print([b["w"].tolist() for b in DataLoader(stream, batch_size=3, num_workers=2)])
