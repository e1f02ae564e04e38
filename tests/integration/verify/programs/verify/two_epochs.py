from torch.utils.data import DataLoader

loader = DataLoader([0, 1], batch_size=None, num_workers=1)
for _ in range(2):
    print(list(loader))
