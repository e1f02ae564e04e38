"""A lambda as collate_fn, with nothing patched. Run it with: python lambda_collate.py"""

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import spawnsafe

padding = -1
loader = DataLoader(
    [torch.arange(length) for length in (1, 3, 2, 1)],
    batch_size=2,
    num_workers=2,
    collate_fn=lambda rows: pad_sequence(rows, batch_first=True, padding_value=padding),
    multiprocessing_context=spawnsafe.get_context(),
)
print([batch.tolist() for batch in loader])
