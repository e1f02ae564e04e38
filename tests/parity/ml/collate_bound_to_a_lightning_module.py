"""collate_fn is a method of the LightningModule, and so brings the running Trainer with it."""
# needs: torch, lightning

import lightning as L
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self, scale):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def collate(self, rows):
        return (
            torch.tensor(rows) * self.hparams.scale + self.current_epoch + self.trainer.global_step
        )

    def train_dataloader(self):
        return DataLoader([1.0, 2.0], batch_size=2, num_workers=1, collate_fn=self.collate)

    def training_step(self, batch):
        print(batch.tolist())
        self.log("size", 1.0)
        return (self.weight - batch).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    L.seed_everything(1, workers=True)
    options = {"enable_progress_bar": False, "enable_model_summary": False}
    L.Trainer(accelerator="cpu", max_epochs=2, logger=CSVLogger("logs"), **options).fit(Model(10))
