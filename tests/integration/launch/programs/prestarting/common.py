import logging, multiprocessing, os, sys, time, psutil
def waiting():
    """Return the pids of this program's living interpreters, less the resource tracker."""
    pids = set()
    for child in psutil.Process().children(recursive=False):
        try:
            pids.update([child.pid] if "spawn_main" in " ".join(child.cmdline()) else [])
        except psutil.Error:
            pass
    return pids
def until(condition):
    while not condition():
        time.sleep(0.05)
    return True
def pid(_=None):
    return logging.makeLogRecord({}).process  # A worker that calls os.getpid() is not used again.
