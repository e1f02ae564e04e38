import lightning
class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.guard = lambda x: x.clamp(min=1)
    def training_step(self, x):
        return ((self.slope - 3) * self.guard(x)).square().mean()
    def on_train_end(self):
        print("rank", self.global_rank)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)
