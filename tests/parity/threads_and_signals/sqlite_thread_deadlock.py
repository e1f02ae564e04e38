# needs: posix
"""A thread runs queries with a Python SQL function while the main thread starts workers."""

import sqlite3
import threading
from multiprocessing import Process


def query():
    while not stop.is_set():
        db.execute("select sum(score(x)) from t").fetchall()


def work():
    pass


if __name__ == "__main__":
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.create_function("score", 1, lambda x: sum(range(20_000)))
    db.execute("create table t(x)")
    db.executemany("insert into t values(?)", [(i,) for i in range(20)])
    stop = threading.Event()
    thread = threading.Thread(target=query)
    thread.start()
    for _ in range(3):
        process = Process(target=work)
        process.start()
        process.join()
        print(process.exitcode)
    stop.set()
    thread.join()
