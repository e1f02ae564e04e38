import logging.handlers, sys, threading, traceback
from concurrent.futures import ProcessPoolExecutor
class Job:
    def __init__(self):
        self.guard = threading.Lock()
def make(_=None):
    return {"jobs": [Job()]}
def shown(call, *args):
    try:
        return call(*args)
    except Exception as error:
        return f"{type(error).__name__} {traceback.format_exc()!r}"
