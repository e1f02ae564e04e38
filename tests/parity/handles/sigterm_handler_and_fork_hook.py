"""A program with a fork hook and a SIGTERM handler stops its worker with terminate()."""

# needs: posix
import multiprocessing as mp
import os
import signal
import sys
import time

role = ["parent"]
os.register_at_fork(after_in_child=lambda: role.__setitem__(0, "child"))


def work(ready):
    print("role", role[0], flush=True)
    ready.set()
    time.sleep(8)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    ready = mp.Event()
    worker = mp.Process(target=work, args=(ready,))
    worker.start()
    ready.wait()
    worker.terminate()
    worker.join()
    print("exit code", worker.exitcode)
