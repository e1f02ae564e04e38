# needs: eventlet, posix
"""eventlet patches the standard library. The program then imports a library and starts a worker."""

import warnings

warnings.simplefilter("ignore")
import eventlet

eventlet.monkey_patch()

import fractions
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import attrs

SCALE = 1


def work():
    time.sleep(0.01)
    print(attrs.__name__, fractions.Fraction(SCALE, 4), flush=True)


if __name__ == "__main__":
    SCALE = 3
    for _ in range(2):
        process = multiprocessing.Process(target=work)
        process.start()
        process.join()
        print(process.exitcode, flush=True)
    with ProcessPoolExecutor(1) as executor:
        executor.submit(work).result()
