"""Connections that are opened on demand, and that the parent has used, are opened again."""

import functools
import sqlite3
import threading
from multiprocessing import Pool

_connection = None
_by_path = {}
_local = threading.local()


class Client:
    def __init__(self):
        self.connection = None

    def get(self):
        if self.connection is None:
            self.connection = sqlite3.connect("numbers.db")
        return self.connection


client = Client()


def by_global():
    global _connection
    if _connection is None:
        _connection = sqlite3.connect("numbers.db")
    return _connection


def by_table():
    if "main" not in _by_path:
        _by_path["main"] = sqlite3.connect("numbers.db")
    return _by_path["main"]


@functools.cache
def by_cache():
    return sqlite3.connect("numbers.db")


def by_thread():
    if not hasattr(_local, "connection"):
        _local.connection = sqlite3.connect("numbers.db")
    return _local.connection


def work(_):
    ways = (by_global, by_table, by_cache, by_thread, client.get)
    return [way().execute("select n from numbers").fetchone()[0] for way in ways]


if __name__ == "__main__":
    by_global().executescript("create table numbers (n); insert into numbers values (4);")
    print(work(0))
    with Pool(1) as pool:
        print(pool.map(work, [0]))
