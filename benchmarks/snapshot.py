"""Times the parent's part of a start, with torch, pandas and transformers imported.

    python benchmarks/snapshot.py [SOURCE ...]

Each SOURCE is the `src` folder of another revision, which takes turns with this one.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 3
COLUMNS = ("Imports", "Comparison", "With the cache", "First snapshot", "Later snapshot")
PROGRAM = """
import json, multiprocessing, time
began = time.perf_counter()
import pandas, torch, transformers
times = [time.perf_counter() - began]
from spawnsafe._launch import comparing
from spawnsafe._snapshot import capture
comparing.fill_baseline()
times.append(time.perf_counter() - began - times[0])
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
    """Return the seconds for each of the COLUMNS."""
    command = [sys.executable, "-m", "spawnsafe", "run", "--start-method", "spawn", "-c", PROGRAM]
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "PYTHONPATH": source, "SPAWNSAFE_CACHE": cache}
        uncached = json.loads(subprocess.check_output(command, env=env))[1]
        imports, cached, first, *later = json.loads(subprocess.check_output(command, env=env))
    return imports, uncached, cached, first, statistics.median(later)


def main():
    sources = [str(Path(__file__).resolve().parent.parent / "src"), *sys.argv[1:]]
    rounds = [[measure(source) for source in sources] for _ in range(RUNS)]
    print(f"| Source | {' | '.join(COLUMNS)} |\n|---{'|---:' * len(COLUMNS)}|")
    for source, runs in zip(sources, zip(*rounds, strict=True), strict=True):
        medians = (f"{statistics.median(times):.3f} s" for times in zip(*runs, strict=True))
        print(f"| {source} | {' | '.join(medians)} |")


if __name__ == "__main__":
    main()
