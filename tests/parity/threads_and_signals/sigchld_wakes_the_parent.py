"""An installer's event loop learns that a build has ended from SIGCHLD, through a self-pipe."""

# needs: posix
import multiprocessing
import os
import select
import signal
import time


def build():
    time.sleep(3)


if __name__ == "__main__":
    wake, poke = os.pipe()
    signal.signal(signal.SIGCHLD, lambda *_: os.write(poke, b"x"))
    process = multiprocessing.Process(target=build)
    process.start()
    while process.is_alive():
        if not select.select([wake], [], [], 20)[0]:
            raise SystemExit("TimeoutError: still waiting for SIGCHLD after 20 s")
        os.read(wake, 100)
    print("build ended with", process.exitcode)
