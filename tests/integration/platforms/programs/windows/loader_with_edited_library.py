import pathlib, sys, torch, single
class Values:
    __len__ = lambda self: 1
    __getitem__ = lambda self, index: single.value()
pathlib.Path(single.__file__).write_text("def value(): return 'edited since'")
print(*torch.utils.data.DataLoader(Values(), batch_size=None, num_workers=1))
