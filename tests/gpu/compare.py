"""python compare.py [DEVICE]: runs `programs/train.py` in each way, and compares what they print.

Each line of its output is a JSON pair of a step's name and its result. A stock way leaves out the
steps that it cannot do, and spawnsafe must do them all, with no warning. The status is 1 otherwise.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = Path(__file__).resolve().with_name("programs") / "train.py"
LIMIT = 130  # Seconds for each of the four ways, so that all end within ten minutes.
METHODS = ["spawn"] if sys.platform == "win32" else ["spawn", "forkserver"]
ORACLES = ["fork", "spawn"] if sys.platform == "linux" else ["spawn"]


def run(label, arguments):
    """Return the results by step, and the faults of the run itself."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as process:
            try:
                out, err = process.communicate(timeout=LIMIT)
            except subprocess.TimeoutExpired:
                process.kill() if os.name == "nt" else os.killpg(process.pid, signal.SIGKILL)
                out, err = process.communicate()
    print(
        f"{label}: status {process.returncode} after {time.monotonic() - began:.0f} s", flush=True
    )
    has_failed = process.returncode or "spawnsafe" in err or "NotCarried" in err
    results = dict(json.loads(line) for line in out.splitlines() if line.startswith("["))
    return results, [f"{label} wrote:\n{err}"] if has_failed else []


def main(device="cuda"):
    oracles, faults = {}, []
    for method in ORACLES:
        oracles[method], more = run(f"stock {method}", [PROGRAM, device, method])
        faults += more
    for method in METHODS:
        label = f"spawnsafe {method}"
        options = ["-m", "spawnsafe", "run", "--start-method", method]
        results, more = run(label, [*options, PROGRAM, device, "spawnsafe"])
        faults += more
        for oracle, expected in oracles.items():
            for step, value in expected.items():
                is_same = results.get(step) == value
                print(f"  {step}: {'as' if is_same else 'NOT as'} under stock {oracle}")
                faults += [] if is_same else [f"{label}, {step}: {results.get(step)} != {value}"]
    print(*faults, "FAILED" if faults else "All agree.", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
