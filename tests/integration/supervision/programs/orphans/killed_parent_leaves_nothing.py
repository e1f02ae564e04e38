__HEAD__
import torch
def collate(rows):
    return sleep() if rows[0] > 1 else torch.ones(3)
rows = range(__TASKS__)
for _ in torch.utils.data.DataLoader(rows, num_workers=2, collate_fn=collate):
    pass
ready()
sleep()
