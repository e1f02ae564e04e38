"""Rows and settings that the parent adds later are there when the module is run again."""

import random
import sqlite3
from multiprocessing import Pool

print("loading", flush=True)
random.seed(1)
database = sqlite3.connect(":memory:")
database.execute("create table words (word)")
suffix = ""


def work(_):
    words = [row[0] + suffix for row in database.execute("select word from words")]
    return words, random.random() == random.Random(1).random()


if __name__ == "__main__":
    database.execute("insert into words values ('late')")
    suffix = "!"
    with Pool(1) as pool:
        print(pool.map(work, [0]))
