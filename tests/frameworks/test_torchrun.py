"""Two torchrun nodes on loopback, whose ranks have DataLoader workers and closures."""

import socket
from concurrent.futures import ThreadPoolExecutor

from harness import linux_only, require, under

TRAIN = """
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
"""


@linux_only
def test_two_nodes(project, method):
    require("torch")
    project.write("train.py", TRAIN)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def node(number):
        options = f"--nnodes 2 --node-rank {number} --master-addr 127.0.0.1 --master-port {port}"
        command = [*under(method), "torchrun", *options.split(), "train.py"]
        return project.python(*command, env={"GLOO_SOCKET_IFNAME": "lo"})

    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(node, (0, 1)))
    total = sum(range(0, 16, 2)) + 10 * sum(range(1, 16, 2))
    for rank, result in enumerate(results):
        assert result.status == 0, result.err
        assert f"rank {rank}: {[total, 2 * total]}" in result.out
