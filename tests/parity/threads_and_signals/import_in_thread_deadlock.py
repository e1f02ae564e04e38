# needs: pandas
"""A worker is started while another thread is halfway through importing pandas."""

import sys
import threading
import time
from multiprocessing import Process


def warm_up():
    import pandas  # noqa: F401


def run_one():
    process = Process(target=len, args=("",))
    process.start()
    process.join()
    print(process.exitcode)


if __name__ == "__main__":
    run_one()
    thread = threading.Thread(target=warm_up)
    thread.start()
    while "pandas.core.frame" not in sys.modules:  # Only to fix the timing.
        time.sleep(0.001)
    run_one()
    thread.join()
