"""The statement that makes `key` has an effect. No worker may repeat that."""
import contextlib, hashlib, logging, mmap, multiprocessing, os, pathlib, shutil, socket, sqlite3
import subprocess, sys, tempfile, threading
from concurrent.futures import ThreadPoolExecutor

import spawnsafe

__SETUP__


def make():
    __EFFECT__
    return hashlib.sha256(b"key")


key = make()


def use():
    try:
        return "made" if key.digest() == hashlib.sha256(b"key").digest() else "wrong"
    except spawnsafe.NotCarriedError:
        return "refused"


if __name__ == "__main__":
    __LATER__
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(use))
    print(__CHECK__)
