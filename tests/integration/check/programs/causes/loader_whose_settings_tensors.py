import numpy as np, torch
class Rows(torch.utils.data.Dataset):
    def __init__(self): self.rows, self.noise = torch.ones(4, 2), np.ones(2)
    def __len__(self): return 4
    def __getitem__(self, at):
        row = self.rows[at].clone()
        row += torch.tensor(np.random.rand())
        return row.mul_(SCALE)
def setup(_):
    global SCALE
    SCALE = 2
SCALE = 1
if __name__ == "__main__":
    SCALE = 2
    torch.manual_seed(0), np.random.seed(0), torch.set_num_threads(1)
    data = Rows()
    with torch.no_grad():
        list(torch.utils.data.DataLoader(data, num_workers=1, worker_init_fn=setup))
