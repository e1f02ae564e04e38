import spawnsafe, torch
from torch.utils.data import DataLoader
pad = 0
loader = DataLoader(
    [[1], [2, 3]], batch_size=2, num_workers=1,
    collate_fn=lambda rows: torch.tensor([(row + [pad])[:2] for row in rows]),
    multiprocessing_context=spawnsafe.get_context(__METHOD__),
)
for pad in (7, 8):
    print([batch.tolist() for batch in loader])
