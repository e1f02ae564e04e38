"""python train.py DEVICE fork|spawn|spawnsafe: trains a model, and prints a line for each step."""

import json
import multiprocessing
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # For results that repeat.

import torch
from torch.utils.data import DataLoader, Dataset

DEVICE, WAY = torch.device(sys.argv[1]), sys.argv[2]
IS_CUDA = DEVICE.type == "cuda"
SCALE = 1


class Images(Dataset):
    def __init__(self):
        self.images = torch.randn(64, 1, 8, 8)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index] + torch.rand(()) / 10, index % 3


def train(model, epochs=2, **options):
    """Return the losses, and whether the batches were pinned."""
    loader = DataLoader(Images(), 16, True, num_workers=2, pin_memory=IS_CUDA, **options)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=IS_CUDA)
    losses = []
    for _ in range(epochs):
        for images, labels in loader:
            with torch.autocast(DEVICE.type):
                scores = model(images.to(DEVICE, non_blocking=True))
            loss = (scores.float() - torch.eye(3)[labels].to(DEVICE)).square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer), scaler.update()
            losses.append(round(loss.item(), 4))
    return losses, IS_CUDA and images.is_pinned()


def on_device(number):
    return torch.full((4,), number, device=DEVICE).sum().item()


def report_sum(tensor, results):
    results.put(tensor.sum().item())


def show(step, result):
    print(json.dumps([step, result]), flush=True)


def main():
    global SCALE
    if WAY != "spawnsafe":
        multiprocessing.set_start_method(WAY)
    torch.set_num_threads(1)  # A forked child may hang in OpenMP otherwise.
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    layers = torch.nn.Conv2d(1, 2, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(72, 3)
    model = torch.nn.Sequential(*layers).to(DEVICE)
    show("loader", train(model))
    if IS_CUDA:
        with torch.cuda.stream(torch.cuda.Stream()):
            model(torch.ones(1, 1, 8, 8, device=DEVICE))
        torch.cuda.synchronize()
        show("DataParallel", train(torch.nn.DataParallel(model), 1))
    if IS_CUDA and torch.distributed.is_nccl_available():
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        store = torch.distributed.FileStore(os.path.abspath("store"), 1)
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        show("NCCL", train(torch.nn.parallel.DistributedDataParallel(model), 1))
        torch.distributed.destroy_process_group()
    if WAY != "fork":  # A forked child cannot use a GPU that its parent has opened.
        with multiprocessing.Pool(2) as pool:
            show("pool on the device", pool.map(on_device, [1, 2]))
        if IS_CUDA and sys.platform == "linux":
            results, shared = multiprocessing.SimpleQueue(), torch.ones(5, device=DEVICE)
            process = multiprocessing.Process(target=report_sum, args=(shared, results))
            process.start()
            process.join()
            show("tensor as an argument", process.exitcode or results.get())
    SCALE = 3
    if WAY != "spawn":  # Stock spawn cannot send a lambda, and would miss SCALE.
        collate = torch.utils.data.default_collate
        scaled = lambda rows: collate([(image * SCALE, label) for image, label in rows])
        copy = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3)).to(DEVICE)
        show("loader with a closure", train(copy, 1, collate_fn=scaled))
    torch.manual_seed(1)
    show("torch.compile", train(torch.compile(model, backend="aot_eager"), 1))


if __name__ == "__main__":
    main()
