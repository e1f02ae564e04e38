"""Lightning starts two CPU ranks for a model that holds a lambda, then takes the weights back."""
# needs: lightning, torch

import multiprocessing

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader


class Line(lightning.LightningModule):
    def __init__(self, floor):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.guard = lambda x: x.clamp(min=floor)

    def training_step(self, x):
        return ((self.slope - 3) * self.guard(x)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    method = "fork" if multiprocessing.get_start_method() == "fork" else "spawn"
    model = Line(floor=0.5)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=DDPStrategy(start_method=method),
        max_epochs=2,
        barebones=True,
        use_distributed_sampler=False,
    )
    trainer.fit(model, DataLoader(torch.linspace(0, 1, 8), batch_size=4))
    print(f"slope {model.slope.item():.3f}")
