"""Times the parent's part of a start, with torch, pandas and transformers imported.

    python benchmarks/snapshot.py [SOURCE ...]

Each SOURCE is the `src` folder of another revision, which takes turns with this one.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

RUNS = 5
PROGRAM = """
import json, multiprocessing, time
began = time.perf_counter()
import pandas, torch, transformers
from spawnsafe._snapshot import capture
times = [time.perf_counter() - began]
frame = pandas.DataFrame({"a": [1, 2]})
def work():
    return torch.ones(1), frame, transformers
for _ in range(8):
    began = time.perf_counter()
    capture.capture(multiprocessing.Process(target=work), [], pooled=False, fixed_code=False)
    times.append(time.perf_counter() - began)
print(json.dumps(times))
"""


def measure(source):
    """Return the seconds for the imports, the first snapshot, and a later one."""
    command = [sys.executable, "-m", "spawnsafe", "run", "--start-method", "spawn", "-c", PROGRAM]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": source})
    imports, first, *later = json.loads(printed)
    return imports, first, statistics.median(later)


def main():
    sources = [str(Path(__file__).resolve().parent.parent / "src"), *sys.argv[1:]]
    rounds = [[measure(source) for source in sources] for _ in range(RUNS)]
    print("| Source | Imports | First snapshot | Later snapshot |\n|---|---:|---:|---:|")
    for source, runs in zip(sources, zip(*rounds, strict=True), strict=True):
        medians = (f"{statistics.median(times):.3f} s" for times in zip(*runs, strict=True))
        print(f"| {source} | {' | '.join(medians)} |")


if __name__ == "__main__":
    main()
