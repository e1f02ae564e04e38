import signal, sys

from torch.utils.data import DataLoader

sys.path.append("site-packages")
import trainer

signal.signal(signal.SIGTERM, trainer.Hooks(range(2000)))
print(list(DataLoader([0], batch_size=None, num_workers=1)))
