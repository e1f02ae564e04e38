import sys, torch
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

sys.addaudithook(lambda event, _: event == "os.fork" and sys.exit("the rank forked"))
distributed.init_process_group("gloo")
rank, rows = distributed.get_rank(), list(range(16))

def scaled(factor):
    return lambda batch: torch.tensor(batch) * factor

sampler, totals = DistributedSampler(rows, shuffle=False), []
for epoch in (1, 2):
    collate = scaled(epoch * 10**rank)
    loader = DataLoader(rows, 2, sampler=sampler, num_workers=2, collate_fn=collate)
    total = sum(batch.sum() for batch in loader)
    distributed.all_reduce(total)
    totals.append(total.item())
print(f"rank {rank}: {totals}")
distributed.destroy_process_group()
