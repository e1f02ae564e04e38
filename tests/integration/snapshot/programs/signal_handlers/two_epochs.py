from torch.utils.data import DataLoader


def has_handler(_):
    return callable(signal.getsignal(signal.SIGUSR1))


loader = DataLoader([0], num_workers=1, collate_fn=has_handler)
signal.signal(signal.SIGUSR1, shutdown.Flag().set)
print(list(loader))
signal.signal(signal.SIGUSR1, signal.SIG_DFL)
print(list(loader))
