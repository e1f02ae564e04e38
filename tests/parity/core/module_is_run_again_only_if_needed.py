"""A connection that only the parent uses does not make a worker run the module again."""

import sqlite3
from multiprocessing import Pool
from pathlib import Path

with open("runs.txt", "a") as runs:
    runs.write("run\n")
database = sqlite3.connect(":memory:")


def square(n):
    return n * n


def save(values):
    return database.execute("select ? + ?", values).fetchone()


def main():
    with Pool(2) as pool:
        print(save(pool.map(square, [2, 3])), database.total_changes)
    print(Path("runs.txt").read_text().split())


if __name__ == "__main__":
    main()
