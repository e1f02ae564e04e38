import logging, slow, torch
MADE = []
def epoch(make):
    def collate(_):
        MADE.append(make())
        return logging.makeLogRecord({}).process  # Not os.getpid().
    (pid,) = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate)
    return pid
pids = {epoch(int), epoch(slow.Waits)}
open("epoch has ended", "w").close()
pids.add(epoch(slow.Locks))
slow.Locks()
print("unlocked")
print(len({*pids, epoch(int)}))
