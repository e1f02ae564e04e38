"""An inherited handler and an ignored signal apply from the moment that start() returns."""
# needs: posix

import os
import signal
import time
from multiprocessing import Process


def stop(number, frame):
    os._exit(7)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    process = Process(target=time.sleep, args=(20,))
    process.start()
    time.sleep(0.01)
    os.kill(process.pid, signal.SIGUSR1)
    process.terminate()
    process.join()
    print(process.exitcode)
