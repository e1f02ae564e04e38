"""Two torchrun nodes on loopback, whose ranks have DataLoader workers and closures."""

import socket
from concurrent.futures import ThreadPoolExecutor

from harness import linux_only, programs_beside, require, under

read_program = programs_beside(__file__)

TRAIN = read_program("train")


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
