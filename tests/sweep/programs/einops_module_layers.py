"""A module-level stack of einops layers pools image patches."""
# needs: einops, torch

import multiprocessing

import torch
from einops import rearrange
from einops.layers.torch import Rearrange, Reduce

torch.set_num_threads(1)
pooling = torch.nn.Sequential(
    Reduce("(h a) (w b) -> h w", "max", a=2, b=2), Rearrange("h w -> (w h)")
)


def features(side):
    image = rearrange(torch.arange(side * side), "(h w) -> h w", h=side)
    return pooling(image).tolist()


def main():
    print(features(4))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(features, (6,)))


if __name__ == "__main__":
    main()
