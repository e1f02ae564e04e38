import os, psutil, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
import spawnsafe
def die(*_):
    psutil.Process().kill()
def outcome(wait, *args):
    try:
        return wait(*args)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
def touch(name):
    open(name, "w").close()
