"""What `--report` costs, and whether following its verdict helps. It needs torch.

Each figure is a ratio of two medians of whole runs, which take turns.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAINING = """
import sys, time, torch
workers, loading, step, epochs, size = eval(sys.argv[1])
torch.set_num_threads(1)
def compute(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
class Data(torch.utils.data.Dataset):
    def __len__(self): return size
    def __getitem__(self, at):
        compute(loading)
        return torch.full((100,), at)
loader = torch.utils.data.DataLoader(Data(), batch_size=4, num_workers=workers)
for _ in range(epochs):
    for _ in loader: time.sleep(step)  # As a GPU would keep it.
"""
SMALL_TASKS = """
import multiprocessing
with multiprocessing.Pool(2) as pool:
    sum(pool.imap(lambda n: sum(range(n % 10 + 5000)), range(50_000)))
"""
# Workers, seconds for a sample and for a step, epochs, and samples.
LIMITED_BY = {
    "the consumer": (1, 0.002, 0.05, 1, 480),
    "the workers": (1, 0.015, 0.005, 1, 480),
    "start-up": (2, 0, 0, 40, 8),
}


def run(method, script, setting, *options):
    """Return the seconds, and the report's last line."""
    command = [sys.executable, "-m", "spawnsafe", "run", "--start-method", method, *options]
    start = time.perf_counter()
    done = subprocess.run([*command, script, repr(setting)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stderr.rpartition("Verdict: ")[2].strip()


def medians(runs, method, *variants):
    rounds = [[run(method, *variant)[0] for variant in variants] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--start-method", default="spawn")
    parser.add_argument("--only", choices=LIMITED_BY, help="leave out the other loaders")
    given = parser.parse_args()
    method = given.start_method
    with tempfile.TemporaryDirectory() as folder:
        script, tasks = Path(folder, "train.py"), Path(folder, "tasks.py")
        script.write_text(TRAINING)
        tasks.write_text(SMALL_TASKS)
        for name in [given.only] if given.only else LIMITED_BY:
            setting = LIMITED_BY[name]
            verdict = run(method, script, setting, "--report")[1]
            advised = re.search(r"num_workers=(\d+)", verdict)
            workers = int(advised[1]) if advised else 2 * setting[0]
            variants = (script, setting), (script, setting, "--report")
            plain, measured, other = medians(
                given.runs, method, *variants, (script, (workers, *setting[1:]))
            )
            print(f"Limited by {name}: {plain:.2f} s. {verdict}")
            print(f"  --report: {measured / plain:.3f}. num_workers={workers}: {other / plain:.2f}")
        plain, measured = medians(given.runs, method, (tasks, ()), (tasks, (), "--report"))
        print(f"50,000 small tasks: {plain:.2f} s.\n  --report: {measured / plain:.3f}")


if __name__ == "__main__":
    main()
