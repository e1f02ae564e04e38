import multiprocessing as mp, torch
torch.manual_seed(5)
class Net(torch.nn.Linear):
    pass
weights = torch.ones(3)
def train():
    return Net(1, 1)
with mp.Pool(1) as pool:
    print(pool.apply(eval, ["type(__import__('sys').modules['torch']).__name__"]))
    print(pool.apply(Net, (1, 1)).bias.item() == train().bias.item())
