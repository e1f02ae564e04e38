import logging, time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, at): return time.sleep(0.1) or logging.makeLogRecord({}).process
plain = torch.utils.data.DataLoader(Slow())
served = torch.utils.data.DataLoader(Slow(), batch_size=4, num_workers=1)
for _ in plain: pass
assert len({int(pids[0]) for epoch in range(2) for pids in served}) == 1, "not used again"
