import logging, os, sys, time, psutil, torch
def workers():
    class Data:
        __len__ = lambda self: 1
        __getitem__ = lambda self, index: logging.makeLogRecord({}).process  # Not os.getpid().
    return next(iter(torch.utils.data.DataLoader(Data(), batch_size=None, num_workers=1)))
