"""Each of Lightning's launchers trains a model with a lambda, on data from loader workers."""

# needs: lightning
# arguments: ddp_fork, ddp_notebook, ddp_spawn -> ddp_fork

import sys

import lightning
import torch
from torch.utils.data import DataLoader


def main():
    floor, scale = 0.5, 2.0

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.zeros(()))
            self.guard = lambda x: x.clamp(min=floor)

        def training_step(self, x):
            return ((self.slope - 3) * self.guard(x)).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.02)

    model = Line()
    rows = [n / 8 for n in range(8)]
    loader = DataLoader(rows, 2, num_workers=1, collate_fn=lambda xs: torch.tensor(xs) * scale)
    options = {"max_epochs": 2, "barebones": True, "use_distributed_sampler": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=sys.argv[1], **options)
    trainer.fit(model, loader)
    print(f"slope {model.slope.item():.4f}")


if __name__ == "__main__":
    main()
