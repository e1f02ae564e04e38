import threading
from torch.utils.data import DataLoader
def look(_):
    return vars(threading.current_thread()).setdefault("session", epoch)
for epoch in range(2):
    print(*DataLoader([0], num_workers=1, collate_fn=look))
