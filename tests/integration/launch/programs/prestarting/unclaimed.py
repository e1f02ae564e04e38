import torch
import spawnsafe
first = spawnsafe.get_context("spawn").Process()  # The first start takes longer than the limit.
first.start(), first.join()
os.environ["SPAWNSAFE_IDLE_SECONDS"] = "0.5"
loader = torch.utils.data.DataLoader(range(2), None, num_workers=1)
print(until(waiting), until(lambda: not waiting()), list(loader))
