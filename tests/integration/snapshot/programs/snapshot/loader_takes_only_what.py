import torch
weights, table = torch.ones(100_000), torch.ones(100_000)
def evaluate():
    return weights.sum()
class Rows(list):
    def __getitem__(self, index):
        return probe.arrived(list.__getitem__(self, index)), len(table)
rows = Rows([["weights", "table"]])
print(list(torch.utils.data.DataLoader(rows, batch_size=None, num_workers=1)))
