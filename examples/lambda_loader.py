"""A DataLoader with a lambda. Run it with: spawnsafe run lambda_loader.py"""

from torch.utils.data import DataLoader

if __name__ == "__main__":
    scale = 10
    loader = DataLoader(range(6), 3, num_workers=2, collate_fn=lambda rows: scale * sum(rows))
    print(list(loader))
