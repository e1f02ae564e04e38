import torch
class Data:
    __len__ = lambda self: 2
    __getitem__ = lambda self, index: (pid(), psutil.Process(pid()).ppid(), self.state)
data = Data()
data.state = "at construction"
torch.utils.data.DataLoader(data)
print(len(psutil.Process().children()))
train, _ = (torch.utils.data.DataLoader(data, None, num_workers=n) for n in (2, 1))
until(lambda: len(waiting()) == __COUNT__)
ahead, data.state = waiting(), "at the start"
os.environ["CUDA_MODULE_LOADING"] = "LAZY"  # As torch does when it opens a GPU.
print([(worker in ahead or server in ahead, state) for worker, server, state in train], waiting() == ahead)
