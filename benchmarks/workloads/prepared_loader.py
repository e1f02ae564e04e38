"""A DataLoader that is made before a model loads: the wait for its first batch, after that."""

import time

import loader
import peer
import torch

if __name__ == "__main__":
    options = {"num_workers": 4, "multiprocessing_context": peer.context("torch")}
    batches = torch.utils.data.DataLoader(loader.Signals(320), batch_size=16, **options)
    time.sleep(8)  # As for reading a checkpoint, during which the processor is free.
    start = time.perf_counter()
    rest = iter(batches)
    first = next(rest)
    waited = time.perf_counter() - start
    assert len(first) + sum(map(len, rest)) == 320
    peer.report(first_batch=waited)
