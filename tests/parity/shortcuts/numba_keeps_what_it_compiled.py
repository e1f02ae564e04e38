# needs: numba, torch
"""numba freezes globals into machine code, so a function compiled again would read other values."""

import collections

import numba
import numpy as np
import torch

SCALE = 2
Pair = collections.namedtuple("Pair", "low high")


class TooLarge(Exception):
    pass


@numba.njit
def scaled(number):
    if number > 100:
        raise TooLarge("too large")
    return SCALE * number


@numba.njit
def bounds(values):
    return Pair(scaled(values.min()), np.sort(values)[-1])


@numba.njit("f8(f8)")
def halved(number):
    return number / SCALE


class Rows:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        pair = bounds(np.arange(3) + index)
        try:
            scaled(101)
        except TooLarge as error:
            caught = str(error)
        later = scaled(0.5) if self.compiles else None
        return repr((pair, type(pair) is Pair, halved(3), caught, later, len(bounds.signatures)))


if __name__ == "__main__":
    bounds(np.arange(3))
    rows = Rows()
    for epoch in range(4):
        SCALE, rows.compiles = SCALE + 1, epoch == 2
        print(list(torch.utils.data.DataLoader(rows, None, num_workers=1)))
