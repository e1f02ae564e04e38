# needs: posix
"""An exception from a signal handler during start() reaches the program."""

import datetime
import signal
import time
from multiprocessing import Process


def work():
    return sum(day.year for day in DAYS)


def on_alarm(*_):
    raise TimeoutError


if __name__ == "__main__":
    DAYS = [datetime.date(2020, 1, 1 + i % 28) for i in range(10_000)]
    signal.signal(signal.SIGALRM, on_alarm)
    for _ in range(2):
        process, began = Process(target=work), time.monotonic()
        process.start()
        seconds = time.monotonic() - began
        process.join()
    lost = 0
    for step in range(1, 20):
        process = Process(target=work)
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds * step / 20)
            process.start()
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                time.sleep(0.001)
            time.sleep(0.05)
            lost += 1
        except TimeoutError:
            pass
        if process.pid:
            process.kill()
            process.join()
    print("timeouts lost:", lost)
