import multiprocessing as mp

import torch


def train():
    model = torch.nn.Linear(1, 1)
    torch.optim.SGD(model.parameters(), lr=0.1).step()  # This imports torch._dynamo.
    print("stepped")


torch.use_deterministic_algorithms(True)  # So does this.
process = mp.Process(target=train)
process.start()
process.join()
