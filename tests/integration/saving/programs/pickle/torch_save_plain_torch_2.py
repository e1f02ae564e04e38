import torch, spawnsafe
loaded = [torch.load("ours.pt", weights_only=False)]
loaded.append(spawnsafe.load("torch.pt", map_location="cpu"))
again = torch.load("torch.pt", weights_only=False, pickle_module=spawnsafe.pickle)
for model, schedule in (*loaded, again):
    model.load_state_dict(torch.load("weights.pt", weights_only=True))
    schedule.optimizer._opt_called = True
    schedule._step_count = 5
    schedule.step()
    print(model(torch.ones(2)), *schedule.get_last_lr())
