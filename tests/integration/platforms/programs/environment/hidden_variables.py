"""Changes the real environment behind `os.environ`, and prints what each worker has of both."""
import ctypes
import multiprocessing
import os
import subprocess
import sys

NAMES = ["ADDED", "REMOVED", "REPLACED"]


def both():
    code = f"import os; print(*map(os.getenv, {NAMES}))"
    real = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True)
    return f"{real.stdout.strip()} | {' '.join(str(os.getenv(name)) for name in NAMES)}"


def in_worker():
    with multiprocessing.Pool(1) as pool:
        return pool.apply(both)


if __name__ == "__main__":
    os.environ.update(REMOVED="old", REPLACED="old")
    os.putenv("ADDED", "new")
    os.unsetenv("REMOVED")
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetEnvironmentVariableW("REPLACED", "new")
    else:
        ctypes.CDLL(None).setenv(b"REPLACED", b"new", 1)
    print(in_worker())
    os.unsetenv("ADDED")
    os.environ.update(REMOVED="old", REPLACED="old")
    print(in_worker())
