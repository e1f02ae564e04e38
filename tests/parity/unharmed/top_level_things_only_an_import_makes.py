"""A hash, a primed generator, a C library and a class's connection are made at the top level."""

import ctypes
import hashlib
import sqlite3
import sys
import zlib
from multiprocessing import Pool

salted = hashlib.sha256(b"salt")
libc = ctypes.cdll.msvcrt if sys.platform == "win32" else ctypes.CDLL(None)
absolute = libc.abs
absolute.argtypes = [ctypes.c_int]
packer = zlib.compressobj()


def adder():
    total = 0
    while True:
        total += yield total


running = adder()
next(running)


class Store:
    database = sqlite3.connect(":memory:")
    database.create_function("twice", 1, lambda n: n * 2)


def work(n):
    digest = salted.copy()
    digest.update(b"x")
    doubled = Store.database.execute("select twice(?)", (n,)).fetchone()[0]
    packed = packer.compress(b"abc") + packer.flush()
    return digest.hexdigest()[:8], absolute(-n), running.send(n), doubled, zlib.decompress(packed)


if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.map(work, [3]))
