from spawnsafe.testing import assert_spawn_safe
if __name__ == "__main__":
    import torch
    model = torch.nn.Linear(2, 2)
    copy = assert_spawn_safe(model)
    print(copy is model, torch.equal(copy.weight, model.weight), model.weight.is_shared())
