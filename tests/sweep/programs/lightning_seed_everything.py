"""One call seeds the generators that a worker goes on drawing from."""
# needs: lightning, torch, numpy

import os
from concurrent.futures import ProcessPoolExecutor

import lightning
import numpy as np
import torch


def draw(count):
    order = torch.randperm(count).tolist()
    return order, np.random.randint(100, size=count).tolist(), os.environ["PL_GLOBAL_SEED"]


def main():
    lightning.seed_everything(7, workers=True, verbose=False)
    print(draw(3))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(draw, 5).result())


if __name__ == "__main__":
    main()
