"""Does in the parent what training on a device does, and starts workers after each step."""
import multiprocessing
import os
import warnings

import fakedevices
import torch
from torch.utils.data import DataLoader

warnings.filterwarnings("ignore", module="torch")


def start_devices():
    torch.manual_seed(5)  # This stores the generator of MPS.
    for device in (torch.cuda, torch.xpu):
        device.set_device(1)
        device.init()
        device.get_device_name(), device.device_count(), device.is_bf16_supported()
        device.synchronize(), device.empty_cache()
    torch.backends.cudnn.benchmark = True
    torch.cuda.nccl.version()


def train_with_amp():
    model = torch.nn.Linear(2, 1)
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu")
    with torch.autocast("cuda"), torch.autocast("cpu"):
        loss = model(torch.ones(2)).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer), scaler.update()


def copy_between_devices():
    accelerator, streams = fakedevices.with_accelerator()
    with accelerator, streams:
        torch.nn.parallel._functions._get_stream(torch.device("cuda", 1))
    torch.cuda.graph.default_capture_stream = torch.Stream("cpu")


def compile_a_model():
    from torch._dynamo.device_interface import CudaInterface

    CudaInterface.Worker.get_device_properties(0)
    torch._C._has_xpu = False  # No build has it beside CUDA, and the compiler checks that.
    torch._dynamo.config.recompile_limit = 3
    torch.compile(torch.nn.Linear(2, 1), backend="aot_eager")(torch.ones(2)).sum().backward()
    torch._C._has_xpu = True


def join_a_group():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore(os.path.abspath("store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))(torch.ones(2)).sum().backward()


def use_devices(_):
    before = torch.cuda.is_initialized()
    names = [(d.get_device_name(), d.initial_seed()) for d in (torch.cuda, torch.xpu)]
    return before, names, torch.backends.cudnn.benchmark, torch._dynamo.config.recompile_limit


if __name__ == "__main__":
    for step in (start_devices, train_with_amp, copy_between_devices, compile_a_model, join_a_group):
        step()
        print(step.__name__, [batch.tolist() for batch in DataLoader(range(4), 2, num_workers=1)])
    with multiprocessing.Pool(1) as pool:
        print(pool.map(use_devices, [0]))
    torch.distributed.destroy_process_group()
