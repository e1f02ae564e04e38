"""A pipeline of closures in a DataLoader. Run it with: spawnsafe run loader_pipeline.py"""

import torch
from torch.utils.data import DataLoader, Dataset


class Pipeline(Dataset):
    def __init__(self, rows, *steps):
        self.rows, self.steps = rows, steps

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        for step in self.steps:
            row = step(row)
        return row


def normalise(rows):
    mean, spread = rows.mean(), rows.max() - rows.min()
    return lambda row: (row - mean) / spread


rows = torch.tensor([0.0, 2.0, 6.0, 8.0])
data = Pipeline(rows, normalise(rows), lambda row: row.clamp(min=-0.25))
print([batch.tolist() for batch in DataLoader(data, batch_size=2, num_workers=2)])
