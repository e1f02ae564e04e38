import torch
from torch.utils.data import DataLoader

loader = DataLoader([0, 1], batch_size=None, num_workers=1)
print(list(loader))
torch.optim.SGD([torch.ones(1)]).zero_grad()
print(list(loader))
