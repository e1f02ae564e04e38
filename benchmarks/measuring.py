"""Runs one workload with one peer, for its seconds or for its memory."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

WORKLOADS = Path(__file__).resolve().parent / "workloads"
_RUN = ["-m", "spawnsafe", "run", "--start-method"]
# The interpreter's arguments for each. `workloads/peer.py` does the rest.
PEERS = {
    "fork": [],
    "spawnsafe": [*_RUN, "spawn"],
    "spawnsafe forkserver": [*_RUN, "forkserver"],
    "spawnsafe default": _RUN[:-1],  # On Linux, real fork wherever that is safe.
    "spawn": [],
    "tuned forkserver": [],
    "loky": [],
}
_LIMIT = 1200  # Seconds.


class Failed(Exception):
    """A workload did not end well."""


def run(workload, peer, scale, *, watch_memory=False):
    """Return the workload's figures, or with `watch_memory` only its peak in megabytes."""
    command = [sys.executable, *PEERS[peer], str(WORKLOADS / f"{workload}.py")]
    command += [peer, str(scale)]  # Variables would make the cache of fresh imports miss.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        shared_before, peak = _shared() if watch_memory else 0, 0
        start = time.perf_counter()
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with subprocess.Popen(command, cwd=folder, **streams) as process:
            try:
                while process.poll() is None and time.perf_counter() - start < _LIMIT:
                    if watch_memory:
                        peak = max(peak, _in_use(process.pid) + _shared() - shared_before)
                    time.sleep(0.02 if watch_memory or time.perf_counter() - start > 1 else 0.002)
                whole = time.perf_counter() - start
            finally:
                if process.poll() is None:
                    for member in _tree(process.pid):
                        member.kill()
        output.seek(0)
        lines = output.read().splitlines()
    reports = [line for line in lines if line.startswith("{")]
    if process.returncode or not reports:
        raise Failed(f"{workload} with {peer} exited with {process.returncode}: {lines[-1:]}")
    return {"megabytes": peak} if watch_memory else json.loads(reports[-1]) or {"whole_run": whole}


def _tree(pid):
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def _sum_of(path, fields):
    with contextlib.suppress(OSError):
        found = re.findall(rf"^(?:{fields}): +(\d+)", Path(path).read_text(), re.MULTILINE)
        return sum(map(int, found)) / 1024
    return 0


def _shared():
    """An arena counts in full, whether or not anyone has it mapped."""
    return _sum_of("/proc/meminfo", "Shmem")


def _in_use(pid):
    paths = (f"/proc/{member.pid}/smaps_rollup" for member in _tree(pid))
    return sum(_sum_of(path, "Pss_Anon|Pss_File") for path in paths)
