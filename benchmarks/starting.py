"""What an enabled environment adds to Python's start, and a notebook's pool beside loky's.

It needs ipykernel and loky. The environment that it enables is a temporary one.
"""

import operator
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jupyter_client.manager import run_kernel

import spawnsafe

STARTS, POOLS = 200, 9
CELL = """
import time
{set_up}
times = []
for _ in range({pools}):
    began = time.perf_counter()
    with {pool} as pool:
        assert list(pool.map(lambda n: n + len(times), range(2)))[0] == len(times)
    times.append(time.perf_counter() - began)
print(*times)
"""
EXTENSION = "%load_ext spawnsafe\nimport multiprocessing, spawnsafe\nspawnsafe.install('spawn')"
PEERS = {
    "spawnsafe": (EXTENSION, "multiprocessing.Pool(2)"),
    "loky": ("import loky", "loky.ProcessPoolExecutor(2)"),
}


def environment(folder, *command):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("[Ll]ib/**/site-packages")
    shutil.copytree(Path(spawnsafe.__file__).parent, site / "spawnsafe")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    subprocess.run([python, "-m", "compileall", "-q", site], check=True)
    subprocess.run([python, "-m", "spawnsafe", *command], check=True, capture_output=True)
    return python


def start_times(folder):
    pythons = [environment(folder / command, command) for command in ("disable", "enable")]
    times = [[], []]
    for _ in range(STARTS):
        for python, taken in zip(pythons, times, strict=True):
            began = time.perf_counter()
            subprocess.run([python, "-c", "import argparse, json, logging"], check=True)
            taken.append(time.perf_counter() - began)
    return statistics.median(times[0]), statistics.median(map(operator.sub, *reversed(times)))


def pool_times(set_up, pool):
    printed = []
    with run_kernel(stderr=subprocess.DEVNULL) as client:
        code = CELL.format(set_up=set_up, pool=pool, pools=POOLS)
        client.execute_interactive(code, output_hook=lambda m: printed.append(m["content"]))
    first, *later = map(float, "".join(part.get("text", "") for part in printed).split())
    return first, statistics.median(later)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        plain, added = start_times(Path(scratch))
    print(f"Start: {plain * 1000:.1f} ms, and {added * 1000:.1f} ms more in an enabled environment")
    for peer, parts in PEERS.items():
        print("A notebook's pool, {}: {:.2f} s, then {:.2f} s".format(peer, *pool_times(*parts)))
