"""A DataLoader with four workers: what an epoch costs beyond its training steps, and a batch."""

import statistics
import time

import peer
import torch

STEP = 0.05  # A GPU's, during which the processor is free.


class Signals(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.full((256,), index)


def epoch(size, step, context):
    """Return how long the loop waited for each batch, and at its end."""
    waits, seen, asked = [], 0, time.perf_counter()
    options = {"num_workers": 4, "multiprocessing_context": context}
    for batch in torch.utils.data.DataLoader(Signals(size), batch_size=16, **options):
        waits.append(time.perf_counter() - asked)
        seen += int(batch[:, 0].sum())
        time.sleep(step)
        asked = time.perf_counter()
    assert seen == size * (size - 1) // 2
    return [*waits, time.perf_counter() - asked]


def epochs(context):
    first, *later = (sum(epoch(320, STEP, context)) for _ in range(3))
    return {"first_epoch": first, "later_epoch": statistics.mean(later)}


if __name__ == "__main__":
    context = peer.context("torch")
    figures = epochs(context)
    peer.report(**figures, thousand_batches=sum(epoch(16 * 1200, 0, context)[-1001:-1]))
