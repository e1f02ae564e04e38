"""A metric keeps the batches that the parent has already added."""
# needs: torchmetrics, torch

import multiprocessing

import torch
from torchmetrics import MetricCollection
from torchmetrics.classification import BinaryAccuracy, BinaryRecall

metrics = MetricCollection([BinaryAccuracy(threshold=0.7), BinaryRecall()])


def score(batch):
    predictions, targets = batch
    metrics.update(torch.tensor(predictions), torch.tensor(targets))
    return {name: round(float(value), 3) for name, value in metrics.compute().items()}


def main():
    torch.set_num_threads(1)
    print(score([[0.9, 0.6, 0.2], [1, 1, 1]]))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(score, [[[0.8, 0.1], [1, 0]]]))


if __name__ == "__main__":
    main()
