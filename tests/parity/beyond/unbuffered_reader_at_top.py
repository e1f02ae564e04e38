"""Under fork, the workers share one position, and so read each other's bytes."""

import time
from multiprocessing import Pool
from pathlib import Path

Path("records").write_bytes(b"abcdefgh")
RECORDS = open("records", "rb", buffering=0)


def record(number):
    RECORDS.seek(number)
    time.sleep(0.1)
    return RECORDS.read(1).decode()


if __name__ == "__main__":
    with Pool(2) as pool:
        print(*pool.map(record, range(8), 1))
