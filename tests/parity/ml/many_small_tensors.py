# needs: torch
"""Long lists of tensors keep their values, and share memory exactly where the parent's do."""

import multiprocessing

import numpy as np
import torch

COUNT = 300


def main():
    table, array = torch.arange(COUNT * 2.0).reshape(COUNT, 2), np.zeros(COUNT)
    own = [
        torch.full((n % 3, 2), n, dtype=(torch.int8, torch.bfloat16)[n % 2])
        if n < 100
        else torch.tensor(n)
        for n in range(COUNT)
    ]
    rows, borrowed = list(table), [torch.from_numpy(array[n : n + 1]) for n in range(COUNT)]
    view, as_array, storage = own[1][0], own[2].numpy(), own[200].untyped_storage()
    own[201].share_memory_()
    own[202].label = "kept"
    own[203] = torch.ones(2, requires_grad=True)

    def work():
        view[0], as_array[0, 0], rows[5][0], borrowed[6][0] = 7, 8, 9, 10
        storage.fill_(0)
        own[201] += 1
        own[204] += 1
        print(own[:5], own[200:205], own[202].label, own[-1].resize_(2).shape)
        print(table[5], array[6], rows[-1], rows[-1].storage_offset())

    worker = multiprocessing.Process(target=work)
    worker.start()
    worker.join()
    print(own[201], own[204])


if __name__ == "__main__":
    main()
