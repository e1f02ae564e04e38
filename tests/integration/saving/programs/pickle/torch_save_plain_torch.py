import collections, sys, torch, spawnsafe
Output = collections.namedtuple("Result", "value")
GAIN = 3
def make(floor):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = torch.nn.Linear(2, 2)
            self.mix.register_forward_hook(lambda _, given, out: out * GAIN)
            self.clip = lambda x: x.clamp(min=floor)
            self.forward = torch.no_grad()(self.forward)
        def forward(self, x):
            return Output(self.clip(self.mix(x)))
    return Model()
model = make(-0.5)
sgd = torch.optim.SGD(model.parameters(), lr=1)
obj = model, torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: GAIN / (step + 1))
torch.save(obj, "torch.pt", pickle_module=spawnsafe.pickle)
spawnsafe.save(obj, "ours.pt")
spawnsafe.save(model.state_dict(), "weights.pt")
for _ in range(3): print(model(torch.ones(2)), 1.5)
