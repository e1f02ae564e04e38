"""Runs programs that configure widely used packages, and compares their workers with fork's.

Each program must print its recorded output with no warning, and `run --verify` must find no
difference. `known.txt` has the exceptions, each with its reason. It cannot excuse a wrong output
that came with no message, and an entry that no longer applies is a failure.
"""

import argparse
import collections
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

HERE = Path(__file__).parent
SILENT = "SILENTLY WRONG"
LIMIT = 240  # Seconds for one run.


def known(program):
    """Return how each of a program's lines in `known.txt` begins."""
    lines = (HERE / "known.txt").read_text(encoding="utf-8").splitlines()
    entries = (line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))
    return [start for name, start in entries if name == program.stem]


def execute(program, *options):
    """Return the status, or None after the time limit, and both streams."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(program, folder / "main.py")
        command = [sys.executable, "-m", "spawnsafe", "run", *options, "main.py"]
        with open(folder / ".out", "wb") as out, open(folder / ".err", "wb") as err:
            process = psutil.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
            try:
                status = process.wait(LIMIT)
            except psutil.TimeoutExpired:
                status = None
                for one in [*process.children(recursive=True), process]:
                    one.kill()
        return status, *((folder / f).read_text("utf-8", "replace") for f in (".out", ".err"))


def problems(program, method, verifies):
    """Return what is wrong with one program, as lines."""
    options = ["--start-method", method, *["--verify"] * verifies]
    status, printed, errors = execute(program, *options)
    found = re.findall(r"^spawnsafe verify: (.* in a worker\.)$", errors, re.MULTILINE)
    lines = [*found, *re.findall(r"NotCarriedWarning: .*\n.*", errors)]
    if printed != program.with_suffix(".out").read_text(encoding="utf-8"):
        said = re.search(r"NotCarried(Error|Warning): .*", errors)
        verdict = f"WRONG OUTPUT after {said[0]}" if said else SILENT
        lines.insert(0, f"{verdict}, status {status}: {errors.strip()[-600:]}")
    elif status != 0 and not found:
        lines.insert(0, f"status {status}: {errors.strip()[-600:]}")
    elif verifies and not re.search(r"verify: .* in \d+ worker", errors):
        lines.insert(0, "no worker was compared")
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of programs' names")
    parser.add_argument("--start-method", default="spawn", choices=["spawn", "forkserver"])
    parser.add_argument("--no-verify", action="store_true", help="compare only what is printed")
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    programs = sorted((HERE / "programs").glob("*.py"))
    programs = [one for one in programs if any(part in one.stem for part in given.patterns)]

    def judge(program):
        return problems(program, given.start_method, not given.no_verify)

    verdicts = collections.Counter()
    with ThreadPoolExecutor(given.jobs) as pool:
        for program, lines in zip(programs, pool.map(judge, programs), strict=True):
            starts = tuple(known(program))
            new = [one for one in lines if one.startswith(SILENT) or not one.startswith(starts)]
            if not given.no_verify:
                stale = (s for s in starts if not any(one.startswith(s) for one in lines))
                new += (f"stale in known.txt: {start}" for start in stale)
            verdict = "FAILED" if new else "as known" if lines else "clean"
            verdicts[verdict] += 1
            print(program.stem, verdict, *(f"\n    {line}" for line in new), flush=True)
    print(f"Of {len(programs)} programs:", ", ".join(f"{n} {v}" for v, n in verdicts.items()))
    return 0 if programs and not verdicts["FAILED"] else 1


if __name__ == "__main__":
    sys.exit(main())
