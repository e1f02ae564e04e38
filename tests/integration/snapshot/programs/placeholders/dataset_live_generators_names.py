from torch.utils.data import DataLoader, IterableDataset
class Sources(IterableDataset):
    def __init__(self):
        self.streams = [(n for n in range(3))]
        next(self.streams[0])
    def __iter__(self):
        return self.streams[0]
print(list(DataLoader(Sources(), num_workers=1)))
