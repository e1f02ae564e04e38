"""The statement that makes an uncarried value also writes to a log, which gets one line."""

import hashlib
import multiprocessing as mp
import tempfile
import os

FOLDER = tempfile.TemporaryDirectory()
AUDIT = open(os.path.join(FOLDER.name, "audit"), "a", buffering=1)


def make_hasher():
    AUDIT.write("key issued\n")
    return hashlib.sha256(b"key")


BASE = make_hasher()


def sign(_):
    return BASE.hexdigest()[:8]


if __name__ == "__main__":
    pool = mp.Pool(3)
    pool.map(sign, range(3))
    pool.close()
    pool.join()
    print(open(AUDIT.name).read().count("\n"), "line(s) in the audit file")
