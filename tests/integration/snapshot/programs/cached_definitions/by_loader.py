import torch
def in_worker(function):
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: function())
    (result,) = loader
    return result
