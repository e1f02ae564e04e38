import torch
class Data:
    broken = False
    __len__ = lambda self: 2
    def __getitem__(self, index):
        if self.broken:
            raise IndexError(index)
        return pid()
data = Data()
loader = torch.utils.data.DataLoader(data, None, num_workers=1)
data.broken = True
try:
    list(loader)
except IndexError as error:
    kept = error  # Its traceback holds the iterator, and so the worker.
data.broken, ahead = False, waiting()
print(len(ahead), set(loader) <= ahead)
