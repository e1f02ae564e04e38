"""The parent has a connection, and each worker opens its own; the module runs only once."""

import sqlite3
from multiprocessing import Pool
from pathlib import Path

with open("runs.txt", "a") as runs:
    runs.write("run\n")
database = None


def connect():
    global database
    database = sqlite3.connect(":memory:")


def double(n):
    return database.execute("select 2 * ?", (n,)).fetchone()[0]


if __name__ == "__main__":
    connect()
    with Pool(2, connect) as pool:
        print(pool.map(double, [1, 2]), double(3))
    print(Path("runs.txt").read_text().split())
